//! Reads and writes JSON as servers really send it.
//!
//! The reader is our own because streams need what jiter and serde_json refuse or hide: a surrogate
//! pair split over two strings, `NaN` and `Infinity`, and the position of each value.
//!
//! Values are passed around as slices of their text. A value is called checked, or valid, once
//! [`check`] or [`Reader::skip`] has accepted it. Functions that take such a value do not limit its
//! depth again.

mod document;
mod footprint;
mod partial;
mod reader;
mod splitter;
mod string;
pub mod write;

pub use document::{Document, Edits, Value, is_strict};
pub use footprint::{LIST_BYTES, MAX_OBJECT_BYTES_PER_BYTE, object_bytes};
pub use partial::{Growth, Partial};
pub use reader::{Fault, Kind, Reader, Result, count_digits};
pub use splitter::Splitter;
pub(crate) use string::string_at;
pub use string::{Str, Text};

use crate::Limits;

/// Checks that `text` is one value, and returns it without the white space around it.
pub fn check<'a>(text: &'a [u8], limits: &Limits) -> Result<&'a [u8]> {
    let mut reader = Reader::new(text, limits);
    let value = reader.skip()?;
    reader.end().map(|()| value)
}

/// Whether a valid value is `null`, `""`, `[]` or `{}`.
#[inline]
pub fn is_blank(value: &[u8]) -> bool {
    match value {
        b"null" | b"\"\"" => true,
        [b'[' | b'{', inner @ .., _] => inner.iter().all(u8::is_ascii_whitespace),
        _ => false,
    }
}

/// Visits the members of a valid object. Any other value has none.
pub fn members<'a>(value: &'a [u8], mut visit: impl FnMut(Str<'a>, &'a [u8])) {
    let _ = Reader::of_valid(value).object(|reader, key| reader.skip().map(|v| visit(key, v)));
}

/// Visits the items of a valid array. Any other value has none.
pub fn items<'a>(value: &'a [u8], mut visit: impl FnMut(&'a [u8])) {
    let _ = Reader::of_valid(value).array(|reader| reader.skip().map(&mut visit));
}

/// Finds the member called `name` in a valid object. If there are several, the last one wins.
pub fn member<'a>(value: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut found = None;
    members(value, |key, value| {
        if key.is(name) {
            found = Some(value);
        }
    });
    found
}

/// Decodes a valid value if it is a string.
pub fn as_text(value: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    Reader::of_valid(value).string().ok().map(Str::decode)
}

/// The values of these members of a valid object, in one pass. One that is missing or `null` is empty.
pub fn pick<'a, const N: usize>(object: &'a [u8], keys: [&str; N]) -> [&'a [u8]; N] {
    let mut values = [&[][..]; N];
    members(object, |key, value| {
        let key = key.bytes();
        if let Some(position) = keys.iter().position(|it| it.as_bytes() == &*key) {
            values[position] = if value == b"null" { &[] } else { value };
        }
    });
    values
}

/// The text of a string. Any other value has none.
pub fn text(value: &[u8]) -> std::borrow::Cow<'_, str> {
    as_text(value).unwrap_or_default()
}

/// `text` as a JSON string.
pub fn quoted(text: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + 2);
    write::Json::string(&mut out, text);
    out
}

/// Follows nesting through JSON that arrives in pieces, without checking it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Moves past one byte.
    #[inline]
    pub fn advance(&mut self, byte: u8) {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
        } else {
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
    }

    /// Whether this is within a string.
    pub fn in_string(&self) -> bool {
        self.in_string
    }

    /// Whether every string, array and object that was opened has been closed.
    pub fn is_closed(&self) -> bool {
        self.depth == 0 && !self.in_string
    }
}
