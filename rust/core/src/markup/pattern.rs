//! The patterns in which the tables spell markers, such as `<invoke name=$name>`.
//!
//! A pattern is literal text, with these exceptions:
//!
//! | In a pattern | Matches |
//! |---|---|
//! | A space | Any white space, or none. |
//! | `$name`, `$id`, `$type`, `$_` | A word, or anything in quotes. `$_` is not kept. |
//! | `$key` | The same, but it may hold spaces, as may any hole that `>` follows. |
//! | `$suffix` | A colon and a word, or nothing. |
//! | `^` | Nothing. What follows it must be there, but is left to be read. |
//!
//! Spaces may also stand before any `>` or `=`, because models put them there. White space and holes
//! have a greatest length, so a match looks only a bounded way ahead.

use crate::tokens::classes::ByteSet;

/// A longer run of white space within a marker makes it text.
pub(super) const MAX_SPACE: usize = 64;
/// So does a longer name or key.
const MAX_HOLE: usize = 256;

/// The spellings of one marker. The first that fits wins.
pub(super) type Patterns = &'static [&'static str];

/// What the holes of a pattern have matched. A hole that the pattern lacks is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Holes<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub key: &'a str,
    pub kind: &'a str,
}

/// Why a text does not start with a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Miss<'a> {
    Differs,
    /// The text ends before the pattern does. If it ends in a hole, this is the hole so far.
    Unfinished(&'a str),
}

/// JSON's white space, which is also what may stand between tags.
#[inline]
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\t' | b'\r')
}

/// The bytes with which any of `patterns` starts. Each must start with literal text.
pub(super) fn first_bytes<'a>(patterns: impl IntoIterator<Item = &'a &'static str>) -> ByteSet {
    patterns.into_iter().fold(ByteSet::EMPTY, |set, pattern| set.with(pattern.as_bytes()[0]))
}

/// Whether `token` is `pattern` or a part of it.
pub(super) fn has_part(pattern: &str, token: &str) -> bool {
    let without_suffix =
        || Some(format!("{}$suffix>", token.strip_suffix('>')?.split_once(':')?.0));
    let tags = [token.strip_suffix('>').map(|tag| format!("{tag}$suffix>")), without_suffix()];
    pattern.contains(token) || tags.iter().flatten().any(|tag| pattern.contains(tag))
}

/// Matches `pattern` at the start of `text`, and returns the length of the match and its holes.
pub(super) fn match_start<'a>(
    pattern: &str,
    text: &'a str,
) -> Result<(usize, Holes<'a>), Miss<'a>> {
    let (mut pattern, mut scanner) = (pattern.as_bytes(), Scanner { text, at: 0 });
    let (mut holes, mut length) = (Holes::default(), None);
    while let Some((&wanted, rest)) = pattern.split_first() {
        pattern = rest;
        match wanted {
            b' ' => scanner.skip(is_space)?,
            b'^' => length = Some(scanner.at),
            b'$' => pattern = scanner.hole(pattern, &mut holes)?,
            _ => {
                if scanner.peek()? == b' ' && scanner.at > 0 && matches!(wanted, b'>' | b'=') {
                    scanner.skip(|byte| byte == b' ')?;
                }
                if scanner.peek()? != wanted {
                    return Err(Miss::Differs);
                }
                scanner.at += 1;
            }
        }
    }
    Ok((length.unwrap_or(scanner.at), holes))
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    fn peek(&self) -> Result<u8, Miss<'a>> {
        self.text.as_bytes().get(self.at).copied().ok_or(Miss::Unfinished(""))
    }

    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) -> Result<(), Miss<'a>> {
        match self.take_while(MAX_SPACE, is_skipped) {
            Err(Miss::Unfinished(_)) => Err(Miss::Unfinished("")),
            other => other.map(drop),
        }
    }

    /// Takes a run of bytes. Some other byte must follow it, or else the run might still grow.
    fn take_while(&mut self, most: usize, fits: impl Fn(u8) -> bool) -> Result<&'a str, Miss<'a>> {
        let rest = &self.text[self.at..];
        match rest.bytes().take(most + 1).position(|byte| !fits(byte)) {
            Some(length) => {
                self.at += length;
                Ok(&rest[..length])
            }
            None if rest.len() > most => Err(Miss::Differs),
            None => Err(Miss::Unfinished(rest)),
        }
    }

    /// Matches the hole whose name `pattern` starts with, and returns the rest of the pattern.
    fn hole<'p>(&mut self, pattern: &'p [u8], holes: &mut Holes<'a>) -> Result<&'p [u8], Miss<'a>> {
        let length =
            pattern.iter().take_while(|&&it| it.is_ascii_lowercase() || it == b'_').count();
        let (hole, rest) = pattern.split_at(length);
        if hole == b"suffix" {
            if self.peek()? == b':' {
                self.at += 1;
                self.take_while(MAX_HOLE, is_word)?;
            }
            return Ok(rest);
        }
        // Names and ids may hold colons, but not where one ends them.
        let takes_colons = hole != b"_" && !rest.trim_ascii_start().starts_with(b":");
        self.skip(|byte| byte == b' ')?;
        let value = match self.peek()? {
            quote @ (b'"' | b'\'') => {
                self.at += 1;
                let value = self.take_while(MAX_HOLE, |byte| byte != quote && byte != b'\n')?;
                if self.peek()? != quote {
                    return Err(Miss::Differs);
                }
                self.at += 1;
                value
            }
            _ if hole == b"key" || rest.starts_with(b">") => {
                self.take_while(MAX_HOLE, |byte| !matches!(byte, b'<' | b'>' | b'\n'))?
            }
            _ => self.take_while(MAX_HOLE, |byte| is_word(byte) || takes_colons && byte == b':')?,
        };
        let value = value.trim_ascii();
        match hole {
            _ if value.is_empty() => return Err(Miss::Differs),
            b"name" => holes.name = value,
            b"id" => holes.id = value,
            b"key" => holes.key = value,
            b"type" => holes.kind = value,
            _ => {}
        }
        Ok(rest)
    }
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_-./@#$+".contains(&byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The matched text and the holes, or why there is no match.
    fn outcome(pattern: &str, text: &str) -> String {
        match match_start(pattern, text) {
            Ok((length, Holes { name, id, key, kind })) => {
                format!("{}|{}", &text[..length], [name, id, key, kind].concat())
            }
            Err(miss) => format!("{miss:?}"),
        }
    }

    #[test]
    fn patterns_match_and_every_start_of_a_match_is_unfinished() {
        for (pattern, text, expected) in [
            ("<a>", "<a>", "<a>|"),
            ("<a> <b>", "<a >\n <b>", "<a >\n <b>|"),
            ("<f=$name>", "<f = get it >", "<f = get it >|get it"),
            (
                "<p name=$key string=$type>",
                "<p name='é' string=true>",
                "<p name='é' string=true>|étrue",
            ),
            ("$id <sep>", "functions.f:0<sep>", "functions.f:0<sep>|functions.f:0"),
            ("$name :", "name:", "name:|name"),
            ("$name ^{", "f {", "f |f"),
            ("<a$suffix>", "<a:v1>", "<a:v1>|"),
            ("<a$suffix>", "<a>", "<a>|"),
        ] {
            assert_eq!(outcome(pattern, text), expected);
            for (cut, _) in text.char_indices() {
                assert!(outcome(pattern, &text[..cut]).starts_with("Unfinished"), "{text} {cut}");
            }
        }
    }

    #[test]
    fn other_texts_differ() {
        let (long_name, long_space) = ("x".repeat(MAX_HOLE + 1), " ".repeat(MAX_SPACE + 1));
        for (pattern, text) in [
            ("<a>", "<b"),
            ("<f=$name>", "<f=>"),
            ("<f=$name>", "<f=\"a\nb\">"),
            ("$name ^{", "two words{"),
            ("$name ^{", &long_name),
            (" <a>", &long_space),
        ] {
            assert_eq!(outcome(pattern, text), "Differs", "{pattern} {text}");
        }
    }

    #[test]
    fn a_token_may_be_a_part_of_a_pattern_with_any_suffix() {
        assert!(has_part("<|open|>call tool=$name<|sep|>", "<|sep|>"));
        assert!(has_part("<k$suffix>$key</k$suffix>", "</k:v1>"));
        assert!(has_part("<k$suffix>$key</k$suffix>", "<k>"));
        assert!(!has_part("<k>", "<k:v1>"));
    }
}
