//! `StopMatcher`.

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::stop::{Cursor, StopSet};

use crate::arguments::{self, Any};
use crate::errors::OrRaise;
use crate::shortcut::{Original, Shortcut};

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

impl Shortcut for StopMatcher {
    const METHOD: &str = "push";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn attempt<'py>(&mut self, text: &Any<'py>) -> Option<Any<'py>> {
        let piece = text.cast_exact::<PyString>().ok()?.to_str().ok()?;
        (self.matched.is_none() && self.stops.passes(self.cursor, piece)).then(|| text.clone())
    }
}
