from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from types import GenericAlias
from typing import Any, ClassVar, Generic, Literal, Self, SupportsIndex, TypeAlias, final, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from tokenwire._aggregate import ChatLikeApi, ReadApi, TextApi, WrittenApi
from tokenwire._errors import StreamError
from tokenwire._events import ChoiceDelta, ChoiceStatus, SSEEvent, TokenLogprob
from tokenwire._limits import Limits
from tokenwire._responses import ChatCompletion, Completion, CompletionUsage
from tokenwire.protocol import BackendOutput, OutputOptions, ParsingOptions, StopConditions

__all__ = [
    "VERSION",
    "DeltaAggregator",
    "DeltaGenerator",
    "Detokenizer",
    "Logprobs",
    "Relay",
    "SSEDecoder",
    "StopMatcher",
    "StreamReader",
    "Vocabulary",
    "aggregate_bytes",
    "dumps",
    "encode_sse",
    "load_logprobs",
    "load_vocabulary",
    "loads",
    "messages_error_type",
    "rollout_rows",
    "step_batch",
    "top_k",
    "wire_dict",
    "wire_finish_reason",
    "wire_json",
]

VERSION: str

_Ids: TypeAlias = SupportsIndex | Iterable[SupportsIndex] | NDArray[np.integer[Any]]
_Numbers: TypeAlias = float | np.floating[Any] | Sequence[Any] | NDArray[Any]
_Response: TypeAlias = ChatCompletion | Completion
_Result_co = TypeVar("_Result_co", bound=_Response, default=_Response, covariant=True)

def aggregate_bytes(body: bytes, /) -> ChatCompletion | Completion: ...
def wire_dict(part: object, /, *, raw_logprobs: bool = False) -> dict[str, Any]: ...
def wire_json(part: object, /) -> bytes: ...
def dumps(value: object, /, *, finite: bool = False) -> bytes: ...
def messages_error_type(status: int, /) -> str | None: ...
def loads(data: bytes | bytearray | memoryview, limits: Limits | None = None, /) -> Any: ...
def load_logprobs(
    stored: bytes, response_bytes: int, listed_ids: Sequence[int] = ...
) -> Logprobs: ...
def rollout_rows(
    source: object, name: str, api: ReadApi, limits: Limits | None, /
) -> list[tuple[list[bytes], str, dict[str, Any]]]: ...
def encode_sse(
    data: str | bytes | None,
    *,
    event: str | None = None,
    id: str | None = None,
    retry: int | None = None,
    comment: str | None = None,
) -> bytes: ...

@final
class SSEDecoder:
    def __new__(cls, *, limits: Limits | None = None, comments: bool = False) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> list[SSEEvent]: ...
    def flush(self) -> list[SSEEvent]: ...

@final
class DeltaAggregator(Generic[_Result_co]):
    @overload
    def __new__(
        cls,
        *,
        api: ChatLikeApi,
        limits: Limits | None = None,
        errors: Literal["raise", "record"] = "raise",
    ) -> DeltaAggregator[ChatCompletion]: ...
    @overload
    def __new__(
        cls,
        *,
        api: TextApi,
        limits: Limits | None = None,
        errors: Literal["raise", "record"] = "raise",
    ) -> DeltaAggregator[Completion]: ...
    @overload
    def __new__(
        cls,
        *,
        api: ReadApi | None = None,
        limits: Limits | None = None,
        errors: Literal["raise", "record"] = "raise",
    ) -> DeltaAggregator[_Response]: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def feed(self, data: bytes | bytearray | memoryview) -> None: ...
    def deltas(self, data: bytes | bytearray | memoryview) -> list[ChoiceDelta]: ...
    def flush(self) -> list[ChoiceDelta]: ...
    def push(self, chunk: object) -> None: ...
    def _push_event(
        self, name: str, data: object, id: str | None, comments: Iterable[str]
    ) -> None: ...
    @property
    def api(self) -> ReadApi | None: ...
    def snapshot(self) -> _Result_co: ...
    def finish(self) -> _Result_co: ...
    @property
    def usage(self) -> CompletionUsage | None: ...
    @property
    def done(self) -> bool: ...
    @property
    def error(self) -> StreamError | None: ...
    @property
    def events(self) -> list[SSEEvent]: ...

@final
class Relay:
    def __new__(
        cls,
        to: WrittenApi | None = None,
        *,
        api: ReadApi = "auto",
        stream: bool = True,
        model: str | None = None,
        id: str | None = None,
        include_usage: bool | None = None,
        stop: StopConditions | None = None,
        parsing: ParsingOptions | None = None,
        limits: Limits | None = None,
    ) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> bytes: ...
    def fail(
        self, message: str, *, type: str = "server_error", code: int | str | None = None
    ) -> bytes: ...
    def _keep_alive(self) -> bytes: ...
    def _set_request(self, request: Mapping[str, Any]) -> None: ...
    def close(self) -> bytes: ...
    def response(self) -> ChatCompletion | Completion: ...
    @property
    def usage(self) -> CompletionUsage | None: ...
    @property
    def done(self) -> bool: ...
    @property
    def error(self) -> StreamError | None: ...

@final
class Logprobs:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __len__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    @property
    def tokens(self) -> list[str]: ...
    @property
    def token_bytes(self) -> list[bytes]: ...
    @property
    def values(self) -> NDArray[np.float64]: ...
    @property
    def top_tokens(self) -> list[list[str]]: ...
    @property
    def top_values(self) -> NDArray[np.float64]: ...
    @property
    def token_ids(self) -> NDArray[np.int64] | None: ...
    @property
    def top_ids(self) -> NDArray[np.int64] | None: ...
    @property
    def content(self) -> list[TokenLogprob] | None: ...
    @property
    def refusal(self) -> list[TokenLogprob] | None: ...
    @property
    def reasoning_content(self) -> list[TokenLogprob] | None: ...
    @property
    def token_logprobs(self) -> list[float | None]: ...
    @property
    def top_logprobs(self) -> list[dict[str, float] | None]: ...
    @property
    def text_offset(self) -> list[int]: ...

@final
class StopMatcher:
    def __new__(
        cls, stops: str | Iterable[str], *, include_stop: bool = False, limits: Limits | None = None
    ) -> Self: ...
    def push(self, text: str) -> str: ...
    def flush(self) -> str: ...
    @property
    def matched(self) -> str | None: ...

@final
class Vocabulary:
    @staticmethod
    def from_file(path: str | PathLike[str]) -> Vocabulary: ...
    @staticmethod
    def from_tokenizer(tokenizer: object) -> Vocabulary: ...
    @staticmethod
    def from_bytes(
        tokens: Iterable[bytes] | Mapping[bytes, int] | Mapping[int, bytes],
        *,
        special: _Ids = (),
        strip_leading_space: bool = False,
    ) -> Vocabulary: ...
    @staticmethod
    def _from_json(name: str, text: bytes) -> Vocabulary: ...
    @staticmethod
    def _from_forms(
        tokens: Iterable[bytes], first_forms: Iterable[bytes], special: _Ids
    ) -> Vocabulary: ...
    def token_bytes(self, id: SupportsIndex) -> bytes: ...
    def __len__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

def load_vocabulary(stored: bytes) -> Vocabulary: ...

@final
class Detokenizer:
    def __new__(
        cls, vocabulary: Vocabulary, *, prompt: _Ids = (), skip_special_tokens: bool = True
    ) -> Self: ...
    def push(self, ids: _Ids) -> str: ...
    def flush(self) -> str: ...

@final
class DeltaGenerator:
    def __new__(
        cls,
        model: str,
        *,
        api: WrittenApi = "chat",
        vocabulary: Vocabulary | None = None,
        prompt: _Ids | Iterable[_Ids] = (),
        prompt_tokens: int | None = None,
        eos: _Ids = (),
        n: int = 1,
        stop: StopConditions | None = None,
        output: OutputOptions | None = None,
        parsing: ParsingOptions | None = None,
        stream: bool = True,
        stream_interval: int = 1,
        include_usage: bool = False,
        continuous_usage: bool = False,
        reasoning_field: Literal["reasoning_content", "reasoning"] = "reasoning_content",
        id: str | None = None,
        created: int | None = None,
        system_fingerprint: str | None = None,
        limits: Limits | None = None,
        native_finish_reasons: bool = False,
        _usage_per_choice: bool = False,
        _count_reasoning_markers: bool = True,
    ) -> Self: ...
    def step(
        self,
        ids: _Ids,
        *,
        index: int = 0,
        logprobs: _Numbers | None = None,
        top_ids: _Numbers | None = None,
        top_logprobs: _Numbers | None = None,
        finish_reason: str | None = None,
        stop_reason: str | int | list[int] | None = None,
        _sampled_first: bool = False,
    ) -> bytes: ...
    def text(
        self, piece: str, *, index: int = 0, tokens: int = 1, finish_reason: str | None = None
    ) -> bytes: ...
    def reasoning(self, piece: str, *, index: int = 0, tokens: int = 1) -> bytes: ...
    def tool_call(
        self,
        arguments: str = "",
        *,
        index: int = 0,
        call: int = 0,
        id: str | None = None,
        name: str | None = None,
        tokens: int = 1,
    ) -> bytes: ...
    def echo(
        self,
        text: str | None = None,
        *,
        index: int = 0,
        logprobs: _Numbers | None = None,
        top_ids: _Numbers | None = None,
        top_logprobs: _Numbers | None = None,
    ) -> bytes: ...
    def prompt_logprobs(
        self,
        logprobs: _Numbers,
        *,
        index: int = 0,
        top_ids: _Numbers | None = None,
        top_logprobs: _Numbers | None = None,
        ranks: _Numbers | None = None,
    ) -> None: ...
    def push(self, output: object) -> bytes: ...
    def update(
        self,
        *,
        index: int | None = None,
        usage: Mapping[str, Any] | CompletionUsage | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None: ...
    def error(
        self,
        message: str,
        *,
        type: str = "server_error",
        code: str | int | None = None,
        param: str | None = None,
    ) -> bytes: ...
    def _keep_alive(self) -> bytes: ...
    def _set_request(self, request: Mapping[str, Any]) -> None: ...
    def close(self) -> bytes: ...
    def response(self) -> ChatCompletion | Completion: ...
    def status(self, index: int = 0) -> ChoiceStatus: ...
    @property
    def finished(self) -> bool: ...
    @property
    def usage(self) -> CompletionUsage: ...
    @property
    def id(self) -> str: ...
    @property
    def _annotates(self) -> bool: ...
    @property
    def _formatted_prompt(self) -> bool: ...
    @property
    def _alternatives(self) -> int | None: ...
    def _set_prompt(self, ids: _Ids) -> None: ...
    def _set_prompt_end(self, text: str) -> None: ...

def wire_finish_reason(cause: str, *, chat: bool = True, has_calls: bool = False) -> str | None: ...
def step_batch(
    generators: Iterable[DeltaGenerator],
    ids: _Ids | Iterable[_Ids],
    *,
    counts: _Ids | None = None,
    indexes: _Ids | None = None,
    logprobs: _Numbers | None = None,
    top_ids: _Numbers | None = None,
    top_logprobs: _Numbers | None = None,
    finish_reasons: Iterable[str | None] | None = None,
    stop_reasons: Iterable[str | int | list[int] | None] | None = None,
) -> tuple[list[bytes], list[int]]: ...
def top_k(logits: NDArray[Any], k: int, normalized: bool) -> list[bytearray] | None: ...

@final
class StreamReader:
    def __new__(cls, *, cumulative: bool = True, limits: Limits | None = None) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> list[BackendOutput]: ...
    def flush(self) -> list[BackendOutput]: ...
