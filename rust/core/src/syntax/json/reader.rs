//! A pull reader over one JSON text: the caller asks for the kind of value that it expects next.
//!
//! The reader allocates nothing, and its recursion is bounded by the limit on depth. A fault is
//! small and cheap, and becomes a message only when [`Reader::explain`] is called.

mod numbers;

pub use numbers::count_digits;

use super::string::{Str, find_special, find_unusual};
use crate::error::excerpt;
use crate::{Error, Limit, Limits};

/// The result of reading JSON.
pub type Result<T> = std::result::Result<T, Fault>;

/// Why reading stopped. The reader's position is left where it happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Something else stands where this was expected. The second reference keeps a fault small.
    Expected(&'static &'static str),
    /// The text exceeds this limit.
    Limit(Limit),
}

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The value `null`.
    Null,
    /// `true` or `false`.
    Bool,
    /// A number, which may also be `NaN`, `Infinity` or `-Infinity`.
    Number,
    /// A string.
    String,
    /// An array.
    Array,
    /// An object.
    Object,
}

/// The offset of the first quote that no backslash escapes, or the length.
fn find_closing_quote(bytes: &[u8]) -> usize {
    let backslashes = |end| bytes[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
    memchr::memchr_iter(b'"', bytes).find(|&end| backslashes(end) % 2 == 0).unwrap_or(bytes.len())
}

/// A position in a JSON text. Clone it to look ahead.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
    depth_left: usize,
    within_line: bool,
    /// The text is known to be valid, so a string only has to be searched for its end.
    is_valid: bool,
}

impl<'a> Reader<'a> {
    /// Makes a reader for text from outside, whose depth is limited.
    #[inline]
    pub fn new(bytes: &'a [u8], limits: &Limits) -> Self {
        Self { depth_left: limits.get(Limit::JsonDepth), ..Self::trusted(bytes) }
    }

    /// Makes a reader for text that has already passed a depth check.
    #[inline]
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, depth_left: usize::MAX, within_line: false, is_valid: false }
    }

    /// Makes a reader for a value that has already been checked in full.
    #[inline]
    pub(super) fn of_valid(bytes: &'a [u8]) -> Self {
        Self { is_valid: true, ..Self::trusted(bytes) }
    }

    /// Makes a reader for raw SSE bytes, where a line end is not white space.
    #[inline]
    pub fn within_line(bytes: &'a [u8], depth_left: usize) -> Self {
        Self { depth_left, within_line: true, ..Self::trusted(bytes) }
    }

    /// The number of bytes that have been read.
    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.position..).unwrap_or_default()
    }

    /// Turns a fault into an error that says where it is and what stands there.
    #[cold]
    pub fn explain(&self, fault: Fault, place: &str, limits: &Limits) -> Error {
        match fault {
            Fault::Limit(limit) => limits.exceeded(limit),
            Fault::Expected(wanted) => {
                let rest = self.rest();
                let found = if rest.is_empty() { "the end".to_owned() } else { excerpt(rest) };
                let at = self.position;
                Error::Malformed(format!("{place}, byte {at}: expected {wanted}, found {found}"))
            }
        }
    }

    /// The next byte that is not white space, or 0 at the end.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        match self.bytes.get(self.position) {
            Some(&byte) if byte > b' ' => byte,
            _ => self.peek_past_space(),
        }
    }

    fn peek_past_space(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.position) {
                Some(b' ' | b'\t') => self.position += 1,
                Some(b'\n' | b'\r') if !self.within_line => self.position += 1,
                other => return other.copied().unwrap_or(0),
            }
        }
    }

    /// Consumes `literal` if exactly it comes next.
    #[inline(always)]
    pub fn eat(&mut self, literal: &[u8]) -> bool {
        let found = self.rest().starts_with(literal);
        if found {
            self.position += literal.len();
        }
        found
    }

    /// Tells the type of the next value from its first byte, without consuming it.
    #[inline(always)]
    pub fn kind(&mut self) -> Result<Kind> {
        Ok(match self.peek() {
            b'"' => Kind::String,
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Bool,
            b'-' | b'0'..=b'9' | b'N' | b'I' => Kind::Number,
            _ => return Err(Fault::Expected(&"a JSON value")),
        })
    }

    /// Consumes a `null` if one comes next.
    #[inline(always)]
    pub fn null(&mut self) -> bool {
        self.peek() == b'n' && self.eat(b"null")
    }

    /// Reads a value with `read` unless it is `null`.
    #[inline]
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.null() { Ok(None) } else { read(self).map(Some) }
    }

    /// Fails unless only white space is left.
    pub fn end(&mut self) -> Result<()> {
        self.peek();
        if self.rest().is_empty() { Ok(()) } else { Err(Fault::Expected(&"the end of the JSON")) }
    }

    /// Reads a string, without decoding it.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Str<'a>> {
        if self.peek() != b'"' {
            return Err(Fault::Expected(&"a string"));
        }
        self.position += 1;
        self.rest_of_string()
    }

    /// Reads a string whose opening quote has been consumed.
    #[inline(always)]
    pub fn rest_of_string(&mut self) -> Result<Str<'a>> {
        let rest = self.rest();
        let length = find_special::<true>(rest);
        if rest.get(length) == Some(&b'"') {
            self.position += length + 1;
            return Ok(Str::new(&rest[..length], true));
        }
        self.rest_of_escaped_string(length)
    }

    /// Reads on after `checked` plain bytes, in a string that has escapes or is not ASCII.
    fn rest_of_escaped_string(&mut self, checked: usize) -> Result<Str<'a>> {
        let start = self.position;
        self.position += checked;
        loop {
            self.position += match self.is_valid {
                true => find_closing_quote(self.rest()),
                false => find_unusual(self.rest()),
            };
            self.position += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) =>
                {
                    6
                }
                [b'\\', ..] => return Err(Fault::Expected(&"a valid escape")),
                _ => return Err(Fault::Expected(&"a closing quote")),
            };
        }
        self.position += 1;
        Ok(Str::new(&self.bytes[start..self.position - 1], false))
    }

    /// Checks one value of any kind and returns its text.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        let start = self.position;
        if self.eat(b"\"") {
            self.rest_of_string()?;
            return Ok(&self.bytes[start..self.position]);
        }
        self.skip_any()
    }

    fn skip_any(&mut self) -> Result<&'a [u8]> {
        self.spanned(Self::skip_value)
    }

    #[inline(always)]
    fn skip_value(&mut self) -> Result<()> {
        let known = match self.peek() {
            b'"' => return self.string().map(drop),
            b'-' | b'0'..=b'9' | b'N' | b'I' => return self.skip_number(),
            b'[' | b'{' => return self.skip_container(),
            b'n' => self.eat(b"null"),
            b'f' => self.eat(b"false"),
            _ => self.eat(b"true"),
        };
        if known { Ok(()) } else { Err(Fault::Expected(&"a JSON value")) }
    }

    #[inline(never)]
    fn skip_container(&mut self) -> Result<()> {
        match self.peek() {
            b'[' => self.array(Self::skip_value),
            _ => self.object(|reader, _| reader.skip_value()),
        }
    }

    /// Runs `read` and returns the text it consumed.
    #[inline]
    pub fn spanned(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<&'a [u8]> {
        self.peek();
        let start = self.position;
        read(self)?;
        Ok(&self.bytes[start..self.position])
    }

    /// How many more containers may open here.
    #[inline]
    pub fn depth_left(&self) -> usize {
        self.depth_left
    }

    /// Accounts for a container that the caller has opened with [`eat`](Self::eat).
    #[inline]
    pub fn descend(&mut self) -> Result<()> {
        self.depth_left = self.depth_left.checked_sub(1).ok_or(Fault::Limit(Limit::JsonDepth))?;
        Ok(())
    }

    /// Undoes [`descend`](Self::descend), once the caller has consumed the container's end.
    #[inline]
    pub fn ascend(&mut self) {
        self.depth_left += 1;
    }

    #[inline(always)]
    fn sequence(
        &mut self,
        close: u8,
        separator: &'static &'static str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.descend()?;
        self.position += 1;
        if self.peek() != close {
            loop {
                item(self)?;
                match self.peek() {
                    b',' => self.position += 1,
                    byte if byte == close => break,
                    _ => return Err(Fault::Expected(separator)),
                }
            }
        }
        self.position += 1;
        self.ascend();
        Ok(())
    }

    /// Reads a key and its colon. Nearly every key is short and plain, with no space after it, and
    /// within a window of a fixed size that can be seen without checking any more bounds.
    #[inline(always)]
    fn key(&mut self) -> Result<Str<'a>> {
        self.peek();
        if let Some([b'"', window @ ..]) = self.rest().first_chunk::<35>()
            && let length = find_special::<true>(&window[..32])
            && window.get(length..length + 2) == Some(b"\":")
        {
            self.position += length + 3;
            return Ok(Str::new(&window[..length], true));
        }
        self.any_key()
    }

    #[inline(never)]
    fn any_key(&mut self) -> Result<Str<'a>> {
        let key = self.string()?;
        if self.peek() != b':' {
            return Err(Fault::Expected(&"':'"));
        }
        self.position += 1;
        Ok(key)
    }

    /// Calls `item`, which must consume one value, for each item of an array.
    #[inline]
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.peek() != b'[' {
            return Err(Fault::Expected(&"an array"));
        }
        self.sequence(b']', &"',' or ']'", item)
    }

    /// Like [`array`](Self::array), for one whose bracket and first items have been consumed.
    pub fn rest_of_array(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.descend()?;
        while self.peek() == b',' {
            self.position += 1;
            item(self)?;
        }
        self.ascend();
        if self.eat(b"]") { Ok(()) } else { Err(Fault::Expected(&"',' or ']'")) }
    }

    /// Calls `member`, which must consume one value, for each key of an object.
    #[inline]
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, Str<'a>) -> Result<()>,
    ) -> Result<()> {
        if self.peek() != b'{' {
            return Err(Fault::Expected(&"an object"));
        }
        self.sequence(b'}', &"',' or '}'", |reader| {
            let key = reader.key()?;
            member(reader, key)
        })
    }
}
