//! `StopMatcher`.

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::stop::{Cursor, StopSet};

use crate::arguments::{self, Any};
use crate::errors::OrRaise;

/// Finds stop strings in text that arrives in pieces, holding back only what could become one.
#[pyclass(module = "tokenwire")]
pub struct StopMatcher {
    stops: StopSet,
    cursor: Cursor,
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
            include_stop,
            matched: None,
        })
    }

    /// Takes more text and returns what is now safe to send; nothing after a match.
    fn push<'py>(&mut self, text: &Any<'py>) -> PyResult<Any<'py>> {
        let (py, piece) = (text.py(), arguments::text("text", text)?);
        if self.matched.is_some() {
            return Ok(PyString::new(py, "").into_any());
        }
        if let Cow::Borrowed(piece) = piece
            && self.stops.passes(self.cursor, piece)
        {
            return Ok(text.clone());
        }
        let scan = match self.include_stop {
            true => self.stops.scan_including(&mut self.cursor, &piece, true),
            false => self.stops.scan(&mut self.cursor, &piece, true),
        };
        self.matched = scan.matched.map(str::to_owned);
        Ok(match scan.released {
            "" => PyString::new(py, scan.passed),
            released => PyString::new(py, &[released, scan.passed].concat()),
        }
        .into_any())
    }

    /// At the end of the text: what was being held.
    fn flush(&mut self) -> &str {
        let held = self.stops.held(std::mem::take(&mut self.cursor));
        if self.include_stop { "" } else { held }
    }
}
