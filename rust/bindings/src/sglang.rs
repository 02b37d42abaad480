//! `tokenwire.sglang.StreamReader`, which converts the core's outputs to `BackendOutput`s.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokenwire_core::Error;
use tokenwire_core::api::sglang::{self as core, Output, Scored, Usage};

use crate::arguments::{self, Any};
use crate::errors::items_or_error;
use crate::from_json::trusted_value;
use crate::generator::{BACKEND_OUTPUT, stop_reason_object};
use crate::imports;
use crate::records::{Record, record};

static ALTERNATIVE: Record<5> = Record::new(&imports::TOP_TOKEN_LOGPROB);

/// Turns the bytes of SGLang's `/generate` into engine steps that hold only what is new.
///
/// Args:
///     cumulative: Whether each frame repeats all the output so far. The stream does not say, so
///         pass `False` for a server that runs with `incremental_streaming_output`.
///     limits: The bounds on the input. The default is `Limits()`.
#[pyclass(module = "tokenwire.sglang")]
pub struct StreamReader(core::StreamReader);

#[pymethods]
impl StreamReader {
    #[new]
    #[pyo3(signature = (*, cumulative=true, limits=None))]
    fn new(cumulative: bool, limits: Option<&Any<'_>>) -> PyResult<Self> {
        Ok(Self(core::StreamReader::new(cumulative, arguments::limits(limits)?)))
    }

    /// Takes the next bytes, and returns a `BackendOutput` for each frame that they complete.
    ///
    /// If outputs came before a failure, they are returned, and the next call raises.
    ///
    /// Args:
    ///     data: The next bytes, which may be cut anywhere.
    ///
    /// Raises:
    ///     UpstreamError: The server reported an error.
    ///     MalformedStreamError: The input is not an answer in the expected API.
    ///     LimitExceededError: The input exceeds a limit.
    fn feed<'py>(&mut self, data: &Any<'py>) -> PyResult<Vec<Any<'py>>> {
        let mut outputs = Vec::new();
        self.0.feed(&arguments::bytes("data", data)?, &mut outputs);
        backend_outputs(data.py(), outputs, self.0.error())
    }

    /// Ends the input, and returns the output of a last frame that lacks its blank line.
    ///
    /// Raises:
    ///     TruncatedStreamError: The stream was cut.
    ///     StreamError: The stream had failed before, as for `feed`.
    fn flush<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Any<'py>>> {
        let mut outputs = Vec::new();
        self.0.flush(&mut outputs);
        backend_outputs(py, outputs, self.0.error())
    }
}

/// The outputs, or a reader's error once there are none before it.
pub fn backend_outputs<'py>(
    py: Python<'py>,
    outputs: Vec<Output>,
    error: Option<&Error>,
) -> PyResult<Vec<Any<'py>>> {
    items_or_error(py, outputs, error)?.iter().map(|one| backend_output(py, one)).collect()
}

fn backend_output<'py>(py: Python<'py>, output: &Output) -> PyResult<Any<'py>> {
    let scored = || output.logprobs.iter();
    let tokens = scored()
        .any(|entry| entry.text.is_some())
        .then(|| scored().map(|e| &e.text).collect::<Vec<_>>());
    let logprobs =
        (!output.logprobs.is_empty()).then(|| scored().map(|e| e.logprob).collect::<Vec<_>>());
    let alternative = |(rank, entry): (usize, &Scored)| {
        record!(ALTERNATIVE, py, [rank, entry.id, &entry.text, entry.logprob, py.None()])
    };
    let rows = output.top.iter().map(|row| (1..).zip(row).map(alternative).collect());
    let top: Vec<Vec<_>> = rows.collect::<PyResult<_>>()?;
    record!(
        BACKEND_OUTPUT,
        py,
        [
            &output.ids,
            tokens,
            &output.text,
            py.None(),
            logprobs,
            (!top.is_empty()).then_some(top),
            output
                .finish_reason
                .as_ref()
                .map(|text| imports::FINISH_REASON.call(py, (text,)))
                .transpose()?,
            stop_reason_object(py, output.stop_reason.as_ref())?,
            output.index,
            output.usage.map(|usage| usage_dict(py, usage)).transpose()?,
            engine_data(py, output)?,
            py.None(),
            py.None(),
            py.None(),
        ]
    )
}

fn usage_dict(py: Python<'_>, usage: Usage) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("prompt_tokens", usage.prompt_tokens)?;
    dict.set_item("completion_tokens", usage.completion_tokens)?;
    dict.set_item("total_tokens", usage.prompt_tokens + usage.completion_tokens)?;
    if let Some(cached) = usage.cached_tokens {
        let details = PyDict::new(py);
        details.set_item("cached_tokens", cached)?;
        dict.set_item("prompt_tokens_details", details)?;
    }
    Ok(dict)
}

fn engine_data<'py>(py: Python<'py>, output: &Output) -> PyResult<Option<Bound<'py, PyDict>>> {
    if output.prompt_logprobs.is_none()
        && output.status_code.is_none()
        && output.weight_version.is_none()
        && output.routed_experts.is_none()
    {
        return Ok(None);
    }
    let dict = PyDict::new(py);
    if let Some(status) = output.status_code {
        dict.set_item("status_code", status)?;
    }
    if let Some(version) = &output.weight_version {
        dict.set_item("weight_version", trusted_value(py, version)?)?;
    }
    if let Some(experts) = &output.routed_experts {
        dict.set_item("routed_experts", trusted_value(py, experts)?)?;
    }
    let lists = output.prompt_logprobs.iter().flatten();
    for (key, list) in ["input_token_logprobs", "input_top_logprobs"].into_iter().zip(lists) {
        if !list.is_empty() {
            dict.set_item(key, trusted_value(py, list)?)?;
        }
    }
    Ok(Some(dict))
}
