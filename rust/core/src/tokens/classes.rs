//! A one-byte summary of the kinds of byte in a text.
//!
//! The vocabulary stores one for each token. If it shares no class with the first bytes of the stop
//! strings, no stop can start in the token, and its text need not be searched. A shared class
//! proves nothing, so the text is then searched.

use crate::syntax::json::write::find_unicode_line_break;

/// The kinds of byte that a text holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteClasses(u8);

impl ByteClasses {
    /// The text holds something that must be escaped in a frame.
    pub const ESCAPED: Self = Self(1);
    /// The text is not whole UTF-8.
    pub const BROKEN: Self = Self(2);

    /// Finds the classes of all bytes in `text`.
    pub fn of_text(text: &[u8]) -> Self {
        let broken = if std::str::from_utf8(text).is_err() { Self::BROKEN } else { Self(0) };
        let line_break = find_unicode_line_break(text).map_or(0, |_| Self::ESCAPED.0);
        text.iter().fold(Self(broken.0 | line_break), |classes, &byte| classes.with(byte))
    }

    /// Adds the class of one byte.
    #[must_use]
    pub fn with(self, byte: u8) -> Self {
        let class = match byte {
            b'"' | b'\\' | ..0x20 => Self::ESCAPED.0,
            b' ' => 4,
            b'a'..=b'z' => 8,
            b'A'..=b'Z' | b'0'..=b'9' => 16,
            b'.' | b',' | b'\'' | b'-' => 32,
            0x80.. => 64,
            _ => 128,
        };
        Self(self.0 | class)
    }

    /// Whether the two have a class in common.
    #[inline]
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
