//! A pull reader over one JSON text: the caller asks for the kind of value that it expects next.
//!
//! The reader allocates nothing, and its recursion is bounded by the limit on depth. A fault is
//! small and cheap, and becomes a message only when [`Reader::explain`] is called.

use super::string::{Str, find_special};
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

/// Each byte's decimal digits, packed little-endian, and their count.
const DECIMALS: [(u32, u32); 256] = {
    let mut table = [(0, 0); 256];
    let mut byte = 0;
    while byte < 256 {
        let count = 1 + (byte >= 10) as u32 + (byte >= 100) as u32;
        let padded = 0x30_3030 | (byte / 100) | ((byte / 10 % 10) << 8) | ((byte % 10) << 16);
        table[byte as usize] = (padded >> (24 - 8 * count), count);
        byte += 1;
    }
    table
};

/// The offset of the first quote that no backslash escapes, or the length.
fn find_closing_quote(bytes: &[u8]) -> usize {
    let backslashes = |end| bytes[..end].iter().rev().take_while(|&&byte| byte == b'\\').count();
    memchr::memchr_iter(b'"', bytes).find(|&end| backslashes(end) % 2 == 0).unwrap_or(bytes.len())
}

/// How many digits `bytes` start with.
#[inline(always)]
pub fn count_digits(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, tail) = bytes.as_chunks();
    for (position, &word) in words.iter().enumerate() {
        // Only a digit is now below 10. A carry can only spoil the bytes after one that is not.
        let values = u64::from_le_bytes(word) ^ (ONES * u64::from(b'0'));
        if let others @ 1.. = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7) {
            return 8 * position + others.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| byte.is_ascii_digit()).count()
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

    /// Consumes the rest of an opened array if it is exactly `bytes`, compactly spelled.
    #[inline(always)]
    pub fn eat_byte_list(&mut self, bytes: &[u8]) -> bool {
        let rest = self.rest();
        let mut length = 0;
        for (position, &byte) in bytes.iter().enumerate() {
            let Some(&found) = rest.get(length..).and_then(<[u8]>::first_chunk) else {
                return false;
            };
            let (digits, count) = DECIMALS[usize::from(byte)];
            let end = if position + 1 == bytes.len() { b']' } else { b',' };
            let wanted = digits | u32::from(end) << (8 * count);
            if (u32::from_le_bytes(found) ^ wanted) << (24 - 8 * count) != 0 {
                return false;
            }
            length += count as usize + 1;
        }
        self.position += length;
        length != 0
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
                false => find_special::<false>(self.rest()),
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

    /// Reads any number as the nearest float.
    #[inline]
    pub fn float(&mut self) -> Result<f64> {
        self.peek();
        let rest = self.rest();
        let (value, length) = match rest {
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
                fast_float2::parse_partial(rest).map_err(|_| Fault::Expected(&"a number"))?
            }
            _ => return self.non_finite(),
        };
        self.position += length;
        Ok(value)
    }

    /// Like [`float`](Self::float), but refuses what [`skip`](Self::skip) does, such as `01` or `1.`.
    #[inline]
    pub fn strict_float(&mut self) -> Result<f64> {
        self.peek();
        if !matches!(self.rest(), [b'-', b'0'..=b'9', b'.', b'0'..=b'9', ..]) {
            let mut number = self.clone();
            number.skip_number()?;
            if number.rest().first().is_some_and(u8::is_ascii_digit) {
                return Err(Fault::Expected(&"a number"));
            }
        }
        self.float()
    }

    /// Reads NaN or an infinity, as Python's `json.dumps` spells them.
    fn non_finite(&mut self) -> Result<f64> {
        [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)]
            .into_iter()
            .find_map(|(spelling, value)| self.eat(spelling.as_bytes()).then_some(value))
            .ok_or(Fault::Expected(&"a number"))
    }

    /// Reads an integer that fits in `T`. A fraction or an exponent is a fault.
    #[inline(always)]
    pub fn integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        // Most are an index or a count of nothing.
        if let [digit @ b'0'..=b'9', b',' | b'}', ..] = self.rest()
            && let Ok(value) = T::try_from(i64::from(digit - b'0'))
        {
            self.position += 1;
            return Ok(value);
        }
        self.any_integer()
    }

    #[inline]
    fn any_integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        const FAULT: Fault = Fault::Expected(&"an integer in range");
        let negative = self.peek() == b'-';
        let first = self.position + usize::from(negative);
        let (mut end, mut value) = (first, 0i64);
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(end) {
            let tens = value.checked_mul(10).ok_or(FAULT)?;
            value = tens.checked_add(i64::from(digit - b'0')).ok_or(FAULT)?;
            end += 1;
        }
        let padded = end > first + 1 && self.bytes[first] == b'0';
        if end == first || padded || matches!(self.bytes.get(end), Some(b'.' | b'e' | b'E')) {
            return Err(FAULT);
        }
        let value = T::try_from(if negative { -value } else { value }).map_err(|_| FAULT)?;
        self.position = end;
        Ok(value)
    }

    /// Reads an array of integers that fit in `T`.
    pub fn integers<T: TryFrom<i64>>(&mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.array(|reader| reader.integer().map(|item| items.push(item))).map(|()| items)
    }

    #[inline]
    fn digits(&mut self) -> Result<()> {
        let count = count_digits(self.rest());
        self.position += count;
        if count == 0 { Err(Fault::Expected(&"a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    fn skip_number(&mut self) -> Result<()> {
        let rest = self.rest();
        let digits = count_digits(rest);
        if matches!((digits, rest), (1, _) | (2.., [b'1'..=b'9', ..]))
            && matches!(rest.get(digits), Some(b',' | b'}' | b']'))
        {
            self.position += digits;
            return Ok(());
        }
        self.skip_any_number()
    }

    fn skip_any_number(&mut self) -> Result<()> {
        if matches!(self.rest(), [b'N' | b'I', ..] | [b'-', b'I', ..]) {
            return self.non_finite().map(drop);
        }
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"e") || self.eat(b"E") {
            let _ = self.eat(b"+") || self.eat(b"-");
            self.digits()?;
        }
        Ok(())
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

    /// Reads a key and its colon. Nearly every key is short, plain and has no space around it, and
    /// within a window of a fixed size that can be seen without checking any more bounds.
    #[inline(always)]
    fn key(&mut self) -> Result<Str<'a>> {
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
