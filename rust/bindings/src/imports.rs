//! All that the extension needs from Python. No other module names a Python module.
//!
//! Each is imported on first use, because the package is still loading when this extension is.

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

macro_rules! imports {
    ($($module:literal { $($constant:ident: $name:literal),+ $(,)? })+) => {
        $($(pub static $constant: Import = Import::new($module, $name);)+)+
    };
}

imports! {
    // The values that the extension makes and reads.
    "tokenwire._types.deltas" {
        CHOICE_DELTA: "ChoiceDelta",
        CHOICE_STATUS: "ChoiceStatus",
        FUNCTION_DELTA: "FunctionDelta",
        SSE_EVENT: "SSEEvent",
        TOKEN_LOGPROB: "TokenLogprob",
        TOOL_CALL_DELTA: "ToolCallDelta",
        TOP_LOGPROB: "TopLogprob",
    }
    "tokenwire._types.errors" {
        INVALID_REQUEST_ERROR: "InvalidRequestError",
        LIMIT_EXCEEDED_ERROR: "LimitExceededError",
        MALFORMED_STREAM_ERROR: "MalformedStreamError",
        TRUNCATED_STREAM_ERROR: "TruncatedStreamError",
        UPSTREAM_ERROR: "UpstreamError",
    }
    "tokenwire._types.limits" { LIMITS: "Limits" }
    "tokenwire._types.options" {
        OUTPUT_OPTIONS: "OutputOptions",
        PARSING_OPTIONS: "ParsingOptions",
        REQUEST_PARSING: "RequestParsing",
        STOP_CONDITIONS: "StopConditions",
    }
    "tokenwire._types.responses" {
        AUDIO: "Audio",
        CHAT_CHOICE: "ChatChoice",
        CHAT_COMPLETION: "ChatCompletion",
        COMPLETION: "Completion",
        COMPLETION_CHOICE: "CompletionChoice",
        COMPLETION_TOKENS_DETAILS: "CompletionTokensDetails",
        COMPLETION_USAGE: "CompletionUsage",
        FUNCTION_CALL: "FunctionCall",
        MESSAGE: "Message",
        PROMPT_TOKENS_DETAILS: "PromptTokensDetails",
        TOOL_CALL: "ToolCall",
        PART: "_Part",
        RESPONSE: "_Response",
    }

    // Engines' steps.
    "tokenwire.protocol" {
        ANNOTATED: "Annotated",
        BACKEND_OUTPUT: "BackendOutput",
        FINISH_REASON: "FinishReason",
        LLM_ENGINE_OUTPUT: "LLMEngineOutput",
        TOP_TOKEN_LOGPROB: "TopTokenLogprob",
    }

    // Functions that read other packages' objects and Dynamo's types.
    "tokenwire._calls.tokenizers" {
        READ_TOKENIZER_FILE: "read_file",
        READ_TOKENIZER: "read_tokenizer",
    }
    "tokenwire._types.codec" { SIMPLIFY: "simplify" }
    "tokenwire.protocol._annotated" { UNPACK_ANNOTATED: "unpack_annotated" }
    "tokenwire.protocol._dynamo.pushing" { PUSH_STEP: "push" }

    // The extension's own functions, as Python objects.
    "tokenwire._native" {
        LOAD_LOGPROBS: "load_logprobs",
        LOAD_VOCABULARY: "load_vocabulary",
        READ_EXTRA: "read_extra",
    }

    // numpy and the standard library.
    "collections.abc" { KEYS_VIEW: "KeysView", MAPPING: "Mapping", SET: "Set" }
    "dataclasses" { DATACLASS_MISSING: "MISSING", DATACLASS_FIELDS: "fields" }
    "numpy" { FROM_BUFFER: "frombuffer", NDARRAY: "ndarray" }
    "numpy.ma" { MASKED_ARRAY: "MaskedArray" }
    "types" {
        MEMBER_DESCRIPTOR: "MemberDescriptorType",
        METHOD_DESCRIPTOR: "MethodDescriptorType",
    }
}

pub struct Import {
    module: &'static str,
    pub name: &'static str,
    object: PyOnceLock<Py<PyAny>>,
}

impl Import {
    const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, object: PyOnceLock::new() }
    }

    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        self.object.import(py, self.module, self.name)
    }

    #[inline]
    pub fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: impl PyCallArgs<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.get(py)?.call1(arguments)
    }

    #[inline]
    pub fn is_class_of(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        object.is_instance(self.get(object.py())?)
    }
}
