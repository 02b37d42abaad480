//! `DeltaGenerator`: converts each method's arguments for the core's `Generator`.

mod batch;
mod options;
mod output;
mod push;
mod steps;

pub use batch::step_batch;
pub use options::{parsers, stop_conditions};
pub use push::ForPush;
pub use steps::{stop_reason_object, wire_finish_reason};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use tokenwire_core::decode::{CallPiece, Step};
use tokenwire_core::model::conversation::{Client, Offered, ToolKind};
use tokenwire_core::model::event::{Api, Cause, Failure, ReasoningKey};
use tokenwire_core::pipeline::generate::{Generator, Settings};

use crate::arguments::{self, Any, optional_count, optional_text};
use crate::arrays::{Array, lone_id, token_ids};
use crate::errors::{OrRaise, exception, wrong_type};
use crate::fast_path::{FastPath, Original};
use crate::imports;
use crate::records::{Record, record};
use crate::response;
use crate::to_json::{Strictness, encode, with_buffer};
use crate::vocabulary::Vocabulary;
use output::{Frames, frames, plain_frame};
use steps::OwnedScores;

pub static BACKEND_OUTPUT: Record<14> = Record::new(&imports::BACKEND_OUTPUT);
static CHOICE_STATUS: Record<3> = Record::new(&imports::CHOICE_STATUS);

/// A count that defaults to `default`.
#[inline]
fn count_or<T: TryFrom<i64>>(name: &str, given: Option<&Any<'_>>, default: T) -> PyResult<T> {
    Ok(optional_count(name, given)?.unwrap_or(default))
}

fn one_of<T: Copy>(name: &str, given: &str, known: [(&str, T); 2]) -> PyResult<T> {
    known.iter().find(|(spelling, _)| *spelling == given).map(|(_, value)| *value).ok_or_else(
        || {
            PyValueError::new_err(format!(
                "{name} must be {:?} or {:?}, not {given:?}",
                known[0].0, known[1].0
            ))
        },
    )
}

fn json_object(name: &str, given: Option<&Any<'_>>) -> PyResult<Option<Vec<u8>>> {
    let object = |given| match encode(given, Strictness::Strict)? {
        text if text.starts_with(b"{") => Ok(text),
        _ => Err(wrong_type(name, "a dict", given)),
    };
    given.map(object).transpose()
}

/// Turns an engine's output for one request into the frames of a stream, or into a response.
///
/// Give it the engine's tokens with `step` until `finished` is true, end with `close`, and send the
/// client what each call returns. It detokenizes, applies the stops, runs the parsers and counts
/// the usage. Output for a choice that has ended is ignored. It takes one call at a time.
///
/// Args:
///     model: The model name that the response carries.
///     api: The API to write. Messages and Responses hold only one choice.
///     vocabulary: The model's tokens. It is needed to turn ids into text.
///     prompt: The ids of the prompt, or a list of ids for each of several prompts.
///     prompt_tokens: The prompt's size in the usage. The default is the length of `prompt`.
///     eos: The ids with which the model ends an answer.
///     n: The number of choices for each prompt. Choice `i` of prompt `p` has the index `p * n +
///         i`.
///     stop: The conditions that end a choice.
///     output: What the response holds beside its text, such as logprobs.
///     parsing: The parsers that split the text into reasoning, content and calls.
///     stream: Whether to write a stream. With `False`, the steps return `b""` and `response` gives
///         the result.
///     stream_interval: How many tokens go into one frame. A choice's first and last frames go out
///         at once.
///     include_usage: Whether the stream ends with a chunk of usage.
///     continuous_usage: Whether every chunk has the usage so far.
///     reasoning_field: The key under which chat sends reasoning.
///     id: The response's id. The default is random.
///     created: The response's time, in seconds since 1970. The default is now.
///     system_fingerprint: The value of the response's field of that name.
///     limits: The bounds on choices, stops and what is kept. The default is `Limits()`.
///
/// Raises:
///     TypeError: An argument has the wrong type.
///     ValueError: An argument has a wrong value, such as an unknown API or parser.
///     LimitExceededError: The choices or the stop strings exceed a limit.
#[pyclass(module = "tokenwire")]
pub struct DeltaGenerator {
    core: Generator,
    /// Whether Dynamo's annotation events are written. Only a stream of chunks has room for them.
    #[pyo3(get, name = "_annotates")]
    annotates: bool,
    #[pyo3(get, name = "_formatted_prompt")]
    formatted_prompt: bool,
}

#[pymethods]
impl DeltaGenerator {
    // The private arguments here and in `step` give the vLLM plugin that server's conventions.
    #[new]
    #[pyo3(
        signature = (
            model, *, api="chat", vocabulary=None, prompt=None, prompt_tokens=None, eos=None, n=None,
            stop=None, output=None, parsing=None, stream=true, stream_interval=None, include_usage=false,
            continuous_usage=false, reasoning_field="reasoning_content", id=None, created=None,
            system_fingerprint=None, limits=None,
            _usage_per_choice=false, _count_reasoning_markers=true, _forces_markup=false
        ),
        text_signature = "(model, *, api='chat', vocabulary=None, prompt=(), prompt_tokens=None, eos=(), \
            n=1, stop=None, output=None, parsing=None, stream=True, stream_interval=1, include_usage=False, \
            continuous_usage=False, reasoning_field='reasoning_content', id=None, created=None, \
            system_fingerprint=None, limits=None, _usage_per_choice=False, \
            _count_reasoning_markers=True, _forces_markup=False)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn new<'py>(
        model: &Any<'py>,
        api: &str,
        vocabulary: Option<&Any<'py>>,
        prompt: Option<&Any<'py>>,
        prompt_tokens: Option<&Any<'py>>,
        eos: Option<&Any<'py>>,
        n: Option<&Any<'py>>,
        stop: Option<&Any<'py>>,
        output: Option<&Any<'py>>,
        parsing: Option<&Any<'py>>,
        stream: bool,
        stream_interval: Option<&Any<'py>>,
        include_usage: bool,
        continuous_usage: bool,
        reasoning_field: &str,
        id: Option<&Any<'py>>,
        created: Option<&Any<'py>>,
        system_fingerprint: Option<&Any<'py>>,
        limits: Option<&Any<'py>>,
        _usage_per_choice: bool,
        _count_reasoning_markers: bool,
        _forces_markup: bool,
    ) -> PyResult<Self> {
        let (limits, (output, formatted_prompt)) =
            (arguments::limits(limits)?, options::output(output)?);
        let reasoning_keys = [
            ("reasoning_content", ReasoningKey::ReasoningContent),
            ("reasoning", ReasoningKey::Reasoning),
        ];
        let settings = Settings {
            api: Api::writable("api", api).or_raise(model.py())?,
            model: arguments::text("model", model)?.into_owned(),
            id: optional_text("id", id)?.map(Into::into),
            created: optional_count("created", created)?,
            system_fingerprint: optional_text("system_fingerprint", system_fingerprint)?
                .map(Into::into),
            vocabulary: vocabulary.map(Vocabulary::shared).transpose()?,
            prompts: options::prompts(prompt)?,
            prompt_tokens: optional_count("prompt_tokens", prompt_tokens)?,
            n: count_or("n", n, 1)?,
            eos: eos.map(|ids| token_ids("eos", ids)).transpose()?.unwrap_or_default(),
            stop: stop_conditions(stop)?,
            output,
            parsers: parsers(parsing, &limits)?
                .map(|parsers| parsers.counting_markers(_count_reasoning_markers))
                .map(|parsers| if _forces_markup { parsers.forcing_markup() } else { parsers }),
            stream,
            stream_interval: count_or("stream_interval", stream_interval, 1)?,
            include_usage,
            continuous_usage,
            usage_per_choice: _usage_per_choice,
            reasoning_key: one_of("reasoning_field", reasoning_field, reasoning_keys)?,
            limits,
        };
        let annotates = stream && settings.api.has_chunks();
        let core = Generator::new(settings).or_raise(model.py())?;
        Ok(Self { core, annotates, formatted_prompt })
    }

    /// Takes the new token ids of one choice.
    ///
    /// Args:
    ///     ids: One id, a sequence of ids, or an array of any integer type.
    ///     index: The choice that this belongs to.
    ///     logprobs: The logprob of each id. It is needed if `output` asks for logprobs.
    ///     top_ids: A row of alternative ids for each token. An id of -1 is padding.
    ///     top_logprobs: The logprobs of those alternatives, in the same shape.
    ///     finish_reason: Why the engine ended the choice, as a `FinishReason` or its text.
    ///     stop_reason: The stop string or ids at which the engine ended the choice.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(
        signature = (
            ids, *, index=None, logprobs=None, top_ids=None, top_logprobs=None, finish_reason=None, stop_reason=None,
            _sampled_first=false
        ),
        text_signature = "($self, ids, *, index=0, logprobs=None, top_ids=None, top_logprobs=None, \
            finish_reason=None, stop_reason=None, _sampled_first=False)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn step<'py>(
        &mut self,
        ids: &Any<'py>,
        index: Option<&Any<'py>>,
        logprobs: Option<&Any<'py>>,
        top_ids: Option<&Any<'py>>,
        top_logprobs: Option<&Any<'py>>,
        finish_reason: Option<&Any<'py>>,
        stop_reason: Option<&Any<'py>>,
        _sampled_first: bool,
    ) -> Frames<'py> {
        let (py, index) = (ids.py(), count_or("index", index, 0)?);
        if let (Some(id), [None, None, None, None, None]) =
            (lone_id(ids), [logprobs, top_ids, top_logprobs, finish_reason, stop_reason])
            && !_sampled_first
        {
            return self.step_one(py, index, id);
        }
        let (ids, scores) = (Array::read_flat("ids", ids)?, [logprobs, top_ids, top_logprobs]);
        let scores = match _sampled_first {
            true => Some(OwnedScores::read_sampled_first(scores)?),
            false => OwnedScores::read(scores)?,
        };
        let step = Step {
            index,
            ids: &ids,
            scores: scores.as_ref().map(OwnedScores::all),
            finish: steps::finish(finish_reason)?,
            stop_reason: steps::stop_reason(stop_reason)?,
            ..Step::default()
        };
        frames(py, |out| self.core.step(&step, out))
    }

    /// Takes text from an engine that detokenizes. Stop strings and parsers still apply.
    ///
    /// Args:
    ///     piece: The new text.
    ///     index: The choice that this belongs to.
    ///     tokens: How many tokens the piece counts for in the usage.
    ///     finish_reason: Why the engine ended the choice, as a `FinishReason` or its text.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(
        signature = (piece, *, index=None, tokens=None, finish_reason=None),
        text_signature = "($self, piece, *, index=0, tokens=1, finish_reason=None)"
    )]
    fn text<'py>(
        &mut self,
        piece: &Any<'py>,
        index: Option<&Any<'py>>,
        tokens: Option<&Any<'py>>,
        finish_reason: Option<&Any<'py>>,
    ) -> Frames<'py> {
        let (text, halves) = arguments::piece("piece", piece)?;
        let step = Step {
            index: count_or("index", index, 0)?,
            text: Some(&text),
            halves,
            tokens: Some(count_or("tokens", tokens, 1)?),
            finish: steps::finish(finish_reason)?,
            ..Step::default()
        };
        frames(piece.py(), |out| self.core.step(&step, out))
    }

    /// Takes reasoning from an engine that parses its own output.
    ///
    /// Args:
    ///     piece: The new text of the reasoning.
    ///     index: The choice that this belongs to.
    ///     tokens: How many tokens the piece counts for in the usage.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(signature = (piece, *, index=None, tokens=None), text_signature = "($self, piece, *, index=0, tokens=1)")]
    fn reasoning<'py>(
        &mut self,
        piece: &Any<'py>,
        index: Option<&Any<'py>>,
        tokens: Option<&Any<'py>>,
    ) -> Frames<'py> {
        let (index, tokens) = (count_or("index", index, 0)?, count_or("tokens", tokens, 1)?);
        let (text, halves) = arguments::piece("piece", piece)?;
        frames(piece.py(), |out| self.core.reasoning(index, &text, halves, tokens, out))
    }

    /// Takes a piece of a tool call from an engine that parses its own output.
    ///
    /// Args:
    ///     arguments: The next piece of the call's arguments, as JSON text.
    ///     index: The choice that this belongs to.
    ///     call: Which of the choice's calls this is, counted from 0.
    ///     id: The call's id. It is taken from the call's first piece, or else made up.
    ///     name: The name of the function.
    ///     tokens: How many tokens the piece counts for in the usage.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(
        signature = (arguments=None, *, index=None, call=None, id=None, name=None, tokens=None),
        text_signature = "($self, arguments='', *, index=0, call=0, id=None, name=None, tokens=1)"
    )]
    #[allow(clippy::too_many_arguments)]
    fn tool_call<'py>(
        &mut self,
        py: Python<'py>,
        arguments: Option<&Any<'py>>,
        index: Option<&Any<'py>>,
        call: Option<&Any<'py>>,
        id: Option<&Any<'py>>,
        name: Option<&Any<'py>>,
        tokens: Option<&Any<'py>>,
    ) -> Frames<'py> {
        let (id, name) = (optional_text("id", id)?, optional_text("name", name)?);
        let arguments = arguments.map(|given| arguments::piece("arguments", given)).transpose()?;
        let (arguments, halves) = arguments.unwrap_or_default();
        let (index, call, tokens) = (
            count_or("index", index, 0)?,
            count_or("call", call, 0)?,
            count_or("tokens", tokens, 1)?,
        );
        let piece = CallPiece {
            call,
            id: id.as_deref(),
            name: name.as_deref(),
            arguments: &arguments,
            halves,
            tokens,
        };
        frames(py, |out| self.core.tool_call(index, &piece, out))
    }

    /// Sends the prompt before a choice's first token. It passes neither stops nor parsers.
    ///
    /// Args:
    ///     text: The prompt's text. By default it is decoded from the generator's `prompt`.
    ///     index: The choice that this belongs to.
    ///     logprobs: The logprob of each token of the prompt. The first token has none, and may be
    ///         left out here and in the next two arguments.
    ///     top_ids: A row of alternative ids for each token. An id of -1 is padding.
    ///     top_logprobs: The logprobs of those alternatives, in the same shape.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(
        signature = (text=None, *, index=None, logprobs=None, top_ids=None, top_logprobs=None),
        text_signature = "($self, text=None, *, index=0, logprobs=None, top_ids=None, top_logprobs=None)"
    )]
    fn echo<'py>(
        &mut self,
        py: Python<'py>,
        text: Option<&Any<'py>>,
        index: Option<&Any<'py>>,
        logprobs: Option<&Any<'py>>,
        top_ids: Option<&Any<'py>>,
        top_logprobs: Option<&Any<'py>>,
    ) -> Frames<'py> {
        let (index, text) = (count_or("index", index, 0)?, optional_text("text", text)?);
        let scores = OwnedScores::read([logprobs, top_ids, top_logprobs])?;
        let scores = scores.as_ref().map(OwnedScores::all);
        frames(py, |out| self.core.echo(index, text.as_deref(), scores.as_ref(), out))
    }

    /// Adds vLLM's `prompt_logprobs` field to the next chunk.
    ///
    /// It needs `OutputOptions(prompt_logprobs=k)`. Call it before `close`: once for chat, and once
    /// for each choice for completions.
    ///
    /// Args:
    ///     logprobs: The logprob of each token of the prompt. The first token has none, and may be
    ///         left out here and in the other arrays.
    ///     index: The choice whose prompt this is.
    ///     top_ids: A row of alternative ids for each token. An id of -1 is padding.
    ///     top_logprobs: The logprobs of those alternatives, in the same shape.
    ///     ranks: The rank of each token of the prompt. The default is its place in its row.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(
        signature = (logprobs, *, index=None, top_ids=None, top_logprobs=None, ranks=None),
        text_signature = "($self, logprobs, *, index=0, top_ids=None, top_logprobs=None, ranks=None)"
    )]
    fn prompt_logprobs<'py>(
        &mut self,
        logprobs: &Any<'py>,
        index: Option<&Any<'py>>,
        top_ids: Option<&Any<'py>>,
        top_logprobs: Option<&Any<'py>>,
        ranks: Option<&Any<'py>>,
    ) -> PyResult<()> {
        let index = count_or("index", index, 0)?;
        let scores =
            OwnedScores::read([Some(logprobs), top_ids, top_logprobs])?.unwrap_or_default();
        let ranks = ranks.map(|ranks| Array::read_flat("ranks", ranks)).transpose()?;
        self.core.prompt_logprobs(index, &scores.all(), ranks.as_deref()).or_raise(logprobs.py())
    }

    /// Takes one step of an engine in one of the types of `tokenwire.protocol`.
    ///
    /// Args:
    ///     output: A `BackendOutput`, `Delta`, `StreamingCompletionResponse`,
    ///         `SequencePositionData`, `Prologue`, `Epilogue` or `StreamingResponse`, or an
    ///         `Annotated` that holds one. An `Annotated` error ends the stream.
    ///
    /// Returns:
    ///     The whole SSE frames that are now due, or `b""` if there are none.
    ///
    /// Raises:
    ///     TypeError: The output is none of those, or one of its fields has the wrong type.
    ///     ValueError: One of its fields has a wrong value or shape.
    fn push<'py>(this: &Bound<'py, Self>, output: &Any<'py>) -> Frames<'py> {
        if BACKEND_OUTPUT.is_class_of(output)? {
            return this.try_borrow_mut()?.push_backend_output(output);
        }
        Ok(imports::PUSH_STEP.call(this.py(), (this, output))?.cast_into()?)
    }

    /// Sets token counts or a vendor's own fields. Each is merged by key with what is there.
    ///
    /// Args:
    ///     index: The choice that `extra` belongs to. With `None` it belongs to the whole chunk.
    ///     usage: Counts for the whole response. They replace the generator's own, and are sent as
    ///         given.
    ///     extra: Fields to send once, with the next chunk. Null and empty values are left out.
    ///
    /// Raises:
    ///     TypeError: An argument has the wrong type.
    ///     ValueError: An argument has a wrong value or shape. Nothing has changed.
    #[pyo3(signature = (*, index=None, usage=None, extra=None))]
    fn update(
        &mut self,
        py: Python<'_>,
        index: Option<&Any<'_>>,
        usage: Option<&Any<'_>>,
        extra: Option<&Any<'_>>,
    ) -> PyResult<()> {
        let (usage, extra) = (json_object("usage", usage)?, json_object("extra", extra)?);
        self.core
            .update(optional_count("index", index)?, usage.as_deref(), extra.as_deref())
            .or_raise(py)
    }

    /// Ends the stream with an error.
    ///
    /// Args:
    ///     message: What the client is told.
    ///     type: The error's `type`.
    ///     code: The error's `code`.
    ///     param: The field of the request that is at fault.
    ///
    /// Returns:
    ///     The text that was being held back, and then the API's error ending.
    #[pyo3(
        signature = (message, *, r#type=None, code=None, param=None),
        text_signature = "($self, message, *, type='server_error', code=None, param=None)"
    )]
    fn error<'py>(
        &mut self,
        message: &Any<'py>,
        r#type: Option<&Any<'py>>,
        code: Option<&Any<'py>>,
        param: Option<&Any<'py>>,
    ) -> Frames<'py> {
        let (text, kind) = (arguments::text("message", message)?, optional_text("type", r#type)?);
        let param = optional_text("param", param)?;
        let code = match code {
            Some(code) if !code.is_instance_of::<PyString>() && !code.hasattr("__index__")? => {
                return Err(wrong_type("code", "a str or an int", code));
            }
            code => code.map(|code| encode(code, Strictness::Strict)).transpose()?,
        };
        let usual = Failure::new(&text);
        let (kind, code) =
            (kind.as_deref().unwrap_or(usual.kind), code.as_deref().unwrap_or(usual.code));
        let failure = Failure { kind, code, param: param.as_deref(), ..usual };
        Ok(with_buffer(|out| {
            self.core.fail(&failure, out);
            PyBytes::new(message.py(), out)
        }))
    }

    /// Ends the stream. If a choice has not finished, it ends with an error, as `error` does.
    ///
    /// Returns:
    ///     The last frames, with the usage if that was asked for. Closing a stream again returns
    ///     `b""`. With `stream=False`, Messages and Responses return their whole body here.
    ///
    /// Raises:
    ///     StreamError: Such a body was due, but the answer failed or is not finished.
    fn close<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        let ending = frames(py, |out| {
            self.core.close(out);
            Ok(())
        });
        match self.core.body() {
            None => ending.map(Bound::into_any),
            Some(Ok(body)) => Ok(PyBytes::new(py, &body).into_any()),
            Some(Err(_)) => self.response(py),
        }
    }

    /// Returns the response of a generator that was made with `stream=False`.
    ///
    /// It is a `Completion` for completions, and a `ChatCompletion` for every other API.
    ///
    /// Raises:
    ///     ValueError: The generator streams, and so keeps no response.
    ///     TruncatedStreamError: A choice has not finished. The error's `partial` has the text so
    ///         far.
    ///     UpstreamError: The answer ended with an error.
    fn response<'py>(&mut self, py: Python<'py>) -> PyResult<Any<'py>> {
        let limits = *self.core.limits();
        let (response, failure) = self.core.response().or_raise(py)?;
        let response = response::response(py, &response, &limits)?;
        let Some(failure) = failure else { return Ok(response) };
        let raised = exception(py, &failure)?;
        raised.setattr("partial", response)?;
        Err(PyErr::from_value(raised))
    }

    /// Returns how many tokens a choice has, and why it ended if it has.
    ///
    /// Args:
    ///     index: The choice to ask about.
    ///
    /// Raises:
    ///     ValueError: There is no such choice.
    #[pyo3(signature = (index=None), text_signature = "($self, index=0)")]
    fn status<'py>(&self, py: Python<'py>, index: Option<&Any<'py>>) -> PyResult<Any<'py>> {
        let status = self.core.status(count_or("index", index, 0)?).or_raise(py)?;
        record!(
            CHOICE_STATUS,
            py,
            [
                status.cause.map(Cause::name),
                stop_reason_object(py, status.stop_reason)?,
                status.tokens
            ]
        )
    }

    /// Whether every choice has ended, so that the engine can stop.
    #[getter]
    fn finished(&self) -> bool {
        self.core.is_finished()
    }

    /// The token counts so far.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Option<Any<'py>>> {
        crate::usage::usage(py, &self.core.usage())
    }

    /// The id that the response carries.
    #[getter]
    fn id(&self) -> &str {
        self.core.id()
    }

    #[getter]
    fn _alternatives(&self) -> Option<usize> {
        self.core.alternatives()
    }

    fn _keep_alive<'py>(&mut self, py: Python<'py>) -> Frames<'py> {
        frames(py, |out| {
            self.core.keep_alive(out);
            Ok(())
        })
    }

    fn _set_request(&mut self, request: &crate::conversation::Conversation) {
        self.core.set_client(request.client(false));
    }

    /// Each of `tools` is the name that the model knows, then the client's name, namespace and type.
    fn _set_vllm_request(&mut self, echo: &[u8], tools: Vec<[String; 4]>) {
        let offered = |[known, name, namespace, kind]: [String; 4]| {
            let kind = match &*kind {
                "custom" => ToolKind::Custom,
                "tool_search" => ToolKind::Search,
                _ => ToolKind::Function,
            };
            (known, Offered { name, namespace, kind })
        };
        let tools = tools.into_iter().map(offered).collect();
        self.core.set_client(Client::of_vllm(echo.into(), tools).into());
    }

    fn _require_call(&mut self) {
        self.core.require_call();
    }

    fn _set_prompt(&mut self, ids: &Any<'_>) -> PyResult<()> {
        self.core.set_prompt(token_ids("input_token_ids", ids)?);
        Ok(())
    }

    fn _set_prompt_end(&mut self, text: &Any<'_>) -> PyResult<()> {
        self.core.set_prompt_end(&arguments::text("formatted_prompt", text)?);
        Ok(())
    }
}

impl DeltaGenerator {
    fn step_one<'py>(&mut self, py: Python<'py>, index: usize, id: i64) -> Frames<'py> {
        if let Some(frame) = plain_frame(py, &mut self.core, index, id, None) {
            return Ok(frame);
        }
        frames(py, |out| self.core.step(&Step { index, ids: &[id], ..Step::default() }, out))
    }
}

impl FastPath for DeltaGenerator {
    const METHOD: &str = "step";

    fn original() -> &'static Original {
        static ORIGINAL: Original = Original::new();
        &ORIGINAL
    }

    #[inline(always)]
    fn attempt<'py>(&mut self, id: &Any<'py>) -> Option<Any<'py>> {
        plain_frame(id.py(), &mut self.core, 0, lone_id(id)?, None).map(Bound::into_any)
    }
}
