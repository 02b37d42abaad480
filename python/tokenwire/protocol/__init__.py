"""The types that engines and frontends exchange, with NVIDIA Dynamo's JSON shapes.

Attributes:
    TEMPERATURE_RANGE: The lowest and highest `temperature` that a request may have.
    TOP_P_RANGE: The same for `top_p`.
    FREQUENCY_PENALTY_RANGE: The same for `frequency_penalty`.
    PRESENCE_PENALTY_RANGE: The same for `presence_penalty`.
"""

from tokenwire._types.deltas import TopLogprob
from tokenwire._types.options import (
    FREQUENCY_PENALTY_RANGE,
    PRESENCE_PENALTY_RANGE,
    TEMPERATURE_RANGE,
    TOP_P_RANGE,
    OutputOptions,
    ParsingOptions,
    SamplingOptions,
    StopConditions,
)
from tokenwire._types.pickling import publish as _publish
from tokenwire.protocol._annotated import Annotated
from tokenwire.protocol._dynamo.logprobs import (
    ChatCompletionLogprobs,
    ChatCompletionTokenLogprob,
    Logits,
    LogProbs,
    SequencePositionData,
)
from tokenwire.protocol._dynamo.requests import (
    ChatContext,
    ChatTurn,
    CompletionContext,
    CompletionRequest,
    PreprocessedRequest,
    PromptType,
)
from tokenwire.protocol._dynamo.streaming import (
    Delta,
    Epilogue,
    Prologue,
    StreamingCompletionResponse,
    StreamingResponse,
    StreamState,
    Usage,
)
from tokenwire.protocol._measurements import (
    CalibrationResults,
    LoadgenResults,
    PerformanceModel,
    ScatterData,
    Stats,
    SystemTime,
    Trace,
)
from tokenwire.protocol._steps import BackendOutput, FinishReason, LLMEngineOutput, TopTokenLogprob

__all__ = [
    "FREQUENCY_PENALTY_RANGE",
    "PRESENCE_PENALTY_RANGE",
    "TEMPERATURE_RANGE",
    "TOP_P_RANGE",
    "Annotated",
    "BackendOutput",
    "CalibrationResults",
    "ChatCompletionLogprobs",
    "ChatCompletionTokenLogprob",
    "ChatContext",
    "ChatTurn",
    "CompletionContext",
    "CompletionRequest",
    "Delta",
    "Epilogue",
    "FinishReason",
    "LLMEngineOutput",
    "LoadgenResults",
    "LogProbs",
    "Logits",
    "OutputOptions",
    "ParsingOptions",
    "PerformanceModel",
    "PreprocessedRequest",
    "Prologue",
    "PromptType",
    "SamplingOptions",
    "ScatterData",
    "SequencePositionData",
    "Stats",
    "StopConditions",
    "StreamState",
    "StreamingCompletionResponse",
    "StreamingResponse",
    "SystemTime",
    "TopLogprob",
    "TopTokenLogprob",
    "Trace",
    "Usage",
]

_publish(__name__)
