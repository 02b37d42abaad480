//! The stored form of [`Logprobs`], used by pickle. It is independent of the layout in memory.
//!
//! Version 1, little-endian: the version, a flag for each section, the restart flag, a `u32`
//! count of `i64` offsets, then rows to the end. A row is its section, its `has_top` flag, a `u32`
//! count of alternatives, those entries, and the sampled entry. An entry is four flags (logprob,
//! bytes, id, short id key), an `f64`, a `u32` id, and token, bytes and extras with `u32` lengths.

use super::{Budget, Entry, Logprobs, Section};
use crate::syntax::json;
use crate::{Error, Limit, Limits};

const VERSION: u8 = 1;

fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u32).to_le_bytes());
}

fn put_entry(out: &mut Vec<u8>, entry: &Entry<'_>) {
    let flags =
        [entry.logprob.is_some(), entry.bytes.is_some(), entry.id.is_some(), entry.short_id_key];
    out.extend(flags.map(u8::from));
    out.extend(entry.logprob.unwrap_or(0.0).to_le_bytes());
    out.extend(entry.id.unwrap_or(0).to_le_bytes());
    for part in [entry.token, entry.bytes.unwrap_or_default(), entry.extra] {
        put_count(out, part.len());
        out.extend_from_slice(part);
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn count(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn part(&mut self) -> Option<&'a [u8]> {
        let length = self.count()? as usize;
        self.0.split_off(..length)
    }

    fn entry(&mut self) -> Option<Entry<'a>> {
        let [has_logprob, has_bytes, has_id, short_id_key] = self.array()?.map(|flag| flag != 0);
        let (logprob, id) = (f64::from_le_bytes(self.array()?), self.count()?);
        let (token, bytes, extra) = (self.part()?, self.part()?, self.part()?);
        std::str::from_utf8(token).ok()?;
        if !extra.is_empty() {
            let object = [b"{", extra, b"}"].concat();
            json::check(&object, &Limits::DEFAULT.with(Limit::JsonDepth, usize::MAX)).ok()?;
        }
        Some(Entry {
            token,
            logprob: has_logprob.then_some(logprob),
            bytes: has_bytes.then_some(bytes),
            id: has_id.then_some(id),
            short_id_key,
            extra,
        })
    }

    fn logprobs(&mut self) -> Option<Logprobs> {
        let [content, refusal, reasoning, offsets_restart] = self.array()?.map(|flag| flag != 0);
        let sections = [content, refusal, reasoning];
        let mut logprobs = Logprobs { sections, offsets_restart, ..Logprobs::default() };
        for _ in 0..self.count()? {
            logprobs.offsets.push(i64::from_le_bytes(self.array()?));
        }
        while let Some([section, has_top]) = self.array() {
            for _ in 0..self.count()? {
                logprobs.top.push(&self.entry()?);
            }
            logprobs.push_row(
                &self.entry()?,
                *Section::ALL.get(usize::from(section))?,
                has_top != 0,
            );
        }
        (self.0.is_empty() && logprobs.size() / 2 <= Budget::MAX_SIZE).then_some(logprobs)
    }
}

impl Logprobs {
    /// Returns the stored form, which every later version of tokenwire can load.
    pub fn store(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        out.extend(self.sections.map(u8::from));
        out.push(self.offsets_restart.into());
        put_count(&mut out, self.offsets.len());
        out.extend(self.offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        for row in self.rows() {
            out.extend([row.section() as u8, row.has_top().into()]);
            put_count(&mut out, row.top().len());
            for entry in row.top().chain([row.sampled()]) {
                put_entry(&mut out, &entry);
            }
        }
        out
    }

    /// Reads a stored form. It fails if the data is damaged or has an unknown version.
    pub fn load(stored: &[u8]) -> Result<Self, Error> {
        let fault = match stored {
            [VERSION, rest @ ..] => match Input(rest).logprobs() {
                Some(logprobs) => return Ok(logprobs),
                None => "are damaged",
            },
            _ => "were written by a newer tokenwire",
        };
        Err(Error::Argument(format!("the stored logprobs {fault}")))
    }
}
