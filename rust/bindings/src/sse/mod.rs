//! Gives Python the core's reader and writer of server-sent events, as `SSEDecoder` and
//! `encode_sse`.

mod recent;

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit, intern};
use tokenwire_core::Error;
use tokenwire_core::syntax::sse::{Decoder, Event, Keep};

use self::recent::RecentEvents;
use crate::arguments::{self, Any, optional_count, optional_text};
use crate::errors::{OrRaise, items_or_error, raise};
use crate::fast_path::{FastPath, Original};
use crate::from_json::{shared_string, string};
use crate::imports;
use crate::records::{Record, fields, record};

pub static SSE_EVENT: Record<5> = Record::new(&imports::SSE_EVENT);

/// The Python string for the latest event id, which all the events that have that id share.
#[derive(Default)]
pub struct SharedId(Option<(Arc<str>, Py<PyString>)>);

impl SharedId {
    pub fn get(&mut self, py: Python<'_>, id: Option<&Arc<str>>) -> Option<&Py<PyString>> {
        let id = id?;
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, id));
        Some(&self.0.get_or_insert_with(|| (Arc::clone(id), PyString::new(py, id).unbind())).1)
    }
}

/// Turns the bytes of server-sent events (SSE) into `SSEEvent`s, by the WHATWG rules.
///
/// Args:
///     limits: The bounds on the input, of which `event_bytes` applies. The default is `Limits()`.
///     comments: Whether to return blocks that have no data too, such as keep-alive comments.
#[pyclass(module = "tokenwire")]
pub struct SSEDecoder {
    decoder: Decoder,
    comments: bool,
    id: SharedId,
    recent: RecentEvents,
    error: Option<Error>,
}

#[pymethods]
impl SSEDecoder {
    #[new]
    #[pyo3(signature = (*, limits=None, comments=false))]
    fn new(limits: Option<&Any<'_>>, comments: bool) -> PyResult<Self> {
        let keep = if comments { Keep::AllComments } else { Keep::Events };
        Ok(Self {
            decoder: Decoder::new(&arguments::limits(limits)?, keep),
            comments,
            id: SharedId::default(),
            recent: RecentEvents::default(),
            error: None,
        })
    }

    /// Takes the next bytes, and returns the events that they complete.
    ///
    /// Args:
    ///     data: The next bytes, which may be cut anywhere.
    ///
    /// Raises:
    ///     LimitExceededError: An event is larger than `event_bytes`. If whole events came before
    ///         it, they are returned, and the next call raises.
    fn feed<'py>(&mut self, data: &Any<'py>) -> PyResult<Bound<'py, PyList>> {
        self.read(data.py(), &arguments::bytes("data", data)?)
    }

    /// Ends the input, and returns a last event that lacks its blank line, if there is one.
    ///
    /// Raises:
    ///     LimitExceededError: An earlier event was larger than `event_bytes`.
    fn flush<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Any<'py>>> {
        let last =
            if self.error.is_none() && self.decoder.flush() { self.event(py)? } else { None };
        self.recent = RecentEvents::default();
        items_or_error(py, last.into_iter().collect(), self.error.as_ref())
    }

    // The caller can put anything into an event.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.recent.traverse(&visit)
    }

    fn __clear__(&mut self) {
        self.recent = RecentEvents::default();
    }
}

impl SSEDecoder {
    #[inline]
    fn read<'py>(&mut self, py: Python<'py>, mut input: &[u8]) -> PyResult<Bound<'py, PyList>> {
        let events = PyList::empty(py);
        self.recent.rewind();
        while self.error.is_none() && !input.is_empty() {
            if let Some(data) = self.decoder.take_plain_event(&mut input) {
                let (id, retry) = (self.id.get(py, self.decoder.last_id()), self.decoder.retry());
                let head = fields!(py, [intern!(py, "message"), string(py, data)?, id, retry]);
                events.append(self.recent.event(py, head, data.len())?)?;
                continue;
            }
            match self.decoder.advance(&mut input) {
                Ok(true) => self.event(py)?.map_or(Ok(()), |event| events.append(event))?,
                Ok(false) => {}
                Err(error) => self.error = Some(error),
            }
        }
        // A failure is raised only once the events before it have been returned.
        match &self.error {
            Some(error) if events.is_empty() => Err(raise(py, error)),
            _ => Ok(events),
        }
    }

    fn event<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        let block = self.decoder.block();
        if block.data().is_none() && (!self.comments || block.is_empty()) {
            return Ok(None);
        }
        let name = match block.name() {
            b"" => intern!(py, "message").clone(),
            name => shared_string(py, String::from_utf8_lossy(name).as_bytes())?,
        };
        let data = block.data().unwrap_or_default();
        let (id, retry) = (self.id.get(py, self.decoder.last_id()), self.decoder.retry());
        if block.comments().next().is_none() {
            let head = fields!(py, [name, string(py, data)?, id, retry]);
            return self.recent.event(py, head, block.name().len() + data.len()).map(Some);
        }
        let comments: Vec<_> = block.comments().map(String::from_utf8_lossy).collect();
        record!(SSE_EVENT, py, [name, string(py, data)?, id, retry, comments]).map(Some)
    }
}

impl FastPath for SSEDecoder {
    const METHOD: &str = "feed";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn try_attempt<'py>(&mut self, data: &Any<'py>) -> Option<PyResult<Any<'py>>> {
        let bytes = data.cast_exact::<PyBytes>().ok()?.as_bytes();
        Some(self.read(data.py(), bytes).map(Bound::into_any))
    }
}

/// Returns one server-sent event as bytes. No text can start a field or an event of its own.
///
/// Args:
///     data: The event's data, or `None` for an event without any. Each of its lines becomes a
///         `data:` line.
///     event: The event's name.
///     id: The event's id.
///     retry: How many milliseconds the client should wait before it reconnects.
///     comment: A comment, which may have several lines.
///
/// Raises:
///     ValueError: `event` or `id` has a line break, or `retry` is negative.
#[pyfunction]
#[pyo3(signature = (data, *, event=None, id=None, retry=None, comment=None))]
pub fn encode_sse<'py>(
    py: Python<'py>,
    data: Option<&Any<'py>>,
    event: Option<&Any<'py>>,
    id: Option<&Any<'py>>,
    retry: Option<&Any<'py>>,
    comment: Option<&Any<'py>>,
) -> PyResult<Bound<'py, PyBytes>> {
    let data = match data.and_then(|data| data.cast::<PyBytes>().ok()) {
        Some(bytes) => Some(String::from_utf8_lossy(bytes.as_bytes())),
        None => optional_text("data", data)?,
    };
    let (name, id) = (optional_text("event", event)?, optional_text("id", id)?);
    let comment = optional_text("comment", comment)?;
    let event = Event {
        data: data.as_deref(),
        name: name.as_deref(),
        id: id.as_deref(),
        retry: optional_count("retry", retry)?,
        comment: comment.as_deref(),
    };
    let mut out = Vec::with_capacity(event.data.map_or(0, str::len) + 32);
    event.write(&mut out).or_raise(py)?;
    Ok(PyBytes::new(py, &out))
}
