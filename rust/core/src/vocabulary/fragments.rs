//! Each token's share of a logprob entry, ready to copy.

use super::{Table, TokenId};
use crate::json::write::Json;
use crate::logprobs::spell;

const BEFORE_TOKEN: &str = "{\"token\":";
const AFTER_TOKEN: &str = ",\"logprob\":";

/// `{"token":"Hi","logprob":` and `,"bytes":[72,105]`.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    pub head: &'a [u8],
    pub tail: &'a [u8],
}

impl<'a> Fragment<'a> {
    /// Appends a fragment to `json` and returns where its tail starts.
    pub fn write(json: &mut Vec<u8>, token: &str, bytes: Option<&[u8]>) -> usize {
        let middle = json.raw(BEFORE_TOKEN).string(token).raw(AFTER_TOKEN).len();
        match bytes {
            Some(bytes) => json.raw(",\"bytes\":").integers(bytes.iter().copied()),
            None => json.raw(",\"bytes\":null"),
        };
        middle
    }

    /// The token as a JSON string.
    #[inline]
    pub fn token(self) -> &'a [u8] {
        &self.head[BEFORE_TOKEN.len()..self.head.len() - AFTER_TOKEN.len()]
    }
}

#[derive(Debug)]
pub(super) struct Fragments {
    json: Vec<u8>,
    /// Where each head and tail starts, and where the last ends.
    bounds: Vec<usize>,
}

impl Fragments {
    pub fn new(table: &Table) -> Self {
        let (mut json, mut bounds) = (Vec::new(), Vec::with_capacity(2 * table.tokens.len() + 1));
        bounds.push(0);
        for &token in &table.tokens {
            let bytes = table.bytes(token);
            bounds.push(Fragment::write(&mut json, &spell(bytes), Some(bytes)));
            bounds.push(json.len());
        }
        json.shrink_to_fit();
        Self { json, bounds }
    }

    #[inline]
    pub fn get(&self, id: TokenId) -> Option<Fragment<'_>> {
        let &[start, middle, end] =
            self.bounds.get((id as usize).checked_mul(2)?..)?.first_chunk()?;
        Some(Fragment { head: &self.json[start..middle], tail: &self.json[middle..end] })
    }
}
