//! `DeltaAggregator`, which converts between Python and the core's aggregator.

mod decoded;
mod deltas;
mod events;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use pyo3::{PyTraverseError, PyVisit, intern};
use tokenwire_core::Limits;
use tokenwire_core::api::ReaderOptions;
use tokenwire_core::model::event::{Api, Deltas, Discard};
use tokenwire_core::pipeline::aggregate::{Aggregator, Expected, OnError, Repeats};

use self::decoded::Decoded;
use self::deltas::DeltaLists;
use self::events::Events;
use crate::arguments::{self, Any};
use crate::errors::{OrRaise, exception};
use crate::fast_path::{FastPath, Original};
use crate::response;

/// Input from this size on takes long enough to let other threads run.
pub const DETACH_BYTES: usize = 1 << 20;

/// Builds the final response from a stream or an unstreamed body.
///
/// Give it the bytes with `feed` as they arrive, and then call `finish`. How the bytes are cut
/// never changes the result. One aggregator reads one response, and takes one call at a time.
///
/// Args:
///     api: The API of the input, or `"auto"` to tell it from the bytes. The result is a
///         `Completion` for completions and SGLang, and otherwise a `ChatCompletion`.
///     limits: The bounds on the input. The default is `Limits()`.
///     errors: With `"raise"`, a bad event raises at once, and so does every later call that takes
///         input. With `"record"`, it is skipped: `error` keeps the first one, and `finish` raises
///         it.
///
/// Raises:
///     ValueError: `api` or `errors` is not one of the known names.
#[pyclass(module = "tokenwire", generic)]
pub struct DeltaAggregator {
    pub core: Aggregator,
    exception: Option<Py<PyAny>>,
    events: Events,
    /// Kept between calls of `deltas` for its memory.
    deltas: Deltas,
    repeats: Repeats,
    delta_lists: DeltaLists,
}

#[pymethods]
impl DeltaAggregator {
    #[new]
    #[pyo3(signature = (*, api="auto", limits=None, errors="raise"))]
    fn new(py: Python<'_>, api: &str, limits: Option<&Any<'_>>, errors: &str) -> PyResult<Self> {
        let on_error = match errors {
            "raise" => OnError::Raise,
            "record" => OnError::Record,
            _ => {
                let message = format!("errors must be \"raise\" or \"record\", not {errors:?}");
                return Err(PyValueError::new_err(message));
            }
        };
        let mut core = Aggregator::new(arguments::limits(limits)?, on_error);
        if api != "auto" {
            core = core.reading(Expected::named(api).or_raise(py)?, ReaderOptions::default());
        }
        Ok(Self::of(core))
    }

    /// Takes the next bytes of the response. This is the fastest way in.
    ///
    /// Args:
    ///     data: The next bytes, which may be cut anywhere.
    ///
    /// Raises:
    ///     UpstreamError: The server reported an error.
    ///     MalformedStreamError: The input is not an answer in the expected API.
    ///     LimitExceededError: The input exceeds a limit.
    fn feed(&mut self, data: &Any<'_>) -> PyResult<()> {
        let bytes = arguments::bytes("data", data)?;
        if bytes.len() < DETACH_BYTES {
            self.core.feed(&bytes);
        } else {
            data.py().detach(|| self.core.feed(&bytes));
        }
        self.check(data.py())
    }

    /// Takes bytes like `feed`, or a decoded chunk like `push`, and returns what was added.
    ///
    /// Call `flush` at the end of the input, to get the last deltas.
    ///
    /// Args:
    ///     data: The next bytes, which may be cut anywhere, or the next chunk, such as the dict of
    ///         a WebSocket's message.
    ///
    /// Returns:
    ///     A `ChoiceDelta` for each choice of each chunk that said something.
    ///
    /// Raises:
    ///     TypeError: `data` is neither bytes nor a chunk.
    ///     StreamError: As for `feed`. If deltas came before the failure, they are returned, and
    ///         the next call raises.
    fn deltas<'py>(&mut self, data: &Any<'py>) -> PyResult<Bound<'py, PyList>> {
        if arguments::is_bytes(data) {
            self.core.feed_to(&arguments::bytes("data", data)?, &mut self.deltas);
        } else {
            let wanted = "bytes, a dict, an Annotated or an SDK chunk";
            Decoded::read("data", wanted, data)?.push_to(&mut self.core, &mut self.deltas);
        }
        self.new_deltas(data.py())
    }

    /// Ends the input, and returns the deltas that only its end could settle.
    ///
    /// These are the deltas of a last event that lacks its blank line, and the finish of a Gemini
    /// stream.
    ///
    /// Raises:
    ///     StreamError: The stream failed or was cut, and no deltas are left to return.
    fn flush<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let is_complete = self.core.finish_to(&mut self.deltas).is_ok();
        self.leave_out_repeats();
        self.repeats.end(is_complete, &mut self.deltas);
        self.take_deltas(py)
    }

    /// Takes one chunk that has already been decoded.
    ///
    /// Args:
    ///     chunk: A dict, an `Annotated`, or an object of the `openai` or `anthropic` package.
    ///         `None` is ignored.
    ///
    /// Raises:
    ///     TypeError: The chunk is none of those. Bytes go to `feed`.
    ///     UpstreamError: The server reported an error.
    ///     MalformedStreamError: The input is not an answer in the expected API.
    ///     LimitExceededError: The input exceeds a limit.
    fn push(this: &Bound<'_, Self>, chunk: &Any<'_>) -> PyResult<()> {
        let wanted = "a dict, an Annotated or an SDK chunk (bytes go to feed)";
        let decoded = Decoded::read("chunk", wanted, chunk)?;
        let mut this = this.try_borrow_mut()?;
        decoded.push_to(&mut this.core, &mut Discard);
        this.check(chunk.py())
    }

    /// Returns the response so far. Later input does not change what was returned.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        response::response(py, self.core.response(), self.core.limits())
    }

    /// Ends the input and returns the response.
    ///
    /// Each error has the response so far as its `partial`.
    ///
    /// Raises:
    ///     TruncatedStreamError: The bytes ended before the response did, or there were none.
    ///     UpstreamError: The server reported an error.
    ///     MalformedStreamError: The input is not an answer in the expected API.
    ///     LimitExceededError: The input exceeds a limit.
    fn finish<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        if self.core.finish().is_ok() { self.snapshot(py) } else { Err(self.failure(py)) }
    }

    /// The name of the input's API, or `None` until it is known.
    #[getter]
    fn api(&self) -> Option<&'static str> {
        self.core.api().map(Api::name)
    }

    /// The latest token counts that the server sent, or `None` if it has sent none.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        crate::usage::usage(py, &self.core.response().usage)
    }

    /// Whether the end of the stream has been seen.
    #[getter]
    fn done(&self) -> bool {
        self.core.is_done()
    }

    /// The first failure of the stream, or `None`. Reading it does not raise it.
    #[getter]
    fn error<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        if let (Some(error), None) = (self.core.error(), &self.exception) {
            let raised = exception(py, error)?;
            raised.setattr(intern!(py, "partial"), self.snapshot(py)?)?;
            self.exception = Some(raised.unbind());
        }
        Ok(self.exception.as_ref().map(|raised| raised.bind(py).clone()))
    }

    /// The named events that were not chunks, such as Dynamo's annotations.
    ///
    /// A list that you hold never grows. Copy it before you edit it.
    #[getter]
    fn events<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.events.list(py, self.core.events())
    }

    // A raised exception's traceback usually leads back to this object.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.exception)?;
        self.delta_lists.traverse(&visit)?;
        self.events.traverse(&visit)
    }

    fn __clear__(&mut self) {
        self.exception = None;
        self.events = Events::default();
        self.delta_lists = DeltaLists::default();
    }
}

/// The response of a whole body. It saves `aggregate` the making of an object and two more calls.
#[pyfunction]
#[pyo3(signature = (body, /))]
pub fn aggregate_bytes<'py>(body: &Any<'py>) -> PyResult<Any<'py>> {
    let mut aggregator = DeltaAggregator::of(Aggregator::new(Limits::DEFAULT, OnError::Raise));
    aggregator.feed(body)?;
    aggregator.finish(body.py())
}

impl DeltaAggregator {
    #[inline]
    fn of(core: Aggregator) -> Self {
        Self {
            core,
            exception: None,
            events: Events::default(),
            deltas: Deltas::default(),
            repeats: Repeats::default(),
            delta_lists: DeltaLists::default(),
        }
    }

    #[inline]
    fn new_deltas<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        self.leave_out_repeats();
        self.take_deltas(py)
    }

    #[inline]
    fn leave_out_repeats(&mut self) {
        if self.core.api() == Some(Api::Chat) {
            self.repeats.filter(&mut self.deltas);
            if self.core.has_seen_end() {
                self.repeats.end(self.core.error().is_none(), &mut self.deltas);
            }
        }
    }

    /// The deltas that have been gathered. A failure is raised only once they have been returned.
    #[inline]
    fn take_deltas<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let list = match self.deltas.as_slice() {
            [] => self.check(py).map(|()| PyList::empty(py)),
            deltas => self.delta_lists.list(py, deltas),
        };
        self.deltas.clear();
        list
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
}

impl FastPath for DeltaAggregator {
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

/// Names the fast path into `deltas`.
pub struct ForDeltas;

impl FastPath<ForDeltas> for DeltaAggregator {
    const METHOD: &str = "deltas";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn try_attempt<'py>(&mut self, data: &Any<'py>) -> Option<PyResult<Any<'py>>> {
        self.core.feed_to(data.cast_exact::<PyBytes>().ok()?.as_bytes(), &mut self.deltas);
        // Once failed, the core ignores the bytes that `deltas` gives it again.
        (!self.core.has_failed()).then(|| self.new_deltas(data.py()).map(Bound::into_any))
    }
}
