//! A string in JSON, in Python or between Gemma's delimiters, turned into JSON as it arrives.

use super::draft::{Bounds, push_escaped};
use crate::markup::input::{Decided, Input};
use crate::markup::table::Syntax;
use crate::tokens::classes::ByteSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Escapes {
    Json,
    Python,
    /// As in Python's raw strings: a backslash stays, but a quote after it ends nothing.
    Kept,
    None,
}

/// A string that has been opened.
#[derive(Clone, Copy, Debug)]
pub(super) struct OpenString {
    closer: &'static str,
    escapes: Escapes,
    is_key: bool,
    /// Text without any of these bytes is its own JSON.
    pub special: ByteSet,
}

impl OpenString {
    /// Consumes the start of a string, if the input has one, and writes the opening quote.
    #[inline]
    pub fn open(
        input: &mut Input<'_>,
        syntax: Syntax,
        is_key: bool,
        bounds: &Bounds,
        json: &mut String,
    ) -> Decided<Option<Self>> {
        let Some((prefix, closer, escapes)) = Self::opening(*input, syntax)? else {
            return Ok(None);
        };
        input.take(prefix + closer.len());
        json.push('"');
        let special = ByteSet::ESCAPED.union(bounds.closer_bytes).with(closer.as_bytes()[0]);
        let mut string = Self { closer, escapes, is_key, special };
        if string.is_delimited() {
            string.special = special.with(b'}').with(b']').with(b')');
        }
        Ok(Some(string))
    }

    /// Whether it is raw text between Gemma's delimiters.
    pub fn is_delimited(&self) -> bool {
        self.escapes == Escapes::None
    }

    /// The length of a string's prefix, its quotes and its escapes.
    #[inline]
    fn opening(
        input: Input<'_>,
        syntax: Syntax,
    ) -> Decided<Option<(usize, &'static str, Escapes)>> {
        let (prefix, escapes) = match (syntax, input.first().to_ascii_lowercase()) {
            (Syntax::Python, b'r') => (1, Escapes::Kept),
            (Syntax::Python, b'b' | b'f' | b'u') => (1, Escapes::Python),
            (Syntax::Python, _) => (0, Escapes::Python),
            (_, b'"') => return Ok(Some((0, "\"", Escapes::Json))),
            (_, b'\'') => return Ok(Some((0, "'", Escapes::Python))),
            (Syntax::Braces(delimiter), _) if input.starts_with(delimiter)? => {
                return Ok(Some((0, delimiter, Escapes::None)));
            }
            _ => return Ok(None),
        };
        for quotes in ["\"\"\"", "'''", "\"", "'"] {
            if input.after(prefix).starts_with(quotes)? {
                return Ok(Some((prefix, quotes, escapes)));
            }
        }
        Ok(None)
    }

    /// Consumes some of the string, and says whether that was its end.
    #[inline]
    pub fn step(&self, input: &mut Input<'_>, bounds: &Bounds, json: &mut String) -> Decided<bool> {
        let plain = input.take_until(&self.special);
        if !plain.is_empty() {
            json.push_str(plain);
        } else if input.first() == b'\\' && self.escapes != Escapes::None {
            self.escape(input, json)?;
        } else if input.starts_with(self.closer)?
            && self.can_end_before(input.after(self.closer.len()), bounds)?
        {
            input.take(self.closer.len());
            json.push('"');
            return Ok(true);
        } else if bounds.closer_bytes.contains(input.first())
            && bounds.closers_follow(*input, false)?
        {
            json.push('"');
            return Ok(true);
        } else {
            push_escaped(json, input.take_character());
        }
        Ok(false)
    }

    /// Models forget to escape quotes. So a quote ends a value only before what can follow one.
    fn can_end_before(&self, rest: Input<'_>, bounds: &Bounds) -> Decided<bool> {
        if self.is_key || self.closer.len() > 1 {
            return Ok(true);
        }
        let next = rest.after_space();
        Ok(match next.peek()? {
            None | Some(b',' | b'}' | b']' | b')') => true,
            _ if rest.before(next).contains('\n') => true,
            Some(b'"' | b'\'') => !rest.before(next).is_empty(),
            Some(byte) => byte.is_ascii_whitespace() || bounds.start(next)?,
        })
    }

    fn escape(&self, input: &mut Input<'_>, json: &mut String) -> Decided<()> {
        let (escaped, is_python) = (input.after(1), self.escapes == Escapes::Python);
        let (length, character) = match escaped.peek()? {
            Some(b'"' | b'\'' | b'\\') if self.escapes == Escapes::Kept => {
                push_escaped(json, input.take(2));
                return Ok(());
            }
            _ if self.escapes == Escapes::Kept => (1, Some('\\')),
            Some(b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't') => (2, None),
            Some(b'/') if !is_python => (2, None),
            Some(b'u') if digits(escaped.after(1), 4, 16)?.len() == 4 => (6, None),
            Some(b'\'') => (2, Some('\'')),
            Some(b'\n') if is_python => {
                input.take(2);
                return Ok(());
            }
            Some(_) if is_python => python_escape(escaped)?,
            // An escape that does not exist, such as `\d`, is meant as it stands.
            _ => (1, Some('\\')),
        };
        let written = input.take(length);
        match character {
            Some(character) => push_escaped(json, character.encode_utf8(&mut [0; 4])),
            None => json.push_str(written),
        }
        Ok(())
    }
}

/// The length and the meaning of an escape that only Python has.
fn python_escape(escaped: Input<'_>) -> Decided<(usize, Option<char>)> {
    let (letters, fewest, most, radix) = match escaped.first() {
        b'a' => return Ok((2, Some('\x07'))),
        b'v' => return Ok((2, Some('\x0b'))),
        b'x' => (1, 2, 2, 16),
        b'U' => (1, 8, 8, 16),
        _ => (0, 1, 3, 8),
    };
    let digits = digits(escaped.after(letters), most, radix)?;
    let code = u32::from_str_radix(digits, radix).ok().filter(|_| digits.len() >= fewest);
    Ok(match code.and_then(char::from_u32) {
        Some(character) => (1 + letters + digits.len(), Some(character)),
        None => (1, Some('\\')),
    })
}

/// The digits that the input starts with, up to `most` of them.
fn digits(input: Input<'_>, most: usize, radix: u32) -> Decided<&str> {
    let mut length = 0;
    while length < most
        && input.after(length).peek()?.is_some_and(|it| char::from(it).is_digit(radix))
    {
        length += 1;
    }
    Ok(&input.text[..length])
}
