//! `Relay`, which converts between Python and the core's relay.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTraverseError, PyVisit, intern};
use tokenwire_core::Error;
use tokenwire_core::model::event::{Api, Failure};
use tokenwire_core::model::response::usage::Counts;
use tokenwire_core::pipeline::aggregate::Expected;
use tokenwire_core::pipeline::relay::{self, Options};

use crate::aggregator::DETACH_BYTES;
use crate::arguments::{self, Any, optional_text};
use crate::errors::{OrRaise, exception, wrong_type};
use crate::fast_path::{FastPath, Original};
use crate::generator::{parsers, stop_conditions};
use crate::response;
use crate::to_json::with_buffer;
use crate::to_json::{Strictness, encode};

/// Reads an upstream server's response and writes it for a client, in the same API or another.
///
/// Give it the upstream's bytes with `feed`, end with `close`, and send the client what both
/// return. With no options, the client gets the upstream's events byte for byte. While streaming, a
/// failure of the upstream is never raised: the client gets its API's error event, and `error`
/// keeps the failure.
///
/// Args:
///     to: The client's API. `None` keeps the upstream's.
///     api: The upstream's API. `"auto"` tells it from the bytes, and a name refuses any other.
///     stream: Whether the client gets a stream. With `False`, `feed` returns `b""` and `close`
///         returns the unstreamed body. The input may be a stream or a body either way.
///     model: The model name that the client sees, in place of the upstream's.
///     id: The response id that the client sees, in place of the upstream's.
///     include_usage: `False` keeps chat's usage from a streaming client, and `True` ends the
///         stream with a usage chunk if the upstream gave any usage. `None` follows the upstream.
///     stop: The stop strings to apply to the upstream's text.
///     parsing: The parsers that split the upstream's text into reasoning, content and calls.
///     limits: The bounds on the upstream's bytes. The default is `Limits()`.
///
/// Raises:
///     ValueError: An API or a parser is unknown, or `stop` has a condition that needs tokens, such
///         as `max_tokens`.
///     LimitExceededError: The stop strings exceed a limit.
#[pyclass(module = "tokenwire")]
pub struct Relay {
    core: relay::Relay,
    exception: Option<Py<PyAny>>,
    is_closed: bool,
}

#[pymethods]
impl Relay {
    #[new]
    #[pyo3(signature = (
        to=None, *, api="auto", stream=true, model=None, id=None, include_usage=None, stop=None,
        parsing=None, limits=None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new<'py>(
        py: Python<'py>,
        to: Option<&str>,
        api: &str,
        stream: bool,
        model: Option<&Any<'py>>,
        id: Option<&Any<'py>>,
        include_usage: Option<bool>,
        stop: Option<&Any<'py>>,
        parsing: Option<&Any<'py>>,
        limits: Option<&Any<'py>>,
    ) -> PyResult<Self> {
        let limits = arguments::limits(limits)?;
        let options = Options {
            to: to.map(|name| Api::writable("to", name)).transpose().or_raise(py)?,
            api: Expected::named(api).or_raise(py)?,
            wants_body: !stream,
            model: optional_text("model", model)?.map(Into::into),
            id: optional_text("id", id)?.map(Into::into),
            include_usage,
            limits,
        };
        let core = relay::Relay::new(options, stop_conditions(stop)?, parsers(parsing, &limits)?);
        Ok(Self { core: core.or_raise(py)?, exception: None, is_closed: false })
    }

    /// Takes the upstream's next bytes, and returns what to send to the client.
    ///
    /// Args:
    ///     data: The next bytes, which may be cut anywhere.
    ///
    /// Returns:
    ///     Whole events, or `b""` if none is complete yet.
    fn feed<'py>(&mut self, data: &Any<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (py, bytes) = (data.py(), arguments::bytes("data", data)?);
        Ok(frames(py, |out| match bytes.len() < DETACH_BYTES {
            true => self.core.feed(&bytes, out),
            false => py.detach(|| self.core.feed(&bytes, out)),
        }))
    }

    /// Reports that the connection to the upstream broke.
    ///
    /// After a complete answer it changes nothing.
    ///
    /// Args:
    ///     message: What the client is told.
    ///     type: The error's `type`.
    ///     code: The error's `code`.
    ///
    /// Returns:
    ///     The error event to send to the client.
    #[pyo3(
        signature = (message, *, r#type=None, code=None),
        text_signature = "($self, message, *, type='server_error', code=None)"
    )]
    fn fail<'py>(
        &mut self,
        message: &Any<'py>,
        r#type: Option<&Any<'py>>,
        code: Option<&Any<'py>>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let (text, kind) = (arguments::text("message", message)?, optional_text("type", r#type)?);
        let json = code.map(|code| encode(code, Strictness::Strict)).transpose()?;
        if let (Some(code), Some([b'[' | b'{' | b't' | b'f', ..])) = (code, json.as_deref()) {
            return Err(wrong_type("code", "a str or an int", code));
        }
        let usual = Failure::new(&text);
        let (kind, code) =
            (kind.as_deref().unwrap_or(usual.kind), json.as_deref().unwrap_or(usual.code));
        Ok(frames(message.py(), |out| self.core.fail(&Failure { kind, code, ..usual }, out)))
    }

    /// Says that the upstream's bytes have ended, and returns the client's last ones.
    ///
    /// Returns:
    ///     The last events, or with `stream=False` the whole body. Later calls return `b""`.
    ///
    /// Raises:
    ///     StreamError: With `stream=False`, the upstream's response failed or was cut.
    fn close<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        let events = frames(py, |out| self.core.close(out)).into_any();
        if !self.core.wants_body() {
            return Ok(events);
        }
        if self.core.upstream().error().is_some() {
            return self.response(py);
        }
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(events);
        }
        Ok(PyBytes::new(py, &self.core.body()).into_any())
    }

    /// Returns the response that the client was told, as `aggregate` would read it.
    ///
    /// Raises:
    ///     StreamError: The response failed or is not complete. The error's `partial` is what the
    ///         client has been told so far.
    fn response<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        let Some(shortfall) = self.core.shortfall() else { return self.partial(py) };
        let raised = match self.error(py)? {
            Some(known) => known.call_method1("with_traceback", (py.None(),))?,
            None => self.exception(py, &shortfall)?,
        };
        Err(PyErr::from_value(raised))
    }

    /// The upstream's latest token counts, even if the client does not see them, or `None`.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        crate::usage::usage(py, &self.core.upstream().response().usage)
    }

    /// Whether the end of the upstream's response has been seen.
    #[getter]
    fn done(&self) -> bool {
        self.core.upstream().is_done()
    }

    /// The first failure of the upstream, or `None`. Reading it does not raise it.
    #[getter]
    fn error<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        if let (Some(error), None) = (self.core.upstream().error(), &self.exception) {
            self.exception = Some(self.exception(py, error)?.unbind());
        }
        Ok(self.exception.as_ref().map(|raised| raised.bind(py).clone()))
    }

    /// The usage, with main counts that include what a chat server counted apart or under other names.
    #[getter]
    fn _bill<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        let usage = &self.core.upstream().response().usage;
        crate::usage::usage(py, Counts::corrected_chat(usage).as_ref().unwrap_or(usage))
    }

    #[getter]
    fn _has_ended(&self) -> bool {
        self.core.upstream().has_seen_end() || self.core.upstream().error().is_some()
    }

    #[getter]
    fn _has_stopped(&self) -> bool {
        self.core.has_stopped()
    }

    fn _keep_alive<'py>(&mut self, py: Python<'py>) -> Bound<'py, PyBytes> {
        frames(py, |out| self.core.keep_alive(out))
    }

    fn _hide_model(&mut self, name: &str) {
        self.core.hide_model(name);
    }

    fn _set_request(&mut self, request: &crate::conversation::Conversation) {
        self.core.set_client(request.client(true));
    }

    // A raised exception's traceback usually leads back to this object.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.exception)
    }

    fn __clear__(&mut self) {
        self.exception = None;
    }
}

impl Relay {
    fn partial<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        response::response(py, &self.core.response(), self.core.upstream().limits())
    }

    fn exception<'py>(&self, py: Python<'py>, error: &Error) -> PyResult<Any<'py>> {
        let raised = exception(py, error)?;
        raised.setattr(intern!(py, "partial"), self.partial(py)?)?;
        Ok(raised)
    }
}

#[inline]
fn frames(py: Python<'_>, write: impl FnOnce(&mut Vec<u8>)) -> Bound<'_, PyBytes> {
    with_buffer(|out| {
        write(out);
        PyBytes::new(py, out)
    })
}

impl FastPath for Relay {
    const METHOD: &str = "feed";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn attempt<'py>(&mut self, data: &Any<'py>) -> Option<Any<'py>> {
        let bytes = data.cast_exact::<PyBytes>().ok()?.as_bytes();
        (bytes.len() < DETACH_BYTES)
            .then(|| frames(data.py(), |out| self.core.feed(bytes, out)).into_any())
    }
}
