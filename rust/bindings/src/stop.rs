//! `StopMatcher`.

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::decode;

use crate::arguments::{self, Any};
use crate::errors::OrRaise;
use crate::shortcut::{Original, Shortcut};

/// Finds stop strings in text that arrives in pieces, holding back only what could become one.
#[pyclass(module = "tokenwire")]
pub struct StopMatcher(decode::StopMatcher);

#[pymethods]
impl StopMatcher {
    #[new]
    #[pyo3(signature = (stops, *, include_stop=false, limits=None))]
    fn new(stops: &Any<'_>, include_stop: bool, limits: Option<&Any<'_>>) -> PyResult<Self> {
        let (strings, limits) = (arguments::texts("stops", stops)?, arguments::limits(limits)?);
        decode::StopMatcher::new(&strings, include_stop, &limits).map(Self).or_raise(stops.py())
    }

    /// Takes more text and returns what is now safe to send; nothing after a match.
    fn push<'py>(&mut self, text: &Any<'py>) -> PyResult<Any<'py>> {
        let (piece, halves) = arguments::piece("text", text)?;
        Ok(PyString::new(text.py(), &self.0.push(&piece, halves)).into_any())
    }

    /// At the end of the text: what was being held.
    fn flush(&mut self) -> String {
        self.0.flush()
    }

    /// The stop string that ended the text, or `None`.
    #[getter]
    fn matched(&self) -> Option<&str> {
        self.0.matched()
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
        self.0.passes(piece).then(|| text.clone())
    }
}
