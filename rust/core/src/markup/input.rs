//! The text that a parser has not read yet. This is why the way in which it is cut never matters.
//!
//! A parser looks ahead before it consumes anything. If the text ends before the parser can tell
//! what it sees, the parser says [`Wait`], and the unread text is shown to it again with the next
//! piece. So every decision is one that the parser would also have made with the whole text.

use super::options::Parsers;
use super::pattern::{self, Holes, MAX_SPACE, Miss, is_space};
use crate::model::event::StopReason;
use crate::tokens::classes::ByteSet;

/// Whether more text may come, and if not, why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// More may come.
    NotYet,
    /// The model has ended its turn or its message, which it may do in the middle of a call.
    Natural,
    /// A stop string has matched that is one of the closers of a call.
    AtCloser,
    /// The answer was cut short.
    Cut,
}

impl End {
    /// How a choice's text has ended. A stop string reads as natural, but the model had more to say.
    pub fn of(is_natural: bool, stop: Option<&StopReason>, parsers: Option<&Parsers>) -> Self {
        match (stop, parsers) {
            _ if !is_natural => Self::Cut,
            (Some(StopReason::Text(stop)), Some(parsers)) => parsers.end_at_stop(stop),
            _ => Self::Natural,
        }
    }

    /// Whether the model has chosen to end the text here.
    pub(super) fn is_natural(self) -> bool {
        self == Self::Natural
    }
}

/// More text is needed to decide.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait;

pub(super) type Decided<T> = Result<T, Wait>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Input<'a> {
    pub text: &'a str,
    pub end: End,
}

/// A marker at the start of an input.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found<'a> {
    pub holes: Holes<'a>,
    /// The input after the marker.
    pub rest: Input<'a>,
}

impl<'a> Input<'a> {
    pub fn is_empty(self) -> bool {
        self.text.is_empty()
    }

    /// The first byte. A parser is only ever given input that has one.
    #[inline]
    pub fn first(self) -> u8 {
        self.text.as_bytes()[0]
    }

    /// The first byte, or `None` if the text has ended for good.
    #[inline]
    pub fn peek(self) -> Decided<Option<u8>> {
        match self.text.bytes().next() {
            None if self.end == End::NotYet => Err(Wait),
            byte => Ok(byte),
        }
    }

    /// The input without its first `length` bytes.
    #[inline]
    pub fn after(self, length: usize) -> Self {
        Self { text: &self.text[length..], ..self }
    }

    /// The input without the white space that it starts with, up to a bounded amount of it.
    pub fn after_space(self) -> Self {
        self.after(self.text.bytes().take(MAX_SPACE).take_while(|&byte| is_space(byte)).count())
    }

    /// The text that lies between the start of this input and that of `rest`.
    #[inline]
    pub fn before(self, rest: Self) -> &'a str {
        &self.text[..self.text.len() - rest.text.len()]
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.text) = self.text.split_at(length);
        taken
    }

    pub fn take_character(&mut self) -> &'a str {
        self.take(self.text.chars().next().map_or(0, char::len_utf8))
    }

    /// Takes the text before the first of these bytes, which must be ASCII or start a character.
    #[inline]
    pub fn take_until(&mut self, stops: &ByteSet) -> &'a str {
        let length = self.text.bytes().position(|byte| stops.contains(byte));
        self.take(length.unwrap_or(self.text.len()))
    }

    /// Whether the input starts with exactly this text.
    #[inline]
    pub fn starts_with(self, literal: &str) -> Decided<bool> {
        if self.text.len() < literal.len()
            && self.end == End::NotYet
            && literal.starts_with(self.text)
        {
            return Err(Wait);
        }
        Ok(self.text.starts_with(literal))
    }

    /// The first of `patterns` that the input starts with.
    pub fn find(self, patterns: &[&str]) -> Decided<Option<Found<'a>>> {
        for pattern in patterns {
            match pattern::match_start(pattern, self.text) {
                Ok((length, holes)) => return Ok(Some(Found { holes, rest: self.after(length) })),
                Err(Miss::Unfinished(_)) if self.end == End::NotYet => return Err(Wait),
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// Whether the input starts with one of `patterns`.
    pub fn has(self, patterns: &[&str]) -> Decided<bool> {
        Ok(self.find(patterns)?.is_some())
    }

    /// Consumes the first of `patterns` that the input starts with.
    pub fn eat(&mut self, patterns: &[&str]) -> Decided<Option<Holes<'a>>> {
        Ok(self.find(patterns)?.map(|found| {
            *self = found.rest;
            found.holes
        }))
    }

    /// If the text has ended for good within one of `patterns`, the hole in which it did, or `""`.
    pub fn cut_within(self, patterns: &[&str]) -> Option<&'a str> {
        let patterns = patterns.iter().filter(|_| self.end != End::NotYet);
        patterns.into_iter().find_map(|pattern| match pattern::match_start(pattern, self.text) {
            Err(Miss::Unfinished(hole)) => Some(hole),
            _ => None,
        })
    }

    /// Whether the input starts with one of `patterns`, or has ended for good within one.
    pub fn has_or_is_cut_within(self, patterns: &[&str]) -> Decided<bool> {
        Ok(self.has(patterns)? || self.cut_within(patterns).is_some())
    }
}

/// The text that a parser has been shown and has not consumed.
#[derive(Clone, Debug, Default)]
pub(super) struct Unread(String);

impl Unread {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Calls `step` on the unread text and `piece`, until it has consumed them or must wait.
    #[inline]
    pub fn feed(
        &mut self,
        piece: &str,
        end: End,
        mut step: impl FnMut(&mut Input<'_>) -> Decided<()>,
    ) {
        let mut unconsumed = |text| {
            let mut input = Input { text, end };
            while !input.is_empty() && step(&mut input).is_ok() {}
            input.text.len()
        };
        if self.0.is_empty() {
            let left = unconsumed(piece);
            return self.0.push_str(&piece[piece.len() - left..]);
        }
        self.0.push_str(piece);
        let consumed = self.0.len() - unconsumed(&self.0);
        if consumed > 0 {
            self.0.drain(..consumed);
            self.0.shrink_to(256);
        }
    }
}
