//! Logprobs on their way to a delta. They come before their text, and only the answer's are kept.

use crate::Limits;
use crate::syntax::json::{Reader, write::Json};
use crate::tokens::logprobs::{
    Budget, Entry, Logprobs, PendingEntries, ScoredToken, Section, Shape, finite,
};

#[derive(Clone, Debug, Default)]
pub struct PendingLogprobs {
    /// Entries without brackets. Those before `assigned_bytes` belong to text that waits to be sent,
    /// and the text of the others has not come.
    entries: Vec<u8>,
    assigned_bytes: usize,
    /// The entries are for a whole chunk, in which the answer may follow reasoning.
    are_of_a_chunk: bool,
    /// Such a chunk has had text that is not the answer.
    has_other_text: bool,
}

impl PendingLogprobs {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub fn has_assigned(&self) -> bool {
        self.assigned_bytes > 0
    }

    /// Adds an engine's token, and returns the bytes that it takes.
    pub fn add_token(&mut self, token: &ScoredToken<'_>) -> usize {
        let (mut pending, mut object) = (PendingEntries::default(), Vec::new());
        pending.push(Shape::Chat, token);
        pending.write(Shape::Chat, &mut object);
        let entry = &object["{\"content\":[".len()..object.len() - "]}".len()];
        self.entries.comma().raw(entry);
        entry.len()
    }

    /// Adds chat's `logprobs` object, and returns the bytes that it takes.
    pub fn add_object(&mut self, object: &[u8]) -> usize {
        self.are_of_a_chunk = true;
        let (mut rows, out) = (Logprobs::default(), &mut self.entries);
        let before = out.len();
        // A reader has just read the same bytes, within tighter limits.
        let _ = rows.read(&mut Reader::trusted(object), Budget::new(&Limits::NONE));
        for row in rows.rows().filter(|row| row.section() == Section::Content) {
            open_entry(&row.sampled(), out).key("top_logprobs").raw("[");
            row.top().for_each(|entry| _ = open_entry(&entry, out).raw("}"));
            out.raw("]}");
        }
        out.len() - before
    }

    /// Gives the entries that wait to text that has just come, or drops them if it can have none.
    pub fn assign(&mut self, is_answer: bool) {
        if is_answer {
            self.assigned_bytes = self.entries.len();
        } else if self.are_of_a_chunk {
            self.has_other_text = true;
        } else {
            self.entries.truncate(self.assigned_bytes);
        }
    }

    /// Drops the entries of a chunk whose text was not the answer.
    #[inline(always)]
    pub fn end_chunk(&mut self) {
        if std::mem::take(&mut self.has_other_text) {
            self.entries.truncate(self.assigned_bytes);
        }
    }

    /// Appends the assigned entries to those of their part, and to its delta in `out`.
    pub fn send(&mut self, kept: &mut Vec<u8>, out: &mut Vec<u8>) {
        let length = std::mem::take(&mut self.assigned_bytes);
        kept.comma().raw(&self.entries[..length]);
        out.raw(&self.entries[..length]);
        // The comma before the next entry goes too.
        self.entries.drain(..self.entries.len().min(length + 1));
    }
}

/// Writes an entry, leaving its object open. Unlike chat, this API allows no `null` in one.
fn open_entry<'a>(entry: &Entry<'_>, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    out.comma().raw("{").key("token").string(entry.token);
    out.key("logprob").float(finite(entry.logprob.unwrap_or(f64::NAN)));
    entry.write_extras(out.key("bytes").integers(entry.true_bytes().iter().copied()));
    out
}
