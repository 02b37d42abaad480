//! A one-byte summary of the kinds of byte in a text, and the sets of bytes that it is held against.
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
    const PAST_ASCII: Self = Self(64);

    /// Finds the classes of all bytes in `text`.
    #[inline]
    pub fn of_text(text: &[u8]) -> Self {
        let classes = text.iter().fold(Self(0), |classes, &byte| classes.with(byte));
        if !classes.meets(Self::PAST_ASCII) {
            return classes;
        }
        let broken = if std::str::from_utf8(text).is_err() { Self::BROKEN } else { Self(0) };
        let line_break = find_unicode_line_break(text).map_or(0, |_| Self::ESCAPED.0);
        Self(classes.0 | broken.0 | line_break)
    }

    /// Adds the class of one byte.
    #[must_use]
    pub const fn with(self, byte: u8) -> Self {
        let class = match byte {
            b'"' | b'\\' | ..0x20 => Self::ESCAPED.0,
            b' ' => 4,
            b'a'..=b'z' => 8,
            b'A'..=b'Z' | b'0'..=b'9' => 16,
            b'.' | b',' | b'\'' | b'-' => 32,
            0x80.. => Self::PAST_ASCII.0,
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

/// A set of bytes, such as those with which a stop string or a marker can start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByteSet {
    bits: [u64; 4],
    classes: ByteClasses,
}

impl ByteSet {
    /// The set of no bytes.
    pub const EMPTY: Self = Self { bits: [0; 4], classes: ByteClasses(0) };
    /// The bytes that a JSON string cannot hold as they are.
    pub const ESCAPED: Self =
        Self { bits: [u32::MAX as u64, 0, 0, 0], classes: ByteClasses::ESCAPED }
            .with(b'"')
            .with(b'\\');

    /// Adds one byte.
    #[must_use]
    pub const fn with(mut self, byte: u8) -> Self {
        self.bits[(byte >> 6) as usize] |= 1 << (byte & 63);
        Self { classes: self.classes.with(byte), ..self }
    }

    /// Adds all the bytes of another set.
    #[must_use]
    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self {
            bits: std::array::from_fn(|word| self.bits[word] | other.bits[word]),
            classes: ByteClasses(self.classes.0 | other.classes.0),
        }
    }

    /// Whether `byte` is in the set.
    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        self.bits[usize::from(byte >> 6)] >> (byte & 63) & 1 != 0
    }

    /// Whether `text` has none of the bytes.
    #[inline]
    pub fn is_absent_from(&self, text: &str) -> bool {
        !text.bytes().any(|byte| self.contains(byte))
    }

    /// Like [`is_absent_from`](Self::is_absent_from), but a token's classes usually settle it.
    #[inline(always)]
    pub fn is_absent_from_token(&self, token: &str, classes: ByteClasses) -> bool {
        !self.classes.meets(classes) || self.is_absent_from(token)
    }
}
