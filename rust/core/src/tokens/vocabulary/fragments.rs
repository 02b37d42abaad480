//! Holds each token's `token` and `bytes` as JSON, so that a logprob entry is written by copying.
//!
//! All fragments lie end to end in one buffer, which never changes once it is built.

use super::{Table, TokenId};
use crate::syntax::json::write::Json;
use crate::tokens::logprobs::spell;

/// Copying this many bytes and dropping the excess is quicker than copying an exact length.
const STRIDE: usize = 32;

/// A token as a JSON string, followed by its bytes as a JSON list. The slice may go on past them,
/// which lets a copy have a fixed length.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    json: &'a [u8],
    token_length: usize,
    bytes_length: usize,
}

impl<'a> Fragment<'a> {
    /// Appends a fragment to `json`.
    pub fn write(json: &'a mut Vec<u8>, token: &str, bytes: Option<&[u8]>) -> Self {
        let start = json.len();
        let middle = json.string(token).len();
        match bytes {
            Some(bytes) => json.integers(bytes.iter().copied()),
            None => json.raw("null"),
        };
        Self {
            json: &json[start..],
            token_length: middle - start,
            bytes_length: json.len() - middle,
        }
    }

    /// The token as a JSON string, with its quotes.
    #[inline]
    pub fn token(self) -> &'a [u8] {
        &self.json[..self.token_length]
    }

    /// Writes a logprob entry, all but its closing brace.
    #[inline(always)]
    pub fn open_entry(self, out: &mut Vec<u8>, logprob: f64) {
        copy_start(out.raw("{\"token\":"), self.json, self.token_length);
        out.raw(",\"logprob\":").float(logprob).raw(",\"bytes\":");
        copy_start(out, &self.json[self.token_length..], self.bytes_length);
    }
}

#[inline(always)]
fn copy_start(out: &mut Vec<u8>, source: &[u8], length: usize) {
    let end = out.len() + length;
    match source.first_chunk::<STRIDE>() {
        Some(stride) if length <= STRIDE => out.raw(stride).truncate(end),
        _ => drop(out.raw(&source[..length])),
    }
}

/// The fragment of every token in a vocabulary.
#[derive(Debug)]
pub struct Fragments {
    json: Vec<u8>,
    /// Where each token and its bytes start, and where the last ends.
    bounds: Vec<u32>,
}

impl Fragments {
    pub(super) fn new(table: &Table) -> Self {
        let (mut json, mut bounds) = (Vec::new(), Vec::with_capacity(2 * table.tokens.len() + 1));
        bounds.push(0);
        for &token in &table.tokens {
            let bytes = table.bytes(token);
            let bytes_length = Fragment::write(&mut json, &spell(bytes), Some(bytes)).bytes_length;
            // Tokens past 4 GiB of JSON are spelled each time instead.
            let Ok(end) = u32::try_from(json.len()) else { break };
            bounds.extend([end - bytes_length as u32, end]);
        }
        json.shrink_to_fit();
        Self { json, bounds }
    }

    #[inline(always)]
    pub fn get(&self, id: TokenId) -> Option<Fragment<'_>> {
        let &[start, middle, end] =
            self.bounds.get((id as usize).checked_mul(2)?..)?.first_chunk()?;
        Some(Fragment {
            json: &self.json[start as usize..],
            token_length: (middle - start) as usize,
            bytes_length: (end - middle) as usize,
        })
    }

    /// Reads a little of each fragment, so that the cache misses overlap.
    #[inline]
    pub fn warm(&self, ids: &[TokenId]) {
        let first_byte = |&id: &TokenId| self.get(id).map_or(0, |fragment| fragment.json[0]);
        std::hint::black_box(ids.iter().map(first_byte).fold(0, |all, byte| all ^ byte));
    }
}
