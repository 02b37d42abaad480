"""The wire layer of LLM serving: token ids to SSE bytes, and SSE bytes to a final response."""

from tokenwire import _native
from tokenwire._aggregate import (
    aggregate,
    aggregate_async,
    aggregate_chunks,
    aggregate_chunks_async,
)
from tokenwire._convert import convert
from tokenwire._engine import Engine
from tokenwire._errors import (
    InvalidRequestError,
    LimitExceededError,
    MalformedStreamError,
    StreamError,
    TokenwireError,
    TruncatedStreamError,
    UpstreamError,
)
from tokenwire._events import (
    ChoiceDelta,
    ChoiceStatus,
    FunctionDelta,
    SSEEvent,
    TokenLogprob,
    ToolCallDelta,
    TopLogprob,
)
from tokenwire._limits import Limits
from tokenwire._native import (
    DeltaAggregator,
    DeltaGenerator,
    Detokenizer,
    Logprobs,
    Relay,
    SSEDecoder,
    StopMatcher,
    Vocabulary,
    convert_error,
    encode_sse,
    step_batch,
)
from tokenwire._parse_output import parse_output
from tokenwire._request import Request, parse_request
from tokenwire._responses import (
    Audio,
    ChatChoice,
    ChatCompletion,
    Completion,
    CompletionChoice,
    CompletionTokensDetails,
    CompletionUsage,
    FunctionCall,
    Message,
    PromptTokensDetails,
    ToolCall,
)
from tokenwire._rollouts import RolloutBatch, stack_rollouts
from tokenwire._top_logprobs import top_logprobs
from tokenwire.protocol import (
    Annotated,
    FinishReason,
    OutputOptions,
    ParsingOptions,
    SamplingOptions,
    StopConditions,
)

__version__ = _native.VERSION

__all__ = [
    "Annotated",
    "Audio",
    "ChatChoice",
    "ChatCompletion",
    "ChoiceDelta",
    "ChoiceStatus",
    "Completion",
    "CompletionChoice",
    "CompletionTokensDetails",
    "CompletionUsage",
    "DeltaAggregator",
    "DeltaGenerator",
    "Detokenizer",
    "Engine",
    "FinishReason",
    "FunctionCall",
    "FunctionDelta",
    "InvalidRequestError",
    "LimitExceededError",
    "Limits",
    "Logprobs",
    "MalformedStreamError",
    "Message",
    "OutputOptions",
    "ParsingOptions",
    "PromptTokensDetails",
    "Relay",
    "Request",
    "RolloutBatch",
    "SSEDecoder",
    "SSEEvent",
    "SamplingOptions",
    "StopConditions",
    "StopMatcher",
    "StreamError",
    "TokenLogprob",
    "TokenwireError",
    "ToolCall",
    "ToolCallDelta",
    "TopLogprob",
    "TruncatedStreamError",
    "UpstreamError",
    "Vocabulary",
    "aggregate",
    "aggregate_async",
    "aggregate_chunks",
    "aggregate_chunks_async",
    "convert",
    "convert_error",
    "encode_sse",
    "parse_output",
    "parse_request",
    "stack_rollouts",
    "step_batch",
    "top_logprobs",
]
