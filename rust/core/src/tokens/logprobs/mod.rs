//! Reads, holds and writes the logprobs of tokens.
//!
//! A response can have millions of entries, so they are held in columns, with no allocation for
//! each. Both of OpenAI's shapes are read into the same [`Logprobs`], which can be written in
//! either.

mod entries;
mod read;
mod scored;
mod segments;
mod spelling;
mod store;
mod top_k;
mod write;

pub use entries::Entry;
pub use read::Budget;
pub use scored::{PLACEHOLDER_IDS, PendingEntries, ScoredToken, Scores, Shape, Speller};
pub use segments::Segments;
pub use spelling::spell;
pub use top_k::{Kernel, Logit};
pub use write::{finite, write_top_map};

use entries::Entries;

/// Which of a chat choice's lists a row belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Section {
    /// The tokens of the answer.
    #[default]
    Content,
    /// The tokens of a refusal.
    Refusal,
    /// The tokens of the model's reasoning.
    Reasoning,
}

impl Section {
    /// Every section, in the order in which they are written.
    pub const ALL: [Self; 3] = [Self::Content, Self::Refusal, Self::Reasoning];

    /// The key of this section's list in chat's `logprobs` object.
    pub fn key(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Refusal => "refusal",
            Self::Reasoning => "reasoning_content",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct RowMark {
    /// Where this row's alternatives end in `Logprobs::top`.
    top_end: u32,
    section: Section,
    /// False where the legacy format had `null` in place of a map.
    has_top: bool,
}

/// One row for each token, in the order of arrival. Each row has any number of alternatives.
#[derive(Clone, Debug, Default)]
pub struct Logprobs {
    sampled: Entries,
    top: Entries,
    rows: Vec<RowMark>,
    offsets: Vec<i64>,
    /// The server counted offsets from the start of each chunk.
    offsets_restart: bool,
    /// Which sections came as a list, even an empty one.
    sections: [bool; 3],
}

/// A state of a [`Logprobs`] to which it can be restored.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    rows: usize,
    offsets: usize,
    sections: [bool; 3],
}

/// One sampled token with its alternatives.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    logprobs: &'a Logprobs,
    index: usize,
}

impl<'a> Row<'a> {
    /// The token that was sampled.
    pub fn sampled(self) -> Entry<'a> {
        self.logprobs.sampled.get(self.index)
    }

    /// The list that the row came in.
    pub fn section(self) -> Section {
        self.logprobs.rows[self.index].section
    }

    /// False if the legacy shape had `null` in place of this row's alternatives.
    pub fn has_top(self) -> bool {
        self.logprobs.rows[self.index].has_top
    }

    /// The alternatives, in the order in which they were sent.
    pub fn top(self) -> impl ExactSizeIterator<Item = Entry<'a>> {
        let Self { logprobs, index } = self;
        (logprobs.top_start(index)..logprobs.top_start(index + 1)).map(|at| logprobs.top.get(at))
    }
}

/// Offsets are compared as they are reported, whether they were sent or worked out.
impl PartialEq for Logprobs {
    fn eq(&self, other: &Self) -> bool {
        (&self.sampled, &self.top, &self.rows, self.sections)
            == (&other.sampled, &other.top, &other.rows, other.sections)
            && self.text_offsets() == other.text_offsets()
    }
}

impl Logprobs {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The rows of all sections, in the order of arrival.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.len()).map(|index| Row { logprobs: self, index })
    }

    /// Whether a list came for this section, even an empty one.
    pub fn has_section(&self, section: Section) -> bool {
        self.sections[section as usize]
    }

    /// Whether any list came, even an empty one.
    pub fn has_lists(&self) -> bool {
        self.sections.contains(&true)
    }

    /// The logprob of each sampled token, with NaN for `null`.
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        self.sampled.values()
    }

    /// The length of the longest row of alternatives.
    pub fn width(&self) -> usize {
        self.rows().map(|row| row.top().len()).max().unwrap_or(0)
    }

    /// The number of sampled tokens and alternatives together.
    pub fn entry_count(&self) -> usize {
        self.len() + self.top.len()
    }

    /// An estimate of the memory that the entries' unknown members take as Python objects.
    pub fn extra_object_bytes(&self) -> usize {
        let entries = self.rows().flat_map(|row| row.top().chain([row.sampled()]));
        let extras = entries.map(|entry| entry.extra).filter(|extra| !extra.is_empty());
        extras.map(|extra| crate::syntax::json::object_bytes(&[b"{", extra, b"}"].concat())).sum()
    }

    /// The number of bytes that the rows take in memory.
    #[inline]
    pub fn size(&self) -> usize {
        let marks = size_of_val(&*self.rows) + size_of_val(&*self.offsets);
        self.sampled.size() + self.top.size() + marks
    }

    /// Where each token starts in the text, in characters: as sent if the server sent absolute
    /// offsets, else the running length of the tokens.
    pub fn text_offsets(&self) -> Vec<i64> {
        let complete = self.offsets.len() == self.len();
        if complete && !self.offsets_restart && self.offsets.iter().all(|&offset| offset >= 0) {
            return self.offsets.clone();
        }
        self.running_offsets(&mut 0)
    }

    /// Makes the rows' offsets count on from `next`, and moves that past their tokens.
    pub fn continue_text_at(&mut self, next: &mut i64) {
        (self.offsets, self.offsets_restart) = (self.running_offsets(next), false);
    }

    fn running_offsets(&self, next: &mut i64) -> Vec<i64> {
        let running = self.rows().map(|row| {
            let characters =
                row.sampled().true_bytes().iter().filter(|&&b| b & 0xC0 != 0x80).count();
            std::mem::replace(next, *next + characters as i64)
        });
        running.collect()
    }

    fn top_start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |previous| self.rows[previous].top_end as usize)
    }

    /// Adds a row whose alternatives are those pushed since the last row.
    #[inline]
    fn push_row(&mut self, sampled: &Entry<'_>, section: Section, has_top: bool) {
        self.sampled.push(sampled);
        self.rows.push(RowMark { top_end: self.top.len() as u32, section, has_top });
    }

    /// Adds an alternative for the token that [`push_sampled`](Self::push_sampled) adds next.
    pub fn push_alternative(&mut self, entry: &Entry<'_>) {
        self.top.push(entry);
    }

    /// Adds a token of the answer.
    pub fn push_sampled(&mut self, sampled: &Entry<'_>, has_top: bool) {
        self.sections[Section::Content as usize] = true;
        self.push_row(sampled, Section::Content, has_top);
    }

    /// Whether the rows are known to be in the order of generation. Separate lists for reasoning
    /// and for the answer do not say which came first.
    pub fn is_one_list(&self) -> bool {
        self.rows.windows(2).all(|pair| pair[0].section == pair[1].section)
    }

    /// Marks the present state, so that a read that fails can be undone.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { rows: self.len(), offsets: self.offsets.len(), sections: self.sections }
    }

    /// Drops everything that was added since `checkpoint`.
    pub fn restore(&mut self, checkpoint: Checkpoint) {
        self.top.truncate(self.top_start(checkpoint.rows));
        self.sampled.truncate(checkpoint.rows);
        self.rows.truncate(checkpoint.rows);
        self.offsets.truncate(checkpoint.offsets);
        self.sections = checkpoint.sections;
    }

    /// Drops everything, and keeps the memory.
    pub fn clear(&mut self) {
        self.restore(Checkpoint { rows: 0, offsets: 0, sections: [false; 3] });
        self.offsets_restart = false;
    }

    /// Adds the rows of `other` after these.
    pub fn append(&mut self, other: &Self) {
        let shift = self.top.len() as u32;
        self.rows
            .extend(other.rows.iter().map(|row| RowMark { top_end: row.top_end + shift, ..*row }));
        self.sampled.append(&other.sampled);
        self.top.append(&other.top);
        self.offsets.extend_from_slice(&other.offsets);
        self.offsets_restart |= other.offsets_restart;
        for (ours, theirs) in self.sections.iter_mut().zip(other.sections) {
            *ours |= theirs;
        }
    }
}
