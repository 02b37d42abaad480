//! Writes logprobs in OpenAI's two shapes.
//!
//! The output is strict JSON: an infinite logprob becomes a finite one, and an unknown one `null`.

use super::{Entry, Logprobs, Section};
use crate::syntax::json::write::Json;

/// OpenAI's stand-in for a token too unlikely to have a logprob.
const UNLIKELY: f64 = -9999.0;

/// Negative infinity becomes OpenAI's -9999. NaN says that the logprob is unknown, and stays.
#[inline]
pub fn finite(logprob: f64) -> f64 {
    if logprob.is_infinite() { if logprob < 0.0 { UNLIKELY } else { f64::MAX } } else { logprob }
}

/// Writes the legacy map from token to logprob. Tokens are JSON strings, quotes included; of
/// those that are spelled alike, the likeliest is kept.
pub fn write_top_map<T: AsRef<[u8]>>(out: &mut Vec<u8>, row: &[(T, f64)]) {
    out.raw("{");
    for (position, (token, logprob)) in row.iter().enumerate() {
        let token = token.as_ref();
        let alike = |other: &&(T, f64)| other.0.as_ref() == token;
        if !row[..position].iter().any(|other| alike(&other)) {
            let later = row[position + 1..].iter().filter(alike);
            let best = later.fold(*logprob, |best, other| best.max(other.1));
            out.comma().raw(token).raw(":").float(finite(best));
        }
    }
    out.raw("}");
}

fn write_logprob(out: &mut Vec<u8>, entry: &Entry<'_>) {
    out.float(entry.logprob.map_or(f64::NAN, finite));
}

/// Writes an entry, leaving its object open.
fn open_entry(out: &mut Vec<u8>, entry: &Entry<'_>) {
    write_logprob(out.comma().raw("{\"token\":").string(entry.token).raw(",\"logprob\":"), entry);
    match entry.bytes {
        Some(bytes) => out.raw(",\"bytes\":").integers(bytes.iter().copied()),
        None => out.raw(",\"bytes\":null"),
    };
    entry.write_extras(out);
}

impl Entry<'_> {
    /// Writes the members that OpenAI does not define into an open object.
    pub fn write_extras(&self, out: &mut Vec<u8>) {
        if let Some(id) = self.id {
            out.key(if self.short_id_key { "id" } else { "token_id" }).integer(id);
        }
        if !self.extra.is_empty() {
            out.comma().raw(self.extra);
        }
    }
}

impl Logprobs {
    /// Appends chat's `logprobs` object, which has a list of entries for each section.
    pub fn write_chat(&self, out: &mut Vec<u8>) {
        out.raw("{");
        // Lists are written in the order in which they began, so rows are read back in their order.
        let mut sections = Section::ALL;
        sections.sort_by_cached_key(|&it| {
            self.rows().position(|row| row.section() == it).unwrap_or(usize::MAX)
        });
        for section in sections {
            if self.has_section(section) {
                out.key(section.key()).raw("[");
                for row in self.rows().filter(|row| row.section() == section) {
                    open_entry(out, &row.sampled());
                    out.raw(",\"top_logprobs\":[");
                    for entry in row.top() {
                        open_entry(out, &entry);
                        out.raw("}");
                    }
                    out.raw("]}");
                }
                out.raw("]");
            } else if section != Section::Reasoning {
                out.key(section.key()).raw("null");
            }
        }
        out.raw("}");
    }

    /// Appends the `logprobs` object of completions, which is made of parallel lists.
    pub fn write_legacy(&self, out: &mut Vec<u8>) {
        out.raw("{\"tokens\":[");
        for row in self.rows() {
            out.comma().string(row.sampled().token);
        }
        out.raw("],\"token_logprobs\":[");
        for row in self.rows() {
            write_logprob(out.comma(), &row.sampled());
        }
        out.raw("],\"top_logprobs\":[");
        for row in self.rows() {
            if row.has_top() {
                let spelled = row.top().map(|entry| {
                    let mut token = Vec::with_capacity(entry.token.len() + 2);
                    token.string(entry.token);
                    (token, entry.logprob.unwrap_or(f64::NAN))
                });
                write_top_map(out.comma(), &spelled.collect::<Vec<_>>());
            } else {
                out.comma().raw("null");
            }
        }
        out.raw("],\"text_offset\":").integers(self.text_offsets());
        if self.rows().any(|row| row.sampled().id.is_some()) {
            out.key("token_ids")
                .integers(self.rows().map(|row| row.sampled().id.map_or(-1, i64::from)));
        }
        out.raw("}");
    }
}
