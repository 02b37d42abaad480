//! Text from an engine that counts in UTF-16, and so may cut a character between two pieces.

use std::borrow::Cow;

const REPLACEMENT: &str = "\u{FFFD}";

/// The halves of surrogate pairs at the edges of a piece of text, which UTF-8 cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Halves {
    /// The low surrogate before the text.
    pub leading: Option<u16>,
    /// The high surrogate after it.
    pub trailing: Option<u16>,
}

impl Halves {
    /// Takes the halves off `units` and decodes the rest, where a lone surrogate is U+FFFD.
    pub fn split(mut units: &[u16]) -> (String, Self) {
        let leading = units.first().copied().filter(|unit| (0xDC00..0xE000).contains(unit));
        let trailing = units.last().copied().filter(|unit| (0xD800..0xDC00).contains(unit));
        units = &units[leading.iter().len()..units.len() - trailing.iter().len()];
        (String::from_utf16_lossy(units), Self { leading, trailing })
    }

    /// Whether the text has whole characters at both edges.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.leading.is_none() && self.trailing.is_none()
    }
}

/// Holds the first half of a surrogate pair until the next piece of the same text.
#[derive(Clone, Copy, Debug, Default)]
pub struct PairJoiner(Option<u16>);

impl PairJoiner {
    /// Whether no half is held.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }

    /// The whole characters that this piece brings.
    #[inline(always)]
    pub fn join<'a>(&mut self, text: &'a str, halves: Halves) -> Cow<'a, str> {
        if halves.is_empty() && (self.is_empty() || text.is_empty()) {
            return Cow::Borrowed(text);
        }
        Cow::Owned(self.mend(text, halves))
    }

    #[cold]
    fn mend(&mut self, text: &str, halves: Halves) -> String {
        let held = std::mem::replace(&mut self.0, halves.trailing);
        let seam: Vec<u16> = held.into_iter().chain(halves.leading).collect();
        String::from_utf16_lossy(&seam) + text
    }

    /// Gives up waiting for the second half.
    pub fn flush(&mut self) -> &'static str {
        self.0.take().map_or("", |_| REPLACEMENT)
    }
}
