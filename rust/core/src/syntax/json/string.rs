//! Finds the ends of JSON strings, and decodes them.
//!
//! Most strings are ASCII with no escapes, and those are borrowed from the input. Decoding never
//! fails: a lone surrogate or invalid UTF-8 becomes U+FFFD.

use std::borrow::Cow;

use super::Reader;

const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;

/// What each letter after a backslash stands for. A table does not mispredict.
const UNESCAPED: [u8; 128] = {
    let (mut table, mut at) = ([0; 128], 0);
    while at < 8 {
        table[b"\"\\/bfnrt"[at] as usize] = b"\"\\/\x08\x0c\n\r\t"[at];
        at += 1;
    }
    table
};

/// The offset of the first quote, backslash or control byte (with `ASCII`, also the first byte
/// past ASCII), or the length.
#[inline(always)]
pub(super) fn find_special<const ASCII: bool>(bytes: &[u8]) -> usize {
    #[allow(unused_mut)]
    let mut offset = 0;
    #[cfg(target_arch = "x86_64")]
    for chunk in bytes.as_chunks().0 {
        // SAFETY: every x86-64 processor has SSE2.
        match unsafe { special_mask::<ASCII>(chunk) } {
            0 => offset += 16,
            mask => return offset + mask.trailing_zeros() as usize,
        }
    }
    offset + find_special_by_words::<ASCII>(&bytes[offset..])
}

/// The string that starts at `start`, after its opening quote, if it is valid.
///
/// A token mostly lies too near the end of its event for 16 bytes to follow it. So the first look
/// may take in bytes before it, and a short string then needs no loop.
#[inline(always)]
pub fn string_at(bytes: &[u8], start: usize) -> Option<Str<'_>> {
    #[inline(never)]
    fn measure(rest: &[u8]) -> Option<(usize, bool)> {
        let string = Reader::within_line(rest, 0).rest_of_string().ok()?;
        Some((string.raw.len(), string.plain))
    }
    let rest = bytes.get(start..)?;
    let (length, plain) = match find_special_nearby(bytes, start) {
        Some(length) if rest.get(length) == Some(&b'"') => (length, true),
        _ => measure(rest)?,
    };
    Some(Str::new(rest.get(..length)?, plain))
}

/// What `find_special` gives for the bytes from `start` on, if one load can tell.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn find_special_nearby(bytes: &[u8], start: usize) -> Option<usize> {
    let first = start.min(bytes.len().checked_sub(16)?);
    // SAFETY: every x86-64 processor has SSE2.
    let mask = unsafe { special_mask::<true>(bytes[first..].first_chunk()?) };
    let mask = std::num::NonZero::new(mask.wrapping_shr((start - first) as u32))?;
    Some(mask.trailing_zeros() as usize)
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn find_special_nearby(bytes: &[u8], start: usize) -> Option<usize> {
    Some(find_special::<true>(&bytes[start..]))
}

/// Like `find_special`, but it may also pass `\n`, `\t` and `\"`. Code has one of those every few
/// dozen bytes, and a branch for each would mostly mispredict.
#[inline(always)]
pub(super) fn find_unusual(bytes: &[u8]) -> usize {
    #[allow(unused_mut)]
    let mut offset = 0;
    #[cfg(target_arch = "x86_64")]
    while let Some(block) = bytes[offset..].first_chunk() {
        // SAFETY: every x86-64 processor has SSE2.
        match unsafe { unusual_mask(block) } {
            // An escape that starts in the last byte is looked at with the next block.
            0 => offset += 32 - usize::from(block[31] == b'\\'),
            mask => return offset + mask.trailing_zeros() as usize,
        }
    }
    offset + find_special::<false>(&bytes[offset..])
}

/// Only the lowest bit that is set means anything, since an escaped backslash sets one.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse2")]
#[inline]
fn unusual_mask(block: &[u8; 32]) -> u32 {
    use std::arch::x86_64::*;
    let (mut backslashes, mut ends, mut usual) = (0, 0, 0);
    for (half, chunk) in block.as_chunks().0.iter().enumerate() {
        let whole = i128::from_le_bytes(*chunk);
        let bytes = _mm_set_epi64x((whole >> 64) as i64, whole as i64);
        let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
        let mask = |found| (_mm_movemask_epi8(found) as u32) << (16 * half);
        let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes);
        backslashes |= mask(equal(b'\\'));
        ends |= mask(_mm_or_si128(equal(b'"'), control));
        usual |= mask(_mm_or_si128(equal(b'"'), _mm_or_si128(equal(b'n'), equal(b't'))));
    }
    let escaped = backslashes << 1;
    (ends & !escaped) | (escaped & !usual) >> 1
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse2")]
#[inline]
fn special_mask<const ASCII: bool>(chunk: &[u8; 16]) -> i32 {
    use std::arch::x86_64::*;
    let whole = i128::from_le_bytes(*chunk);
    let bytes = _mm_set_epi64x((whole >> 64) as i64, whole as i64);
    let equal = |byte: u8| _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8));
    // As signed numbers, bytes past ASCII are below the space too.
    let low = match ASCII {
        true => _mm_cmplt_epi8(bytes, _mm_set1_epi8(0x20)),
        false => _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes),
    };
    _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(equal(b'"'), equal(b'\\')), low))
}

#[inline]
fn find_special_by_words<const ASCII: bool>(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let mut offset = 0;
    while let Some(chunk) = bytes[offset..].first_chunk() {
        let word = u64::from_le_bytes(*chunk);
        // Flipping bit 1 moves the quote to 0x20, next to the control bytes.
        let quote_or_control = below(word ^ (ONES * 2), 0x21);
        let backslash = below(word ^ (ONES * u64::from(b'\\')), 1);
        let found = (quote_or_control | backslash | if ASCII { word } else { 0 }) & (ONES << 7);
        if found != 0 {
            return offset + found.trailing_zeros() as usize / 8;
        }
        offset += 8;
    }
    let special = |&byte: &u8| matches!(byte, b'"' | b'\\' | ..0x20) || (ASCII && byte >= 0x80);
    bytes[offset..].iter().position(special).map_or(bytes.len(), |found| offset + found)
}

/// A checked JSON string, still escaped and without its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Str<'a> {
    raw: &'a [u8],
    /// The string is ASCII and has no escapes.
    plain: bool,
}

impl Default for Str<'_> {
    #[inline]
    fn default() -> Self {
        Self::new(b"", true)
    }
}

impl<'a> Str<'a> {
    #[inline]
    pub(super) fn new(raw: &'a [u8], plain: bool) -> Self {
        Self { raw, plain }
    }

    /// The bytes between the quotes, as they were sent.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        self.raw
    }

    /// Whether the string is `""`.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.raw.is_empty()
    }

    /// Whether the text is `word`.
    #[inline(always)]
    pub fn is(self, word: &str) -> bool {
        if self.plain { self.raw == word.as_bytes() } else { self.unescape() == word }
    }

    /// The text as UTF-8.
    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        if self.plain { Cow::Borrowed(self.raw) } else { Cow::Owned(self.unescape().into_bytes()) }
    }

    /// The text. Lone surrogates and invalid UTF-8 become U+FFFD.
    #[inline]
    pub fn decode(self) -> Cow<'a, str> {
        match self.as_ascii() {
            Some(text) => Cow::Borrowed(text),
            None => Cow::Owned(self.unescape()),
        }
    }

    /// The text, if it is ASCII with no escapes.
    #[inline]
    pub fn as_ascii(self) -> Option<&'a str> {
        // SAFETY: the reader sets `plain` only when it has seen that every byte is ASCII.
        self.plain.then(|| unsafe { std::str::from_utf8_unchecked(self.raw) })
    }

    fn unescape(self) -> String {
        // Long text is mostly code or prose, whose few kinds of escape need no state.
        if self.raw.len() >= 24
            && let Some(text) = unescape_simply(self.raw)
        {
            return text;
        }
        let mut text = Text { text: String::with_capacity(self.raw.len()), high_surrogate: None };
        text.append_escaped(self.raw);
        text.settle();
        text.text
    }
}

/// Decodes valid UTF-8 that has no `\u` escape of a surrogate.
fn unescape_simply(raw: &[u8]) -> Option<String> {
    let mut rest = simdutf8::basic::from_utf8(raw).ok()?;
    let mut text = String::with_capacity(raw.len());
    while !rest.is_empty() {
        let length = match rest.get(..BLOCK) {
            // A search and a copy of a fixed size need no call and no branch.
            Some(block) => {
                let (start, length) = (text.len(), find_in_block(block.as_bytes().first_chunk()?));
                text.push_str(block);
                text.truncate(start + length);
                length
            }
            None => {
                let length = find_special::<false>(rest.as_bytes());
                text.push_str(&rest[..length]);
                length
            }
        };
        rest = &rest[length..];
        let letter = match *rest.as_bytes() {
            [b'\\', letter, ..] => letter,
            _ if length > 0 => continue,
            _ => return None,
        };
        text.push(match letter {
            b'u' => char::from_u32(u32::from_str_radix(rest.get(2..6)?, 16).ok()?)?,
            _ => char::from(UNESCAPED[usize::from(letter & 0x7F)] & 0x7F),
        });
        rest = rest.get(if letter == b'u' { 6 } else { 2 }..)?;
    }
    Some(text)
}

const BLOCK: usize = 64;

/// What `find_special` gives for one block.
#[inline(always)]
fn find_in_block(block: &[u8; BLOCK]) -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: every x86-64 processor has SSE2.
        let masks = block.as_chunks().0.iter().map(|it| unsafe { special_mask::<false>(it) });
        masks.rfold(0, |all, mask| all << 16 | mask as u64).trailing_zeros() as usize
    }
    #[cfg(not(target_arch = "x86_64"))]
    find_special::<false>(block)
}

/// Text joined from JSON strings, which may split a surrogate pair between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    text: String,
    /// The first half of a surrogate pair whose second half may be in the next string.
    high_surrogate: Option<u16>,
}

impl Text {
    /// Appends a piece and returns the number of bytes gained.
    #[inline]
    pub fn append(&mut self, piece: Str<'_>) -> usize {
        let before = self.text.len();
        if self.text.capacity() - before < piece.raw.len() {
            self.grow(piece.raw.len());
        }
        match piece.as_ascii() {
            Some(ascii) if self.high_surrogate.is_none() => self.text.push_str(ascii),
            _ => self.append_escaped(piece.raw),
        }
        self.text.len() - before
    }

    /// A text that gets a second piece mostly gets many, so it skips the smallest sizes.
    #[cold]
    fn grow(&mut self, needed: usize) {
        self.text.reserve(needed.max(if self.text.is_empty() { 24 } else { 224 }));
    }

    /// Appends text that is already decoded.
    #[inline(always)]
    pub fn push_str(&mut self, piece: &str) {
        self.settle();
        self.text.push_str(piece);
    }

    fn append_escaped(&mut self, mut raw: &[u8]) {
        while !raw.is_empty() {
            raw = match raw {
                [b'\\', b'u', a, b, c, d, rest @ ..] => {
                    let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u16;
                    self.push_unit(hex(a) << 12 | hex(b) << 8 | hex(c) << 4 | hex(d));
                    rest
                }
                [b'\\', escape, rest @ ..] => {
                    self.settle();
                    self.text.push(char::from(UNESCAPED[usize::from(escape & 0x7F)] & 0x7F));
                    rest
                }
                // A token is too short for a search and a copy to pay.
                [ascii @ ..0x80, rest @ ..] if rest.len() < 8 => {
                    self.settle();
                    self.text.push(char::from(*ascii));
                    rest
                }
                _ => {
                    let (literal, rest) = raw.split_at(find_special::<false>(raw).max(1));
                    // The strict check is several times as quick as the lossy one.
                    match std::str::from_utf8(literal) {
                        Ok(text) => self.push_str(text),
                        Err(_) => self.push_str(&String::from_utf8_lossy(literal)),
                    }
                    rest
                }
            };
        }
    }

    fn push_unit(&mut self, unit: u16) {
        if let (Some(high), 0xDC00..0xE000) = (self.high_surrogate, unit) {
            self.high_surrogate = None;
            self.text.extend(char::decode_utf16([high, unit]).flatten());
            return;
        }
        self.settle();
        match unit {
            0xD800..0xDC00 => self.high_surrogate = Some(unit),
            _ => self.text.push(char::from_u32(unit.into()).unwrap_or(REPLACEMENT)),
        }
    }

    /// Gives up waiting for the second half of a surrogate pair.
    #[inline]
    pub fn settle(&mut self) {
        if self.high_surrogate.take().is_some() {
            self.text.push(REPLACEMENT);
        }
    }

    /// The text that no later piece can change.
    #[inline]
    pub fn settled(&self) -> &str {
        &self.text
    }

    /// Drops the settled text. Half of a surrogate pair goes on waiting.
    #[inline]
    pub(super) fn clear_settled(&mut self) {
        self.text.clear();
    }

    /// The text as it stands if no more comes.
    pub fn whole(&self) -> Cow<'_, str> {
        match self.high_surrogate {
            None => Cow::Borrowed(&self.text),
            Some(_) => Cow::Owned(format!("{}{REPLACEMENT}", self.text)),
        }
    }

    /// Whether nothing has been appended, not even half of a surrogate pair.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.high_surrogate.is_none()
    }
}
