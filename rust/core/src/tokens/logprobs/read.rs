//! Reads a choice's `logprobs`, in the chat shape or the legacy one.
//!
//! Nearly all entries are spelled alike and take a fast path. Any other is read again from its
//! start by the general path, which gives the same result. The budget is checked as the rows grow.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::{Entry, Logprobs, Section};
use crate::syntax::json::write::{Json, compact};
use crate::syntax::json::{self, Fault, Kind, Reader, Result, Str};
use crate::{Limit, Limits};

/// How far one read may grow a [`Logprobs`].
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The most bytes that the logprobs may take in memory.
    pub size: usize,
    row_width: usize,
}

impl Budget {
    /// The highest size. Records are indexed by `u32`, and two budgets' worth may be joined.
    pub const MAX_SIZE: usize = (1 << 31) - 1;

    /// Makes the budget that `limits` allow for a whole response.
    pub fn new(limits: &Limits) -> Self {
        let size = limits.get(Limit::ResponseBytes).min(Self::MAX_SIZE);
        Self { size, row_width: limits.get(Limit::TopLogprobs) }
    }
}

/// The legacy shape's parallel lists, checked but not yet read.
#[derive(Default)]
struct Lists<'a> {
    tokens: &'a [u8],
    logprobs: &'a [u8],
    top: &'a [u8],
    ids: &'a [u8],
    offsets: &'a [u8],
}

/// Steps through a checked array; anything else is empty.
#[derive(Clone)]
struct Items<'a>(Reader<'a>);

impl<'a> Items<'a> {
    fn new(list: &'a [u8]) -> Self {
        Self(Reader::trusted(if json::is_blank(list) { b"" } else { list }))
    }

    fn advance(&mut self) -> bool {
        let _ = self.0.kind();
        self.0.eat(b",") || (self.0.position() == 0 && self.0.eat(b"["))
    }

    fn next<T>(&mut self, read: impl FnOnce(&mut Reader<'a>) -> Result<T>) -> Result<Option<T>> {
        if self.advance() { self.0.optional(read) } else { Ok(None) }
    }
}

impl Logprobs {
    /// Appends the rows of a `logprobs` object. After a fault some rows may have been added, so the
    /// caller must restore a checkpoint.
    pub fn read(&mut self, reader: &mut Reader<'_>, budget: Budget) -> Result<()> {
        let rows_before = self.len();
        let mut lists = Lists::default();
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"content" => return self.read_section(reader, Section::Content, budget),
                b"refusal" => return self.read_section(reader, Section::Refusal, budget),
                b"reasoning_content" => {
                    return self.read_section(reader, Section::Reasoning, budget);
                }
                b"tokens" => lists.tokens = reader.skip()?,
                b"token_logprobs" => lists.logprobs = reader.skip()?,
                b"top_logprobs" => lists.top = reader.skip()?,
                b"token_ids" => lists.ids = reader.skip()?,
                b"text_offset" => lists.offsets = reader.skip()?,
                _ => drop(reader.skip()?),
            }
            Ok(())
        })?;
        // Some servers send both shapes for the same tokens.
        if self.len() == rows_before && !(lists.tokens.is_empty() && lists.logprobs.is_empty()) {
            self.read_lists(&lists, budget).map_err(|fault| match fault {
                Fault::Expected(_) => Fault::Expected(&"tokens and numbers in the logprobs before"),
                limit => limit,
            })?;
        }
        Ok(())
    }

    /// Appends the one row that a bare number and the map beside it describe.
    pub fn read_single(&mut self, sampled: &Entry<'_>, top: &[u8], budget: Budget) -> Result<()> {
        let has_top = !top.is_empty();
        if has_top {
            self.read_top(&mut Reader::trusted(top), budget)?;
        }
        self.push_sampled(sampled, has_top);
        Ok(())
    }

    fn read_lists(&mut self, lists: &Lists<'_>, budget: Budget) -> Result<()> {
        self.sections[Section::Content as usize] = true;
        let [mut tokens, mut logprobs, mut top, mut ids, mut offsets] =
            [lists.tokens, lists.logprobs, lists.top, lists.ids, lists.offsets].map(Items::new);
        loop {
            let (has_token, has_logprob) = (tokens.advance(), logprobs.advance());
            if !has_token && !has_logprob {
                return Ok(());
            }
            let token = if has_token { tokens.0.optional(Reader::string)? } else { None };
            let logprob = if has_logprob { logprobs.0.optional(Reader::float)? } else { None };
            let id = ids.next(token_id)?.flatten();
            let has_top = top.next(|reader| self.read_top(reader, budget))?.is_some();
            // Single entries that outnumber the tokens are all alternatives for the last one.
            while top.0.rest().starts_with(b",")
                && !tokens.clone().advance()
                && top.clone().next(Reader::skip)?.is_some_and(is_entry)
            {
                top.next(|reader| self.read_top(reader, budget))?;
            }
            self.offsets.extend(offsets.next(Reader::integer::<i64>)?);
            let token = token.unwrap_or_default().bytes();
            let sampled = Entry { token: &token, logprob, id, ..Entry::default() };
            self.push_row(&sampled, Section::Content, has_top);
            self.check_size(budget)?;
        }
    }

    fn read_section(
        &mut self,
        reader: &mut Reader<'_>,
        section: Section,
        budget: Budget,
    ) -> Result<()> {
        self.sections[section as usize] = true;
        reader.array(|reader| {
            let mut ahead = reader.clone();
            if let Some(sampled) = usual_entry(&mut ahead)
                && ahead.eat(b",\"top_logprobs\":")
                && ahead.descend().is_ok()
            {
                let checkpoint = self.checkpoint();
                if self.read_top(&mut ahead, budget).is_ok() && ahead.eat(b"}") {
                    ahead.ascend();
                    *reader = ahead;
                    self.push_row(&sampled, section, true);
                    return self.check_size(budget);
                }
                self.restore(checkpoint);
            }
            if reader.null() {
                return Ok(());
            }
            let mut parts = EntryParts::default();
            parts.read(reader, |reader| self.read_top(reader, budget))?;
            parts.with_entry(|sampled| self.push_row(sampled, section, true));
            self.check_size(budget)
        })
    }

    /// Reads one token's alternatives: a list of entries, one entry, or a map from text to logprob.
    fn read_top(&mut self, reader: &mut Reader<'_>, budget: Budget) -> Result<()> {
        let first = self.top_start(self.len());
        let check = |this: &Self| match this.top.len() - first {
            width if width > budget.row_width => Err(Fault::Limit(Limit::TopLogprobs)),
            _ => this.check_size(budget),
        };
        if reader.kind()? == Kind::Object {
            let (mut start, length) = (reader.clone(), self.top.len());
            let as_map = reader.object(|reader, token| {
                let logprob = reader.optional(Reader::strict_float)?;
                self.top.push(&Entry { token: &token.bytes(), logprob, ..Entry::default() });
                check(self)
            });
            if as_map.is_ok() || !start.clone().skip().is_ok_and(is_entry) {
                return as_map;
            }
            self.top.truncate(length);
            self.read_alternative(&mut start)?;
            *reader = start;
            return check(self);
        }
        reader.array(|reader| {
            let mut ahead = reader.clone();
            if let Some(entry) = usual_entry(&mut ahead)
                && ahead.eat(b"}")
            {
                *reader = ahead;
                self.top.push(&entry);
            } else {
                self.read_alternative(reader)?;
            }
            check(self)
        })
    }

    fn read_alternative(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let mut parts = EntryParts::default();
        parts.read(reader, |reader| reader.skip().map(drop))?;
        parts.with_entry(|entry| self.top.push(entry));
        Ok(())
    }

    #[inline]
    fn check_size(&self, budget: Budget) -> Result<()> {
        if self.size() > budget.size { Err(Fault::Limit(Limit::ResponseBytes)) } else { Ok(()) }
    }
}

/// Reads the start of an entry in the form that nearly all have: compact, in OpenAI's order, with
/// an ASCII token and `bytes` that spell it.
#[inline(always)]
fn usual_entry<'a>(reader: &mut Reader<'a>) -> Option<Entry<'a>> {
    if reader.depth_left() < 2 || !reader.eat(b"{\"token\":\"") {
        return None;
    }
    let token = reader.rest_of_string().ok()?.as_ascii()?.as_bytes();
    reader.eat(b",\"logprob\":").then_some(())?;
    let logprob = Some(reader.strict_float().ok()?);
    (reader.eat(b",\"bytes\":[") && reader.eat_byte_list(token)).then_some(())?;
    Some(Entry { token, logprob, bytes: Some(token), ..Entry::default() })
}

/// Tells an entry from a map of alternatives, where `token` would have a number.
fn is_entry(value: &[u8]) -> bool {
    json::member(value, "token").is_some_and(|token| token[0] == b'"')
}

/// Reads an id. A placeholder such as -1 gives `None`.
fn token_id(reader: &mut Reader<'_>) -> Result<Option<u32>> {
    Ok(Reader::trusted(reader.skip()?).integer().ok())
}

/// The members of an entry, which may come in any order and spelling.
#[derive(Default)]
struct EntryParts<'a> {
    token: Str<'a>,
    logprob: Option<f64>,
    bytes: Option<Vec<u8>>,
    id: Option<u32>,
    short_id_key: bool,
    extra: Vec<u8>,
}

impl<'a> EntryParts<'a> {
    fn read(
        &mut self,
        reader: &mut Reader<'a>,
        mut read_top: impl FnMut(&mut Reader<'a>) -> Result<()>,
    ) -> Result<()> {
        reader.object(|reader, key| {
            if reader.null() {
                return Ok(());
            }
            match &*key.bytes() {
                b"token" => self.token = reader.string()?,
                b"logprob" => self.logprob = Some(reader.strict_float()?),
                // Servers written in Go send bytes as base64.
                b"bytes" if reader.kind()? == Kind::String => {
                    let decoded = STANDARD_PAD_INDIFFERENT.decode(reader.clone().string()?.bytes());
                    let fault = Fault::Expected(&"bytes as a list or as base64");
                    self.bytes = Some(decoded.map_err(|_| fault)?);
                    reader.skip()?;
                }
                b"bytes" => {
                    let bytes = self.bytes.insert(Vec::with_capacity(16));
                    // Servers written in Java or C send signed bytes.
                    reader.array(|reader| reader.integer::<i16>().map(|b| bytes.push(b as u8)))?;
                }
                name @ (b"token_id" | b"id") => {
                    self.id = token_id(reader)?;
                    self.short_id_key = name == b"id";
                }
                b"top_logprobs" => read_top(reader)?,
                // llama.cpp's `post_sampling_probs` sends these two in place of logprobs.
                b"prob" => {
                    let logprob = reader.clone().float().ok().map(f64::ln);
                    self.logprob = self.logprob.or(logprob);
                    compact(reader, self.extra.key("prob"))?;
                }
                b"top_probs" => read_top(reader)?,
                name => compact(reader, self.extra.key(name))?,
            }
            Ok(())
        })
    }

    fn with_entry(&self, take: impl FnOnce(&Entry<'_>)) {
        take(&Entry {
            token: &self.token.bytes(),
            logprob: self.logprob,
            bytes: self.bytes.as_deref(),
            id: self.id,
            short_id_key: self.short_id_key,
            extra: &self.extra,
        });
    }
}
