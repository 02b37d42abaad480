//! `DeltaAggregator`.

mod events;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use pyo3::{PyTraverseError, PyVisit, intern};
use tokenwire_core::aggregate::{Aggregator, OnError, SideEvent};

use self::events::Events;
use crate::arguments::{self, Any};
use crate::errors::{exception, wrong_type};
use crate::imports::Import;
use crate::response;
use crate::shortcut::{Original, Shortcut};
use crate::to_json::{Dialect, encode};

static ANNOTATED: Import = Import::new("tokenwire.protocol", "Annotated");

/// Input from this size on takes long enough to let other threads run.
const DETACH_BYTES: usize = 1 << 20;

/// Builds the final response from a chat or completions stream.
#[pyclass(module = "tokenwire")]
pub struct DeltaAggregator {
    core: Aggregator,
    exception: Option<Py<PyAny>>,
    events: Events,
}

#[pymethods]
impl DeltaAggregator {
    #[new]
    #[pyo3(signature = (*, limits=None, errors="raise"))]
    fn new(limits: Option<&Any<'_>>, errors: &str) -> PyResult<Self> {
        let on_error = match errors {
            "raise" => OnError::Raise,
            "record" => OnError::Record,
            _ => {
                let message = format!("errors must be \"raise\" or \"record\", not {errors:?}");
                return Err(PyValueError::new_err(message));
            }
        };
        let core = Aggregator::new(arguments::limits(limits)?, on_error);
        Ok(Self { core, exception: None, events: Events::default() })
    }

    /// Takes the stream's next bytes, cut anywhere.
    fn feed(&mut self, data: &Any<'_>) -> PyResult<()> {
        let bytes = arguments::bytes("data", data)?;
        if bytes.len() < DETACH_BYTES {
            self.core.feed(&bytes);
        } else {
            data.py().detach(|| self.core.feed(&bytes));
        }
        self.check(data.py())
    }

    /// Like `feed`, and returns what is new.
    fn deltas<'py>(&mut self, data: &Any<'py>) -> PyResult<Vec<Any<'py>>> {
        let bytes = arguments::bytes("data", data)?;
        self.news(data.py(), |core| core.feed(&bytes))
    }

    /// Ends the input, and returns the deltas of a last event that lacks its blank line.
    fn flush<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Any<'py>>> {
        self.news(py, |core| _ = core.finish())
    }

    /// Takes a decoded chunk: a dict, an `Annotated` or an object of the `openai` package.
    fn push(&mut self, chunk: &Any<'_>) -> PyResult<()> {
        if chunk.is_none() {
            // This is what the `openai` package makes of a `data: null` frame.
            self.core.push(b"null");
        } else if !chunk.is_instance_of::<PyDict>() && ANNOTATED.is_class_of(chunk)? {
            self.push_annotated(chunk)?;
        } else {
            self.core.push(&chunk_json(chunk)?);
        }
        self.check(chunk.py())
    }

    /// The response so far.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        response::response(py, self.core.response(), self.core.limits())
    }

    /// Ends the input and returns the response, or raises why there is none.
    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        if self.core.finish().is_ok() { self.snapshot(py) } else { Err(self.failure(py)) }
    }

    /// The latest usage, or `None`.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        crate::usage::usage(py, &self.core.response().usage)
    }

    /// Whether the end of the stream has been seen.
    #[getter]
    fn done(&self) -> bool {
        self.core.is_done()
    }

    /// The first error, or `None`.
    #[getter]
    fn error<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        if let (Some(error), None) = (self.core.error(), &self.exception) {
            let raised = exception(py, error)?;
            raised.setattr(intern!(py, "partial"), self.snapshot(py)?)?;
            self.exception = Some(raised.unbind());
        }
        Ok(self.exception.as_ref().map(|raised| raised.bind(py).clone()))
    }

    /// Named events that were not chunks, such as Dynamo's annotations.
    #[getter]
    fn events<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.events.list(py, self.core.events())
    }

    // A raised exception's traceback usually leads back to this object.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.exception)?;
        self.events.traverse(&visit)
    }

    fn __clear__(&mut self) {
        self.exception = None;
        self.events = Events::default();
    }
}

impl DeltaAggregator {
    fn news<'py>(
        &mut self,
        py: Python<'py>,
        take: impl FnOnce(&mut Aggregator),
    ) -> PyResult<Vec<Any<'py>>> {
        let news = self.core.watching(take);
        if news.is_empty() {
            self.check(py)?;
        }
        news.iter().map(|delta| response::delta(py, delta)).collect()
    }

    #[inline]
    fn check(&mut self, py: Python<'_>) -> PyResult<()> {
        if self.core.has_failed() { Err(self.failure(py)) } else { Ok(()) }
    }

    #[cold]
    fn failure(&mut self, py: Python<'_>) -> PyErr {
        // A recorded error may have been looked at before the rest of the stream came.
        let stale = self.exception.is_some() && !self.core.has_failed();
        let raised = self.error(py).and_then(|raised| {
            let raised = raised.into_pyobject(py)?;
            if stale {
                raised.setattr(intern!(py, "partial"), self.snapshot(py)?)?;
            }
            raised.call_method1("with_traceback", (py.None(),))
        });
        raised.map_or_else(|failure| failure, PyErr::from_value)
    }

    fn push_annotated(&mut self, item: &Any<'_>) -> PyResult<()> {
        let part = |name| item.getattr(name).map(|part| Some(part).filter(|part| !part.is_none()));
        let (data, error) = (part("data")?, part("error")?);
        let name = part("event")?;
        let name =
            arguments::optional_text("event", name.as_ref())?.filter(|name| name != "message");
        let Some(name) = name.or(error.as_ref().map(|_| "error".into())) else {
            self.core.push(&data.as_ref().map(chunk_json).transpose()?.unwrap_or_default());
            return Ok(());
        };
        let comments = part("comment")?.map(|comments| arguments::texts("comment", &comments));
        let comments = comments.transpose()?.unwrap_or_default();
        let id = arguments::optional_text("id", part("id")?.as_ref())?.map(Into::into);
        let data = error.or(data).map(|data| encode(&data, Dialect::Lossless)).transpose()?;
        let data = String::from_utf8_lossy(&data.unwrap_or_default()).into_owned();
        self.core.push_event(SideEvent { name: name.into_owned(), data, id, comments });
        Ok(())
    }
}

impl Shortcut for DeltaAggregator {
    const METHOD: &str = "feed";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn attempt<'py>(&mut self, data: &Any<'py>) -> Option<Any<'py>> {
        let bytes = data.cast_exact::<PyBytes>().ok()?.as_bytes();
        (bytes.len() < DETACH_BYTES).then(|| self.core.feed(bytes))?;
        // Once failed, the core ignores the bytes that `feed` gives it again before raising.
        (!self.core.has_failed()).then(|| data.py().None().into_bound(data.py()))
    }
}

fn chunk_json(chunk: &Any<'_>) -> PyResult<Vec<u8>> {
    match encode(chunk, Dialect::Lossless) {
        Ok(text) if text.starts_with(b"{") => Ok(text),
        Err(error) if chunk.is_instance_of::<PyDict>() => Err(error),
        // The object's own conversion failed or was interrupted, which says nothing of its type.
        Err(error) if !error.is_instance_of::<PyTypeError>(chunk.py()) => Err(error),
        _ => Err(wrong_type(
            "chunk",
            "a dict, an Annotated or an SDK chunk (bytes go to feed)",
            chunk,
        )),
    }
}
