//! Finds where each JSON value ends in a body that arrives in pieces.
//!
//! Only brackets and strings are followed, so each byte is looked at once. A value that exceeds the
//! limit on responses is discarded without being stored.

use super::Nesting;
use crate::{Error, Limit, Limits, recycle};

/// Splits input into top-level objects and arrays, without checking them.
#[derive(Clone, Debug, Default)]
pub struct Splitter {
    value: Vec<u8>,
    nesting: Nesting,
    /// The rest of a value that exceeded the limit is being discarded.
    skipping: bool,
}

impl Splitter {
    /// The value that `advance` has just completed.
    pub fn value(&self) -> &[u8] {
        &self.value
    }

    /// Whether a value has begun and not yet ended.
    pub fn is_mid_value(&self) -> bool {
        !self.nesting.is_closed()
    }

    /// Whether `byte` would start a value or continue one.
    pub fn takes(&self, byte: u8) -> bool {
        self.is_mid_value() || matches!(byte, b'{' | b'[')
    }

    /// Consumes input up to the end of a value and says whether it got there.
    pub fn advance(&mut self, input: &mut &[u8], limits: &Limits) -> Result<bool, Error> {
        if !self.is_mid_value() {
            recycle(&mut self.value, 64 << 10);
            self.skipping = false;
        }
        let end = input.iter().position(|&byte| {
            self.nesting.advance(byte);
            self.nesting.is_closed()
        });
        let (piece, rest) = input.split_at(end.map_or(input.len(), |end| end + 1));
        *input = rest;
        if self.skipping {
            return Ok(false);
        }
        if let Err(error) = limits.check(Limit::ResponseBytes, self.value.len() + piece.len()) {
            (self.value, self.skipping) = (Vec::new(), true);
            return Err(error);
        }
        self.value.extend_from_slice(piece);
        Ok(end.is_some())
    }
}
