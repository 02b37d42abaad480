//! `StopMatcher`.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::generate::PairJoiner;
use tokenwire_core::tokens::stop::{Cursor, StopSet};

use crate::arguments::{self, Any};
use crate::errors::OrRaise;
use crate::shortcut::{Original, Shortcut};

/// Finds stop strings in text that arrives in pieces, holding back only what could become one.
#[pyclass(module = "tokenwire")]
pub struct StopMatcher {
    stops: StopSet,
    cursor: Cursor,
    pair: PairJoiner,
    include_stop: bool,
    /// The stop string that ended the text, or `None`.
    #[pyo3(get)]
    matched: Option<String>,
}

#[pymethods]
impl StopMatcher {
    #[new]
    #[pyo3(signature = (stops, *, include_stop=false, limits=None))]
    fn new(stops: &Any<'_>, include_stop: bool, limits: Option<&Any<'_>>) -> PyResult<Self> {
        let set = StopSet::new(&arguments::texts("stops", stops)?, &arguments::limits(limits)?);
        Ok(Self {
            stops: set.or_raise(stops.py())?,
            cursor: Cursor::default(),
            pair: PairJoiner::default(),
            include_stop,
            matched: None,
        })
    }

    /// Takes more text and returns what is now safe to send; nothing after a match.
    fn push<'py>(&mut self, text: &Any<'py>) -> PyResult<Any<'py>> {
        let (piece, halves) = arguments::piece("text", text)?;
        let piece = self.pair.join(&piece, halves);
        let safe = self.scan(&piece);
        Ok(PyString::new(text.py(), &safe).into_any())
    }

    /// At the end of the text: what was being held.
    fn flush(&mut self) -> String {
        let replacement = self.pair.flush();
        let safe = self.scan(replacement).into_owned();
        let held = self.stops.held(std::mem::take(&mut self.cursor));
        if self.include_stop { safe } else { safe + held }
    }
}

impl StopMatcher {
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

impl Shortcut for StopMatcher {
    const METHOD: &str = "push";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn attempt<'py>(&mut self, text: &Any<'py>) -> Option<Any<'py>> {
        let piece = text.cast_exact::<PyString>().ok()?.to_str().ok()?;
        (self.matched.is_none() && self.pair.is_empty() && self.stops.passes(self.cursor, piece))
            .then(|| text.clone())
    }
}
