//! A client's request as Python holds it: parsed once, and written or converted on demand.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};
use tokenwire_core::api::Request;
use tokenwire_core::api::request::{Server, Target};
use tokenwire_core::model::conversation::{Client, RequestError, ToolChoice};
use tokenwire_core::model::event::Api;
use tokenwire_core::syntax::json;
use tokenwire_core::{Limit, Limits};

use crate::arguments::{self, Any};
use crate::errors::OrRaise;
use crate::from_json::trusted_value;
use crate::imports;
use crate::to_json::{RawJson, Strictness, encode, with_buffer};

/// Releasing the GIL costs more than it gives back for a smaller body.
const DETACHED_BYTES: usize = 256 << 10;

pub fn refusal(py: Python<'_>, error: &RequestError) -> PyErr {
    let made = || {
        let options = PyDict::new(py);
        options.set_item("code", error.code)?;
        imports::INVALID_REQUEST_ERROR
            .get(py)?
            .call((&*error.message, error.param.as_deref()), Some(&options))
    };
    made().map_or_else(|failure| failure, PyErr::from_value)
}

/// An API, a server's name, and what was dropped when the request was written for them.
type Dropped = (Api, Option<&'static str>, Vec<String>);

/// The parsed body behind a `Request`.
#[pyclass(frozen, module = "tokenwire._native")]
pub struct Conversation {
    pub request: Request,
    /// Callers ask for the body and then for its losses, which one pass finds both of.
    latest: Mutex<Option<Dropped>>,
    has_adapted_tools: AtomicBool,
}

impl Conversation {
    /// What the writer of the answer must know.
    pub fn client(&self, is_relayed: bool) -> Arc<Client> {
        let mut client = self.request.client();
        client.has_adapted_tools = is_relayed && self.has_adapted_tools.load(Ordering::Relaxed);
        Arc::new(client)
    }

    fn target<'a>(
        py: Python<'_>,
        api: &str,
        model: Option<&'a str>,
        server: Option<&str>,
    ) -> PyResult<Target<'a>> {
        let server = server.map(Server::named).transpose().or_raise(py)?;
        Ok(Target { api: Api::writable("api", api).or_raise(py)?, server, model })
    }
}

#[pymethods]
impl Conversation {
    /// `body` is JSON as bytes, or a dict.
    #[new]
    #[pyo3(signature = (body, api, limits=None, /))]
    fn new(body: &Any<'_>, api: &str, limits: Option<&Any<'_>>) -> PyResult<Self> {
        let wanted =
            [Limit::JsonDepth, Limit::RequestTools, Limit::RequestMessages, Limit::RequestBlocks];
        let (py, given) = (body.py(), limits.map(|it| arguments::some_limits(Some(it), &wanted)));
        let (api, limits) =
            (Api::writable("api", api).or_raise(py)?, given.transpose()?.unwrap_or(Limits::NONE));
        let body = PyBackedBytes::from(match body.cast::<PyBytes>() {
            Ok(bytes) => bytes.clone(),
            _ if body.is_instance_of::<PyDict>() => {
                PyBytes::new(py, &encode(body, Strictness::Lossless)?)
            }
            _ => PyBytes::new(py, &arguments::bytes("body", body)?),
        });
        let is_small = body.len() < DETACHED_BYTES;
        let parse = || Request::parse(api, body, &limits);
        let request = if is_small { parse() } else { py.detach(parse) };
        let request = request.map_err(|error| refusal(py, &error))?;
        Ok(Self { request, latest: Mutex::default(), has_adapted_tools: AtomicBool::new(false) })
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyBytes>, &'static str) {
        (PyBytes::new(py, self.request.conversation().source.json()), self.api())
    }

    /// The API that the client spoke.
    #[getter]
    fn api(&self) -> &'static str {
        self.request.conversation().api.name()
    }

    /// The number of calls in the conversation.
    #[getter]
    fn calls(&self) -> usize {
        self.request.conversation().calls
    }

    /// Whether the client uses chat's `functions`.
    #[getter]
    fn has_legacy_functions(&self) -> bool {
        self.request.conversation().has_legacy_functions
    }

    /// Whether the request offers tools.
    #[getter]
    fn has_tools(&self) -> bool {
        !self.request.conversation().tools.is_empty()
    }

    /// Whether the model may call a tool.
    #[getter]
    fn may_call(&self) -> bool {
        let choice = self.request.conversation().tool_choice.as_ref();
        self.has_tools() && choice.is_none_or(|(it, _)| it.mode() != "none")
    }

    /// Whether the request has `allowed_tools`.
    #[getter]
    fn has_allowed_tools(&self) -> bool {
        matches!(self.request.conversation().tool_choice, Some((ToolChoice::Allowed { .. }, _)))
    }

    /// Whether the request demands a call.
    #[getter]
    fn is_forced(&self) -> bool {
        self.request.conversation().tool_choice.as_ref().is_some_and(|(it, _)| it.is_forced())
    }

    /// Whether the upstream was last given other tools than the client's, in the client's API.
    #[getter]
    fn has_adapted_tools(&self) -> bool {
        self.has_adapted_tools.load(Ordering::Relaxed)
    }

    #[setter]
    fn set_has_adapted_tools(&self, value: bool) {
        self.has_adapted_tools.store(value, Ordering::Relaxed);
    }

    /// The request in chat's terms, as a new dict.
    fn chat_form<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        trusted_value(py, &self.request.chat_form().map_err(|error| refusal(py, &error))?)
    }

    /// A chat client's messages with every part an object that has a type, unless they all are.
    fn typed_messages<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        self.request.typed_messages().map(|it| trusted_value(py, &it)).transpose()
    }

    /// Raises unless the chat form can hold all that the model should see.
    fn check_chat_form(&self, py: Python<'_>) -> PyResult<()> {
        self.request.chat_form().map(drop).map_err(|error| refusal(py, &error))
    }

    /// The chat form without its messages and tools.
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Any<'py>> {
        trusted_value(py, &self.request.chat_settings())
    }

    /// The chat form's `tools`, still as JSON, and its `tool_choice`.
    fn tools<'py>(&self, py: Python<'py>) -> PyResult<(Option<RawJson>, Option<Any<'py>>)> {
        let object = self.request.chat_tools();
        let [tools, choice] = json::pick(&object, ["tools", "tool_choice"])
            .map(|it| Some(it).filter(|it| !it.is_empty() && !json::is_blank(it)));
        Ok((
            tools.map(|it| RawJson(it.into())),
            choice.map(|it| trusted_value(py, it)).transpose()?,
        ))
    }

    /// The JSON schema that holds an answer to the calls that the request demands, if it does.
    fn forced_schema<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        self.request.conversation().forced_schema().map(|it| trusted_value(py, &it)).transpose()
    }

    /// The path at which the client wrote a field of the chat form.
    fn path_of(&self, field: &str) -> Option<String> {
        self.request.path_of(field)
    }

    /// Raises if the request has NaN or an infinity.
    fn check_finite(&self, py: Python<'_>) -> PyResult<()> {
        self.request.check_finite().map_err(|error| refusal(py, &error))
    }

    /// The body for an upstream. With `adapts`, no `server` means any, in the client's API too.
    #[pyo3(signature = (api, model, server, adapts=false))]
    fn write<'py>(
        &self,
        py: Python<'py>,
        api: &str,
        model: Option<&str>,
        server: Option<&str>,
        adapts: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let mut target = Self::target(py, api, model, server)?;
        target.server = target.server.or(adapts.then_some(&Server::ANY));
        with_buffer(|buffer| {
            let written = self.request.write_into(&target, std::mem::take(buffer));
            let written = written.map_err(|error| refusal(py, &error))?;
            let dropped = (target.api, target.server.map(|it| it.name), written.dropped());
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(dropped);
            self.has_adapted_tools.fetch_or(written.has_adapted_tools, Ordering::Relaxed);
            *buffer = written.body;
            Ok(PyBytes::new(py, buffer))
        })
    }

    /// The paths of what `write` leaves out.
    fn dropped(&self, py: Python<'_>, api: &str, server: Option<&str>) -> PyResult<Vec<String>> {
        let target = Self::target(py, api, None, server)?;
        let is_same =
            |it: &mut Dropped| (it.0, it.1) == (target.api, target.server.map(|it| it.name));
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).take_if(is_same);
        match latest {
            Some((_, _, dropped)) => Ok(dropped),
            None => self
                .request
                .write(&target)
                .map(|it| it.dropped())
                .map_err(|error| refusal(py, &error)),
        }
    }
}
