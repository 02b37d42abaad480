//! An engine's logprobs, and the entries that are written from them.
//!
//! An entry becomes JSON, or a row of columns, as soon as its token arrives, so nothing of the
//! engine's arrays is kept.

use std::borrow::Cow;
use std::ops::Range;

use super::{Entry, Logprobs, finite, spell, write_top_map};
use crate::Error;
use crate::syntax::json::write::Json;
use crate::tokens::vocabulary::{Fragment, Fragments, TokenId, Vocabulary};

/// Ids from here on stand in for tokens that an engine gave only as text.
pub const PLACEHOLDER_IDS: TokenId = 1 << 62;

/// The logprobs of a step: one value and one row of alternatives for each id.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scores<'a> {
    /// The logprob of each id.
    pub values: &'a [f64],
    /// The ids of the alternatives, row by row. Rows are padded with -1.
    pub top_ids: &'a [TokenId],
    /// The logprob of each of `top_ids`.
    pub top_values: &'a [f64],
    /// The length of a row, unless there are `bounds`.
    pub width: usize,
    /// For rows that are not all `width` long: where each starts, and where the last ends.
    pub bounds: &'a [usize],
    /// The engine's own bytes for the ids, where the vocabulary has none.
    pub spelled: &'a [Option<Vec<u8>>],
    /// The same for `top_ids`.
    pub top_spelled: &'a [Option<Vec<u8>>],
    /// Whether each row has the sampled token before the best ones, as vLLM's rows do.
    pub sampled_first: bool,
}

impl Scores<'_> {
    /// Refuses scores that do not have one value and one row for each of `ids` ids.
    pub fn check(&self, ids: usize) -> Result<(), Error> {
        let has_rows = match self.bounds {
            [] => self.top_ids.len() == ids * self.width,
            bounds => bounds.len() == ids + 1,
        };
        let values = self.values.len();
        Err(Error::Argument(if values != ids {
            format!("logprobs must have one value for each of {ids} ids, not {values}")
        } else if !has_rows || self.top_values.len() != self.top_ids.len() {
            format!("top_ids and top_logprobs must have one row for each of {ids} ids")
        } else if let Some(negative) = self.top_ids[self.cells(0..ids)].iter().find(|&&id| id < -1)
        {
            format!("top_ids must not be below -1: {negative}")
        } else {
            return Ok(());
        }))
    }

    /// Like [`check`](Self::check), and refuses a row that should start with its id but does not.
    pub fn check_for_step(&self, ids: &[TokenId]) -> Result<(), Error> {
        self.check(ids.len())?;
        let leads = |(row, id)| self.top_ids[self.cells(row..row + 1)].first() == Some(id);
        if self.sampled_first && !ids.iter().enumerate().all(leads) {
            let message = "with sampled_first, each row of top_ids must start with its id";
            return Err(Error::Argument(message.into()));
        }
        Ok(())
    }

    /// The same for a prompt. Its first token has no logprob, so that row may be left out.
    pub fn check_for_prompt(&self, ids: usize) -> Result<(), Error> {
        self.check(ids - usize::from(self.values.len() + 1 == ids))
    }

    /// Where the alternatives of some rows are.
    #[inline]
    pub fn cells(&self, rows: Range<usize>) -> Range<usize> {
        match self.bounds {
            [] => rows.start * self.width..rows.end * self.width,
            bounds => bounds[rows.start]..bounds[rows.end],
        }
    }
}

/// The two shapes in which OpenAI writes logprobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A list of entries, as in chat.
    Chat,
    /// Four parallel lists, as in completions.
    Legacy,
}

/// How tokens are spelled in entries.
#[derive(Clone, Copy, Debug)]
pub struct Speller<'a> {
    vocabulary: Option<&'a Vocabulary>,
    fragments: Option<&'a Fragments>,
    as_ids: bool,
}

impl<'a> Speller<'a> {
    /// With `as_ids`, a token is spelled as `token_id:` and its id.
    pub fn new(vocabulary: Option<&'a Vocabulary>, as_ids: bool) -> Self {
        let fragments = vocabulary.filter(|_| !as_ids).map(Vocabulary::fragments);
        Self { vocabulary, fragments, as_ids }
    }

    /// A token's bytes: the vocabulary's if it has the id, or else the engine's own.
    pub fn bytes(self, id: TokenId, spelled: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let known = self.vocabulary.filter(|vocabulary| (id as usize) < vocabulary.len());
        known
            .map(|vocabulary| vocabulary.bytes(id))
            .or(spelled)
            .or(self.vocabulary.map(|_| &[][..]))
    }

    /// A token's spelling, and its bytes.
    #[inline]
    fn token(self, id: TokenId, spelled: Option<&'a [u8]>) -> (Cow<'a, str>, Option<&'a [u8]>) {
        let bytes = self.bytes(id, spelled);
        let token = match bytes {
            Some(bytes) if !self.as_ids || id >= PLACEHOLDER_IDS => spell(bytes),
            _ => format!("token_id:{id}").into(),
        };
        (token, bytes)
    }

    #[inline(always)]
    fn fragment<'s>(
        self,
        id: TokenId,
        spelled: Option<&'a [u8]>,
        scratch: &'s mut Vec<u8>,
    ) -> Fragment<'s>
    where
        'a: 's,
    {
        match self.fragments.and_then(|fragments| fragments.get(id)) {
            Some(fragment) => fragment,
            None => self.spell_out(id, spelled, scratch),
        }
    }

    fn spell_out<'s>(
        self,
        id: TokenId,
        spelled: Option<&'a [u8]>,
        scratch: &'s mut Vec<u8>,
    ) -> Fragment<'s> {
        let (token, bytes) = self.token(id, spelled);
        scratch.clear();
        Fragment::write(scratch, &token, bytes)
    }
}

/// One token to write an entry for.
#[derive(Clone, Copy, Debug)]
pub struct ScoredToken<'a> {
    /// The token's id.
    pub id: TokenId,
    /// The logprobs of its step.
    pub scores: &'a Scores<'a>,
    /// The token's row in `scores`; none for a prompt's first token.
    pub row: Option<usize>,
    /// How many alternatives are wanted.
    pub k: usize,
    /// How many characters precede the token. Only the legacy shape has this.
    pub offset: u64,
    /// How it and its alternatives are spelled.
    pub speller: Speller<'a>,
}

/// A token that could have been chosen.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// Its id.
    pub id: TokenId,
    /// Its logprob.
    pub logprob: f64,
    spelled: Option<&'a [u8]>,
}

impl<'a> ScoredToken<'a> {
    /// The engine's own bytes for the token.
    pub fn spelled(&self) -> Option<&'a [u8]> {
        self.scores.spelled.get(self.row?)?.as_deref()
    }

    /// The token's logprob, or NaN if it has none.
    pub fn logprob(&self) -> f64 {
        self.row.map_or(f64::NAN, |row| finite(self.scores.values[row]))
    }

    /// The first k of the row, without padding and repeats.
    #[inline]
    pub fn alternatives(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        self.candidates(usize::MAX, self.k)
    }

    /// The alternatives of the legacy shape, where a sampled token that leads is not one of the k.
    fn legacy_alternatives(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        match self.scores.sampled_first {
            true => self.candidates(self.k.saturating_add(1), usize::MAX),
            false => self.candidates(usize::MAX, self.k),
        }
    }

    /// The entries of the legacy map. As with OpenAI, it also holds the sampled token.
    fn legacy_map(&self) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let sampled = Candidate { id: self.id, logprob: self.logprob(), spelled: self.spelled() };
        let is_absent = self.legacy_alternatives().all(|other| other.id != self.id);
        self.legacy_alternatives().chain((is_absent && self.row.is_some()).then_some(sampled))
    }

    /// The first `count` within the row's first `columns`, without padding and repeats.
    #[inline]
    fn candidates(
        &self,
        columns: usize,
        count: usize,
    ) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let Scores { top_ids, top_values, top_spelled, .. } = *self.scores;
        let row = self.row.map_or(0..0, |row| self.scores.cells(row..row + 1));
        let row = row.start..row.start + row.len().min(columns);
        let (start, mut seen) = (row.start, [0u64; 16]);
        let fresh = move |&at: &usize| {
            let id = top_ids[at];
            let (word, bit) = (&mut seen[(id >> 6 & 15) as usize], 1 << (id & 63));
            let maybe_seen = std::mem::replace(word, *word | bit) & bit != 0;
            id >= 0 && !(maybe_seen && top_ids[start..at].contains(&id))
        };
        row.filter(fresh).take(count).map(move |at| Candidate {
            id: top_ids[at],
            // A masked alternative comes as NaN, and is one that the engine has ruled out.
            logprob: finite(top_values[at].max(f64::NEG_INFINITY)),
            spelled: top_spelled.get(at).and_then(Option::as_deref),
        })
    }
}

impl Logprobs {
    /// Adds the row that a client would read from the token's entry in this shape.
    pub fn push_scored(&mut self, shape: Shape, token: &ScoredToken<'_>) {
        fn entry<'a>(token: &'a str, logprob: f64, bytes: Option<&'a [u8]>) -> Entry<'a> {
            let logprob = Some(logprob).filter(|it| !it.is_nan());
            Entry { token: token.as_bytes(), logprob, bytes, ..Entry::default() }
        }
        let (text, bytes) = token.speller.token(token.id, token.spelled());
        if shape == Shape::Chat {
            for other in token.alternatives() {
                let (text, bytes) = token.speller.token(other.id, other.spelled);
                self.push_alternative(&entry(&text, other.logprob, bytes));
            }
            return self.push_sampled(&entry(&text, token.logprob(), bytes), true);
        }
        let mut map: Vec<(Cow<'_, str>, f64)> = Vec::with_capacity(8);
        for other in token.legacy_map() {
            let (key, _) = token.speller.token(other.id, other.spelled);
            match map.iter_mut().find(|(known, _)| *known == key) {
                Some((_, best)) => *best = best.max(other.logprob),
                None => map.push((key, other.logprob)),
            }
        }
        map.iter().for_each(|(key, logprob)| self.push_alternative(&entry(key, *logprob, None)));
        self.offsets.push(token.offset as i64);
        self.push_sampled(&entry(&text, token.logprob(), None), token.row.is_some());
    }
}

/// The items of chat's one list, or of the four legacy lists.
#[derive(Clone, Debug, Default)]
pub struct PendingEntries {
    /// Chat's entries, or the legacy `tokens`.
    first: Vec<u8>,
    /// The other legacy lists, kept out of line so that a chat stream's state stays small.
    others: Option<Box<[Vec<u8>; 3]>>,
}

impl PendingEntries {
    /// Whether no entry waits.
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Adds a token's entry.
    pub fn push(&mut self, shape: Shape, token: &ScoredToken<'_>) {
        let speller = token.speller;
        if let (Some(fragments), Some(row)) = (speller.fragments, token.row) {
            let ids = &token.scores.top_ids[token.scores.cells(row..row + 1)];
            fragments.warm(&ids[..ids.len().min(token.k)]);
        }
        match shape {
            Shape::Chat => self.push_chat(speller, token),
            Shape::Legacy => self.push_legacy(speller, token),
        }
    }

    fn push_chat(&mut self, speller: Speller<'_>, token: &ScoredToken<'_>) {
        let (out, scratch) = (&mut self.first, &mut Vec::new());
        let width = token.row.map_or(0, |row| token.scores.cells(row..row + 1).len());
        out.reserve(96 * (token.k.min(width) + 1));
        speller
            .fragment(token.id, token.spelled(), scratch)
            .open_entry(out.comma(), token.logprob());
        out.raw(",\"top_logprobs\":[");
        for other in token.alternatives() {
            speller.fragment(other.id, other.spelled, scratch).open_entry(out, other.logprob);
            out.raw("},");
        }
        out.pop_if(|last| *last == b',');
        out.raw("]}");
    }

    fn push_legacy(&mut self, speller: Speller<'_>, token: &ScoredToken<'_>) {
        let (tokens, scratch) = (&mut self.first, &mut Vec::new());
        let [values, maps, offsets] = &mut **self.others.get_or_insert_default();
        tokens.comma().raw(speller.fragment(token.id, token.spelled(), scratch).token());
        values.comma().float(token.logprob());
        offsets.comma().integer(token.offset);
        if token.row.is_none() {
            maps.comma().raw("null");
            return;
        }
        let (mut keys, mut ends) = (Vec::with_capacity(256), Vec::with_capacity(token.k + 1));
        for other in token.legacy_map() {
            let start = keys.len();
            keys.raw(speller.fragment(other.id, other.spelled, scratch).token());
            ends.push((start..keys.len(), other.logprob));
        }
        let row: Vec<_> =
            ends.into_iter().map(|(range, logprob)| (&keys[range], logprob)).collect();
        write_top_map(maps.comma(), &row);
    }

    /// Writes the `logprobs` object and frees the entries.
    pub fn write(&mut self, shape: Shape, out: &mut Vec<u8>) {
        let keys: &[&str] = match shape {
            Shape::Chat => &["{\"content\":["],
            Shape::Legacy => &[
                "{\"tokens\":[",
                "],\"token_logprobs\":[",
                "],\"top_logprobs\":[",
                "],\"text_offset\":[",
            ],
        };
        let others = self.others.iter_mut().flat_map(|others| others.iter_mut());
        for (key, items) in keys.iter().zip(std::iter::once(&mut self.first).chain(others)) {
            out.raw(key).raw(std::mem::take(items));
        }
        out.raw("]}");
    }
}
