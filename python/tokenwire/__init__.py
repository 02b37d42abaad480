"""The wire layer of LLM serving: token ids to SSE bytes, and SSE bytes to a final response."""

from tokenwire import _native
from tokenwire._calls.arrays import RolloutBatch, stack_rollouts
from tokenwire._calls.engine import Engine
from tokenwire._calls.episode import Episode, Turn
from tokenwire._calls.reading import (
    aggregate,
    aggregate_async,
    aggregate_chunks,
    aggregate_chunks_async,
    convert,
    parse_output,
)
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request import Request
from tokenwire._calls.request_parsing import parse_request
from tokenwire._native import (
    DeltaAggregator,
    DeltaGenerator,
    Detokenizer,
    Logprobs,
    PartialJSON,
    Relay,
    SSEDecoder,
    StopMatcher,
    Vocabulary,
    convert_error,
    encode_sse,
    step_batch,
)
from tokenwire._types import pickling as _pickling
from tokenwire._types.deltas import (
    ChoiceDelta,
    ChoiceStatus,
    FunctionDelta,
    SSEEvent,
    TokenLogprob,
    ToolCallDelta,
    TopLogprob,
)
from tokenwire._types.errors import (
    InvalidRequestError,
    LimitExceededError,
    MalformedStreamError,
    StreamError,
    TokenwireError,
    TruncatedStreamError,
    UpstreamError,
)
from tokenwire._types.limits import Limits
from tokenwire._types.responses import (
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
    TurnSpan,
)
from tokenwire.protocol import (
    Annotated,
    FinishReason,
    OutputOptions,
    ParsingOptions,
    SamplingOptions,
    StopConditions,
)
from tokenwire.protocol._logits import top_logprobs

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
    "Episode",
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
    "PartialJSON",
    "PromptTokensDetails",
    "Relay",
    "Renderer",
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
    "Turn",
    "TurnSpan",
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

_pickling.publish(__name__)
_pickling.register_moved_modules()
