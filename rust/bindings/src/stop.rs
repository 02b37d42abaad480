//! `StopMatcher`.

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenwire_core::decode;

use crate::arguments::{self, Any};
use crate::errors::OrRaise;
use crate::fast_path::{FastPath, Original};

/// Finds stop strings in text that arrives in pieces.
///
/// It holds back only an ending that could still become a stop string. The match that ends first
/// wins, and of those that end together, the longest. How the text is cut never changes the result.
///
/// Args:
///     stops: One stop string, or several.
///     include_stop: Whether the stop string stays in the text. Nothing is then held back.
///     limits: The bounds on the number and size of the stops. The default is `Limits()`.
///
/// Raises:
///     ValueError: A stop string is empty.
///     LimitExceededError: The stop strings exceed a limit.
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

    /// Takes more text, and returns the text that is now safe to send.
    ///
    /// Args:
    ///     text: The next piece. After a match it is ignored, and the result is `""`.
    fn push<'py>(&mut self, text: &Any<'py>) -> PyResult<Any<'py>> {
        let (piece, halves) = arguments::piece("text", text)?;
        Ok(PyString::new(text.py(), &self.0.push(&piece, halves)).into_any())
    }

    /// Ends the text, and returns what was being held back.
    fn flush(&mut self) -> String {
        self.0.flush()
    }

    /// The stop string that ended the text, or `None`.
    #[getter]
    fn matched(&self) -> Option<&str> {
        self.0.matched()
    }
}

impl FastPath for StopMatcher {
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
