//! Writes strict JSON into a byte buffer.
//!
//! What is written never holds a raw line break, so it can be the data of an SSE event. The writer
//! keeps no state: the buffer's last byte tells whether a comma is needed.

use std::borrow::Cow;
use std::ops::Range;

use super::string::find_special;
use super::{Kind, Reader, Result};

/// Methods that append to a JSON text under construction. They can be chained.
pub trait Json {
    /// Appends `text` unchanged.
    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// Appends UTF-8 `text` as the inside of a string, without quotes. Unicode's line breaks are
    /// escaped too, because some clients split a stream into lines at them.
    fn escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// Escapes only what JSON must, for text that will itself stand inside a string.
    fn barely_escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self;
    /// Appends checked JSON text from elsewhere so that it fits on one line of SSE. Line breaks are
    /// removed or escaped, invalid UTF-8 becomes U+FFFD, and the rest keeps its spelling.
    fn one_line(&mut self, value: &[u8]) -> &mut Self;
    /// Appends a comma, unless the next item is the first of its container.
    fn comma(&mut self) -> &mut Self;

    /// Appends UTF-8 `text` as a string, with its quotes.
    #[inline]
    fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    /// Appends the next key of an object, with its comma and colon.
    #[inline(always)]
    fn key(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        // Most keys are constants, for which the compiler does this test.
        let name = name.as_ref();
        match name.len() <= 24 && name.iter().all(|it| matches!(it, b'_' | b'a'..=b'z')) {
            true => self.comma().raw("\"").raw(name).raw("\":"),
            false => self.comma().string(name).raw(":"),
        }
    }

    /// Appends an integer.
    #[inline]
    fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(value))
    }

    /// Appends an array of integers.
    #[inline]
    fn integers<T: itoa::Integer>(&mut self, values: impl IntoIterator<Item = T>) -> &mut Self {
        self.raw("[");
        for value in values {
            self.comma().integer(value);
        }
        self.raw("]")
    }

    /// Appends a number. NaN and the infinities become `null`, since JSON cannot spell them.
    #[inline]
    fn float(&mut self, value: f64) -> &mut Self {
        if value.is_finite() {
            self.raw(zmij::Buffer::new().format_finite(value))
        } else {
            self.raw("null")
        }
    }
}

impl Json for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    fn escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let mut rest = text.as_ref();
        loop {
            let (plain, special) = rest.split_at(find_special::<true>(rest));
            self.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else { return self };
            if !byte.is_ascii() {
                return escape_past_ascii(self, special);
            }
            escape(self, byte);
            rest = after;
        }
    }

    #[inline]
    fn barely_escaped(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let mut rest = text.as_ref();
        loop {
            let (plain, special) = rest.split_at(find_special::<false>(rest));
            self.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else { return self };
            escape(self, byte);
            rest = after;
        }
    }

    fn one_line(&mut self, value: &[u8]) -> &mut Self {
        if value.is_ascii() && memchr::memchr2(b'\n', b'\r', value).is_none() {
            return self.raw(value);
        }
        // In checked JSON, CR and LF can only be white space between values.
        let (value, mut start) = (&*valid_utf8(value), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', value).chain([value.len()]) {
            let mut rest = value[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
            while let Some((line_break, escape)) = find_unicode_line_break(rest) {
                self.raw(&rest[..line_break.start]).raw(escape);
                rest = &rest[line_break.end..];
            }
            self.raw(rest);
        }
        self
    }

    #[inline]
    fn comma(&mut self) -> &mut Self {
        if !matches!(self.last(), None | Some(b'[' | b'{')) {
            self.push(b',');
        }
        self
    }
}

/// `text` with U+FFFD for whatever is not UTF-8.
pub fn valid_utf8(text: &[u8]) -> Cow<'_, [u8]> {
    // The strict check is several times as fast as the lossy one.
    match str::from_utf8(text) {
        Ok(_) => Cow::Borrowed(text),
        Err(_) => Cow::Owned(String::from_utf8_lossy(text).into_owned().into_bytes()),
    }
}

/// Whether `text` has no quote, backslash or control character, which JSON must escape.
#[inline]
pub fn needs_no_escapes(text: &str) -> bool {
    find_special::<false>(text.as_bytes()) == text.len()
}

/// Finds the first U+0085, U+2028 or U+2029, and returns its place and its escape.
pub(crate) fn find_unicode_line_break(text: &[u8]) -> Option<(Range<usize>, &'static str)> {
    memchr::memchr2_iter(0xC2, 0xE2, text).find_map(|at| match text[at..] {
        [0xC2, 0x85, ..] => Some((at..at + 2, "\\u0085")),
        [0xE2, 0x80, 0xA8, ..] => Some((at..at + 3, "\\u2028")),
        [0xE2, 0x80, 0xA9, ..] => Some((at..at + 3, "\\u2029")),
        _ => None,
    })
}

#[inline(never)]
fn escape_past_ascii<'a>(out: &'a mut Vec<u8>, mut text: &[u8]) -> &'a mut Vec<u8> {
    // For one token, a plain look at each byte is quicker than setting up two searches.
    let is_plain = |byte: &u8| !matches!(byte, ..0x20 | b'"' | b'\\' | 0xC2 | 0xE2);
    if text.len() < 32 && text.iter().all(is_plain) {
        return out.raw(text);
    }
    while let Some((line_break, escape)) = find_unicode_line_break(text) {
        out.barely_escaped(&text[..line_break.start]).raw(escape);
        text = &text[line_break.end..];
    }
    out.barely_escaped(text)
}

fn escape(out: &mut Vec<u8>, byte: u8) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'\n' => out.raw("\\n"),
        b'\r' => out.raw("\\r"),
        b'\t' => out.raw("\\t"),
        b'"' | b'\\' => out.raw([b'\\', byte]),
        _ => out.raw("\\u00").raw([hex(byte >> 4), hex(byte & 15)]),
    };
}

/// Copies the reader's next value as compact, strict JSON.
pub fn compact(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    copy(reader, out, |out, text| _ = out.string(text))
}

fn copy(reader: &mut Reader<'_>, out: &mut Vec<u8>, string: fn(&mut Vec<u8>, &[u8])) -> Result<()> {
    match reader.kind()? {
        Kind::String => {
            string(out, &reader.string()?.bytes());
            out
        }
        Kind::Array => {
            out.raw("[");
            reader.array(|reader| copy(reader, out.comma(), string))?;
            out.raw("]")
        }
        Kind::Object => {
            out.raw("{");
            reader.object(|reader, key| {
                string(out.comma(), &key.bytes());
                copy(reader, out.raw(":"), string)
            })?;
            out.raw("}")
        }
        _ => match reader.skip()? {
            b"NaN" | b"Infinity" | b"-Infinity" => out.raw("null"),
            scalar => out.raw(scalar),
        },
    };
    Ok(())
}

/// Returns a valid value, such as a call's arguments, as compact and strict JSON text.
pub fn compact_text(value: &[u8]) -> String {
    let mut out = Vec::with_capacity(value.len());
    let string = |out: &mut Vec<u8>, text: &[u8]| _ = out.raw("\"").barely_escaped(text).raw("\"");
    let _ = copy(&mut Reader::trusted(value), &mut out, string);
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_changes_only_what_would_break_a_line() {
        let rows: &[(&str, &[u8], &str)] = &[
            (
                "spelling is kept",
                br#"{"a": 1.50, "b":"\u0041\n"}"#,
                r#"{"a": 1.50, "b":"\u0041\n"}"#,
            ),
            ("LF and indentation", b"{\n  \"a\": [\n\t1\n  ]\n}", r#"{"a": [1]}"#),
            ("CR and CRLF", b"[1,\r2,\r\n3]", "[1,2,3]"),
            ("spaces in a string", b"[\n \" a \" \n]", r#"[" a "]"#),
            ("text past ASCII", "\"é — 水\"".as_bytes(), "\"é — 水\""),
            (
                "Unicode's breaks",
                "\"\u{85} \u{2028} \u{2029}\"".as_bytes(),
                r#""\u0085 \u2028 \u2029""#,
            ),
            ("after a backslash", "\"\\\\\u{2028}\"".as_bytes(), r#""\\\u2028""#),
            ("invalid UTF-8", b"\"a\xE6\xB0\"", "\"a\u{FFFD}\""),
        ];
        for &(name, value, expected) in rows {
            assert_eq!(std::str::from_utf8(Vec::new().one_line(value)), Ok(expected), "{name}");
        }
    }
}
