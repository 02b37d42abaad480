//! Stop strings alone, for a caller that has text and wants text.

use std::borrow::Cow;

use super::surrogates::{Halves, PairJoiner};
use crate::tokens::stop::{Cursor, StopSet};
use crate::{Error, Limits};

/// Finds stop strings in text that arrives in pieces, holding back only what could become one.
#[derive(Debug)]
pub struct StopMatcher {
    stops: StopSet,
    cursor: Cursor,
    pair: PairJoiner,
    include_stop: bool,
    matched: Option<String>,
}

impl StopMatcher {
    /// Compiles the stops. With `include_stop`, the one that matches stays in the text.
    pub fn new(stops: &[String], include_stop: bool, limits: &Limits) -> Result<Self, Error> {
        let (stops, cursor, pair) =
            (StopSet::new(stops, limits)?, Cursor::default(), PairJoiner::default());
        Ok(Self { stops, cursor, pair, include_stop, matched: None })
    }

    /// The stop string that ended the text.
    pub fn matched(&self) -> Option<&str> {
        self.matched.as_deref()
    }

    /// Whether [`push`](Self::push) would return `piece` as it is and change nothing.
    #[inline(always)]
    pub fn passes(&self, piece: &str) -> bool {
        self.matched.is_none() && self.pair.is_empty() && self.stops.passes(self.cursor, piece)
    }

    /// Returns the text that `piece` makes safe to send. After a match there is none.
    #[inline]
    pub fn push<'a>(&mut self, piece: &'a str, halves: Halves) -> Cow<'a, str> {
        match self.pair.join(piece, halves) {
            Cow::Borrowed(piece) => self.scan(piece),
            Cow::Owned(piece) => Cow::Owned(self.scan(&piece).into_owned()),
        }
    }

    /// Returns the text that is held, because no more will come.
    pub fn flush(&mut self) -> String {
        let replacement = self.pair.flush();
        let safe = self.scan(replacement).into_owned();
        let held = self.stops.held(std::mem::take(&mut self.cursor));
        if self.include_stop { safe } else { safe + held }
    }

    #[inline]
    fn scan<'a>(&mut self, piece: &'a str) -> Cow<'a, str> {
        if self.matched.is_some() {
            return Cow::Borrowed("");
        }
        let scan = match self.include_stop {
            true => self.stops.scan_including(&mut self.cursor, piece, true),
            false => self.stops.scan(&mut self.cursor, piece, true),
        };
        self.matched = scan.matched.map(str::to_owned);
        match scan.released {
            "" => Cow::Borrowed(scan.passed),
            released => Cow::Owned([released, scan.passed].concat()),
        }
    }
}
