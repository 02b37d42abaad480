from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from types import GenericAlias
from typing import Any, ClassVar, Generic, Literal, Self, SupportsIndex, TypeAlias, final, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from tokenwire._types.apis import ChatLikeApi, ReadApi, TextApi, WrittenApi
from tokenwire._types.deltas import ChoiceDelta, ChoiceStatus, SSEEvent, TokenLogprob
from tokenwire._types.errors import StreamError
from tokenwire._types.limits import Limits
from tokenwire._types.responses import ChatCompletion, Completion, CompletionUsage
from tokenwire.protocol import BackendOutput, OutputOptions, ParsingOptions, StopConditions

__all__ = [
    "VERSION",
    "BegunTurn",
    "ChatTemplate",
    "Conversation",
    "DeltaAggregator",
    "DeltaGenerator",
    "Detokenizer",
    "Encoder",
    "Jinja",
    "Logprobs",
    "PartialJSON",
    "Relay",
    "SSEDecoder",
    "StopMatcher",
    "StreamReader",
    "TurnTree",
    "VllmReader",
    "Vocabulary",
    "aggregate_bytes",
    "convert_error",
    "dumps",
    "encode_sse",
    "error_status",
    "http_error",
    "load_logprobs",
    "load_vocabulary",
    "loads",
    "parser_names",
    "read_extra",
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
def read_extra(part: object, /) -> dict[str, Any]: ...
def wire_dict(part: object, /, *, raw_logprobs: bool = False) -> dict[str, Any]: ...
def wire_json(part: object, /) -> bytes: ...
def dumps(value: object, /, *, finite: bool = False) -> bytes: ...
def convert_error(
    status: int,
    body: bytes | bytearray | memoryview | str,
    to: WrittenApi,
) -> tuple[int, bytes]:
    """Turns an upstream's HTTP error into one for a client of another API.

    The client gets its own API's form, and a context overflow in the words on which it compacts.

    Args:
        status: The upstream's HTTP status. One that is no error, such as a redirect, becomes 502.
        body: The upstream's body, in any API's form or as plain text.
        to: The client's API.

    Returns:
        The status and the JSON body for the client.

    Raises:
        ValueError: `to` is not an API that tokenwire writes.
    """

def error_status(message: str, kind: str, code: bytes, /) -> int: ...
def http_error(
    api: str, status: int, message: str, kind: str, code: bytes, param: str | None, /
) -> tuple[int, bytes]: ...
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
) -> bytes:
    """Returns one server-sent event as bytes. No text can start a field or an event of its own.

    Args:
        data: The event's data, or `None` for an event without any. Each of its lines becomes a
            `data:` line.
        event: The event's name.
        id: The event's id.
        retry: How many milliseconds the client should wait before it reconnects.
        comment: A comment, which may have several lines.

    Raises:
        ValueError: `event` or `id` has a line break, or `retry` is negative.
    """

@final
class SSEDecoder:
    """Turns the bytes of server-sent events (SSE) into `SSEEvent`s, by the WHATWG rules.

    Args:
        limits: The bounds on the input, of which `event_bytes` applies. The default is `Limits()`.
        comments: Whether to return blocks that have no data too, such as keep-alive comments.
    """

    def __new__(cls, *, limits: Limits | None = None, comments: bool = False) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> list[SSEEvent]:
        """Takes the next bytes, and returns the events that they complete.

        Args:
            data: The next bytes, which may be cut anywhere.

        Raises:
            LimitExceededError: An event is larger than `event_bytes`. If whole events came before
                it, they are returned, and the next call raises.
        """
    def flush(self) -> list[SSEEvent]:
        """Ends the input, and returns a last event that lacks its blank line, if there is one.

        Raises:
            LimitExceededError: An earlier event was larger than `event_bytes`.
        """

@final
class DeltaAggregator(Generic[_Result_co]):
    """Builds the final response from a stream or an unstreamed body.

    Give it the bytes with `feed` as they arrive, and then call `finish`. How the bytes are cut
    never changes the result. One aggregator reads one response, and takes one call at a time.

    Args:
        api: The API of the input, or `"auto"` to tell it from the bytes. The result is a
            `Completion` for completions and SGLang, and otherwise a `ChatCompletion`.
        limits: The bounds on the input. The default is `Limits()`.
        errors: With `"raise"`, a bad event raises at once, and so does every later call that takes
            input. With `"record"`, it is skipped: `error` keeps the first one, and `finish` raises
            it.

    Raises:
        ValueError: `api` or `errors` is not one of the known names.
    """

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
        api: ReadApi = "auto",
        limits: Limits | None = None,
        errors: Literal["raise", "record"] = "raise",
    ) -> DeltaAggregator[_Response]: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def feed(self, data: bytes | bytearray | memoryview) -> None:
        """Takes the next bytes of the response. This is the fastest way in.

        Args:
            data: The next bytes, which may be cut anywhere.

        Raises:
            UpstreamError: The server reported an error.
            MalformedStreamError: The input is not an answer in the expected API.
            LimitExceededError: The input exceeds a limit.
        """
    def deltas(self, data: object) -> list[ChoiceDelta]:
        """Takes bytes like `feed`, or a decoded chunk like `push`, and returns what was added.

        Call `flush` at the end of the input, to get the last deltas.

        Args:
            data: The next bytes, which may be cut anywhere, or the next chunk, such as the dict of
                a WebSocket's message.

        Returns:
            A `ChoiceDelta` for each choice of each chunk that said something.

        Raises:
            TypeError: `data` is neither bytes nor a chunk.
            StreamError: As for `feed`. If deltas came before the failure, they are returned, and
                the next call raises.
        """
    def flush(self) -> list[ChoiceDelta]:
        """Ends the input, and returns the deltas that only its end could settle.

        These are the deltas of a last event that lacks its blank line, and the finish of a Gemini
        stream.

        Raises:
            StreamError: The stream failed or was cut, and no deltas are left to return.
        """
    def push(self, chunk: object) -> None:
        """Takes one chunk that has already been decoded.

        Args:
            chunk: A dict, an `Annotated`, or an object of the `openai` or `anthropic` package.
                `None` is ignored.

        Raises:
            TypeError: The chunk is none of those. Bytes go to `feed`.
            UpstreamError: The server reported an error.
            MalformedStreamError: The input is not an answer in the expected API.
            LimitExceededError: The input exceeds a limit.
        """
    @property
    def api(self) -> ReadApi | None:
        """The name of the input's API, or `None` until it is known."""
    def snapshot(self) -> _Result_co:
        """Returns the response so far. Later input does not change what was returned."""
    def finish(self) -> _Result_co:
        """Ends the input and returns the response.

        Each error has the response so far as its `partial`.

        Raises:
            TruncatedStreamError: The bytes ended before the response did, or there were none.
            UpstreamError: The server reported an error.
            MalformedStreamError: The input is not an answer in the expected API.
            LimitExceededError: The input exceeds a limit.
        """
    @property
    def usage(self) -> CompletionUsage | None:
        """The latest token counts that the server sent, or `None` if it has sent none."""
    @property
    def done(self) -> bool:
        """Whether the end of the stream has been seen."""
    @property
    def error(self) -> StreamError | None:
        """The first failure of the stream, or `None`. Reading it does not raise it."""
    @property
    def events(self) -> list[SSEEvent]:
        """The named events that were not chunks, such as Dynamo's annotations.

        A list that you hold never grows. Copy it before you edit it.
        """

@final
class Relay:
    """Reads an upstream server's response and writes it for a client, in the same API or another.

    Give it the upstream's bytes with `feed`, end with `close`, and send the client what both
    return. With no options, the client gets the upstream's events byte for byte. While streaming, a
    failure of the upstream is never raised: the client gets its API's error event, and `error`
    keeps the failure.

    Args:
        to: The client's API. `None` keeps the upstream's.
        api: The upstream's API. `"auto"` tells it from the bytes, and a name refuses any other.
        stream: Whether the client gets a stream. With `False`, `feed` returns `b""` and `close`
            returns the unstreamed body. The input may be a stream or a body either way.
        model: The model name that the client sees, in place of the upstream's.
        id: The response id that the client sees, in place of the upstream's.
        include_usage: `False` keeps chat's usage from a streaming client, and `True` ends the
            stream with a usage chunk if the upstream gave any usage. `None` follows the upstream.
        stop: The stop strings to apply to the upstream's text.
        parsing: The parsers that split the upstream's text into reasoning, content and calls.
        limits: The bounds on the upstream's bytes. The default is `Limits()`.

    Raises:
        ValueError: An API or a parser is unknown, or `stop` has a condition that needs tokens, such
            as `max_tokens`.
        LimitExceededError: The stop strings exceed a limit.
    """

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
    def feed(self, data: bytes | bytearray | memoryview) -> bytes:
        """Takes the upstream's next bytes, and returns what to send to the client.

        Args:
            data: The next bytes, which may be cut anywhere.

        Returns:
            Whole events, or `b""` if none is complete yet.
        """
    def fail(
        self, message: str, *, type: str = "server_error", code: int | str | None = None
    ) -> bytes:
        """Reports that the connection to the upstream broke.

        After a complete answer it changes nothing.

        Args:
            message: What the client is told.
            type: The error's `type`.
            code: The error's `code`.

        Returns:
            The error event to send to the client.
        """
    def _keep_alive(self) -> bytes: ...
    def _set_request(self, request: Conversation) -> None: ...
    def close(self) -> bytes:
        """Says that the upstream's bytes have ended, and returns the client's last ones.

        Returns:
            The last events, or with `stream=False` the whole body. Later calls return `b""`.

        Raises:
            StreamError: With `stream=False`, the upstream's response failed or was cut.
        """
    def response(self) -> ChatCompletion | Completion:
        """Returns the response that the client was told, as `aggregate` would read it.

        Raises:
            StreamError: The response failed or is not complete. The error's `partial` is what the
                client has been told so far.
        """
    @property
    def usage(self) -> CompletionUsage | None:
        """The upstream's latest token counts, even if the client does not see them, or `None`."""
    @property
    def done(self) -> bool:
        """Whether the end of the upstream's response has been seen."""
    @property
    def error(self) -> StreamError | None:
        """The first failure of the upstream, or `None`. Reading it does not raise it."""
    @property
    def _has_ended(self) -> bool: ...
    @property
    def _has_stopped(self) -> bool: ...
    @property
    def _bill(self) -> CompletionUsage | None: ...
    def _hide_model(self, name: str) -> None: ...

@final
class Logprobs:
    """The logprobs of one choice, kept in columns with a row for each token.

    It is a choice's `logprobs`, for chat and completions alike, and it is immutable. `len()` gives
    the number of tokens, which is `n` below; `k` is the most alternatives that a token has.

    Arrays are read-only. Each read of a list gives a new copy, so keep it in a variable before a
    loop. A list or a table that would exceed `Limits.response_bytes` raises `LimitExceededError`.
    """

    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __len__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    @property
    def tokens(self) -> list[str]:
        """The sampled tokens, as the server spelled them."""
    @property
    def token_bytes(self) -> list[bytes]:
        """The bytes of each sampled token, which may be only part of a character."""
    @property
    def values(self) -> NDArray[np.float64]:
        """The logprobs of the sampled tokens, as float64 `[n]`. A null on the wire is NaN."""
    @property
    def top_tokens(self) -> list[list[str]]:
        """The alternatives of each token, as the server spelled them. Rows may be ragged."""
    @property
    def top_values(self) -> NDArray[np.float64]:
        """The logprobs of the alternatives in wire order, as float64 `[n, k]` padded with -inf."""
    @property
    def token_ids(self) -> NDArray[np.int64] | None:
        """The ids of the sampled tokens, as int64 `[n]`, or `None` if the server gave no ids.

        An id that is not known is -1.
        """
    @property
    def top_ids(self) -> NDArray[np.int64] | None:
        """The ids of the alternatives, as int64 `[n, k]`, or `None` if the server gave no ids.

        Padding, and an id that is not known, is -1.
        """
    @property
    def content(self) -> list[TokenLogprob] | None:
        """Chat's entries for the tokens of the content, or `None` if the server sent none."""
    @property
    def refusal(self) -> list[TokenLogprob] | None:
        """Chat's entries for the tokens of a refusal, or `None` if the server sent none."""
    @property
    def reasoning_content(self) -> list[TokenLogprob] | None:
        """Chat's entries for the tokens of the reasoning, or `None` if the server sent none."""
    @property
    def token_logprobs(self) -> list[float | None]:
        """The logprob of each sampled token, as completions list them. A null is `None`."""
    @property
    def top_logprobs(self) -> list[dict[str, float] | None]:
        """For each token, the map from alternative to logprob that completions have, or `None`."""
    @property
    def text_offset(self) -> list[int]:
        """Where each token starts in the text, in characters.

        They are counted from the tokens if the server's were missing or restarted with each chunk.
        """

@final
class PartialJSON:
    """Parses JSON that arrives in pieces, such as a call's arguments or a structured answer.

    Each piece is read once, and `value` shows what has arrived. How the text is cut never changes
    the result.

    Args:
        limits: The bounds on the text, of which `json_depth` and `response_bytes` apply. The
            default is `Limits()`.
    """

    def __new__(cls, *, limits: Limits | None = None) -> Self: ...
    def feed(self, text: str) -> None:
        """Takes the next piece of the text.

        After an error, `value` keeps what came before it, and every later call raises too.

        Args:
            text: The next piece, which may be cut anywhere.

        Raises:
            ValueError: The text cannot be JSON, whatever follows.
            LimitExceededError: The value is too deep or too large.
        """
    @property
    def value(self) -> Any:
        """What has arrived, or `None` until a value shows.

        A string shows as far as it has come, a number or a word only when it is whole, and a key
        together with its value. The lists and dicts grow in place, so use `copy.deepcopy` to keep
        one moment's value.
        """
    @property
    def done(self) -> bool:
        """Whether the value is whole. A number that stands alone needs white space after it."""

@final
class StopMatcher:
    """Finds stop strings in text that arrives in pieces.

    It holds back only an ending that could still become a stop string. The match that ends first
    wins, and of those that end together, the longest. How the text is cut never changes the result.

    Args:
        stops: One stop string, or several.
        include_stop: Whether the stop string stays in the text. Nothing is then held back.
        limits: The bounds on the number and size of the stops. The default is `Limits()`.

    Raises:
        ValueError: A stop string is empty.
        LimitExceededError: The stop strings exceed a limit.
    """

    def __new__(
        cls, stops: str | Iterable[str], *, include_stop: bool = False, limits: Limits | None = None
    ) -> Self: ...
    def push(self, text: str) -> str:
        """Takes more text, and returns the text that is now safe to send.

        Args:
            text: The next piece. After a match it is ignored, and the result is `""`.
        """
    def flush(self) -> str:
        """Ends the text, and returns what was being held back."""
    @property
    def matched(self) -> str | None:
        """The stop string that ended the text, or `None`."""

@final
class Vocabulary:
    """A tokenizer flattened to a table from each id to its bytes. It cannot encode text.

    Make one with `from_file`, `from_tokenizer` or `from_bytes`, once for each model. It is
    immutable, so threads can share it, and it can be pickled. `len()` gives the number of ids.
    """

    @staticmethod
    def from_file(path: str | PathLike[str]) -> Vocabulary:
        """Reads a tokenizer.json, or the one in a model's folder.

        Args:
            path: The file or the folder.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is damaged, its decoder cannot work a token at a time, or it is in another
                format. The message then says what to do.
        """
    @staticmethod
    def from_tokenizer(tokenizer: object) -> Vocabulary:
        """Copies the tokens of another package's tokenizer, so that they decode as they do there.

        Args:
            tokenizer: A `tokenizers.Tokenizer`, compiled or not, a fast tokenizer of `transformers`,
                a `tiktoken.Encoding`, a `SentencePieceProcessor` or a tokenizer of `mistral_common`.

        Raises:
            TypeError: It is none of those.
            ValueError: Its decoder cannot work a token at a time.
        """
    @staticmethod
    def from_bytes(
        tokens: Iterable[bytes] | Mapping[bytes, int] | Mapping[int, bytes],
        *,
        special: _Ids = (),
        strip_leading_space: bool = False,
    ) -> Vocabulary:
        """Makes a vocabulary from the bytes of each token.

        Args:
            tokens: Each id's bytes in order, or a mapping between bytes and ids in either direction.
            special: The ids that `skip_special_tokens` hides.
            strip_leading_space: Whether the first token of a text loses its leading space, as it
                must in a SentencePiece vocabulary, whether that comes from a GGUF file or not.

        Raises:
            TypeError: A token is not bytes, or the tokens have no order.
            ValueError: An id is given twice or is far beyond the others, or a token is too large.
        """
    @staticmethod
    def _from_json(name: str, text: bytes) -> Vocabulary: ...
    def token_bytes(self, id: SupportsIndex) -> bytes:
        """Returns the bytes that a token has in the middle of a text.

        Args:
            id: The token's id. An id beyond the vocabulary has no bytes.

        Raises:
            ValueError: The id is negative.
        """
    def __len__(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

def load_vocabulary(stored: bytes) -> Vocabulary: ...

@final
class Detokenizer:
    """Turns token ids into text as they come, holding back only an unfinished character.

    Args:
        vocabulary: The model's tokens.
        prompt: The ids that came before. After a prompt, the first token keeps its leading space.
        skip_special_tokens: Whether special tokens are left out of the text.

    Raises:
        TypeError: `vocabulary` is not a `Vocabulary`, or `prompt` is not ids.
        ValueError: An id of the prompt is negative.
    """

    def __new__(
        cls, vocabulary: Vocabulary, *, prompt: _Ids = (), skip_special_tokens: bool = True
    ) -> Self: ...
    def push(self, ids: _Ids) -> str:
        """Takes more ids, and returns the text that they complete.

        Args:
            ids: One id, a sequence of ids, or an array of any integer type.

        Raises:
            TypeError: The ids are not integers.
            ValueError: An id is negative, or the ids have more than one dimension.
        """
    def flush(self) -> str:
        """Ends the text. Returns U+FFFD if a character is unfinished, and otherwise `""`."""

@final
class DeltaGenerator:
    """Turns an engine's output for one request into the frames of a stream, or into a response.

    Give it the engine's tokens with `step` until `finished` is true, end with `close`, and send the
    client what each call returns. It detokenizes, applies the stops, runs the parsers and counts
    the usage. Output for a choice that has ended is ignored. It takes one call at a time.

    Args:
        model: The model name that the response carries.
        api: The API to write. Messages and Responses hold only one choice.
        vocabulary: The model's tokens. It is needed to turn ids into text.
        prompt: The ids of the prompt, or a list of ids for each of several prompts.
        prompt_tokens: The prompt's size in the usage. The default is the length of `prompt`.
        eos: The ids with which the model ends an answer.
        n: The number of choices for each prompt. Choice `i` of prompt `p` has the index `p * n +
            i`.
        stop: The conditions that end a choice.
        output: What the response holds beside its text, such as logprobs.
        parsing: The parsers that split the text into reasoning, content and calls.
        stream: Whether to write a stream. With `False`, the steps return `b""` and `response` gives
            the result.
        stream_interval: How many tokens go into one frame. A choice's first and last frames go out
            at once.
        include_usage: Whether the stream ends with a chunk of usage.
        continuous_usage: Whether every chunk has the usage so far.
        reasoning_field: The key under which chat sends reasoning.
        id: The response's id. The default is random.
        created: The response's time, in seconds since 1970. The default is now.
        system_fingerprint: The value of the response's field of that name.
        limits: The bounds on choices, stops and what is kept. The default is `Limits()`.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: An argument has a wrong value, such as an unknown API or parser.
        LimitExceededError: The choices or the stop strings exceed a limit.
    """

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
        _usage_per_choice: bool = False,
        _count_reasoning_markers: bool = True,
        _forces_markup: bool = False,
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
    ) -> bytes:
        """Takes the new token ids of one choice.

        Args:
            ids: One id, a sequence of ids, or an array of any integer type.
            index: The choice that this belongs to.
            logprobs: The logprob of each id. It is needed if `output` asks for logprobs.
            top_ids: A row of alternative ids for each token. An id of -1 is padding.
            top_logprobs: The logprobs of those alternatives, in the same shape.
            finish_reason: Why the engine ended the choice, as a `FinishReason` or its text.
            stop_reason: The stop string or ids at which the engine ended the choice.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def text(
        self, piece: str, *, index: int = 0, tokens: int = 1, finish_reason: str | None = None
    ) -> bytes:
        """Takes text from an engine that detokenizes. Stop strings and parsers still apply.

        Args:
            piece: The new text.
            index: The choice that this belongs to.
            tokens: How many tokens the piece counts for in the usage.
            finish_reason: Why the engine ended the choice, as a `FinishReason` or its text.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def reasoning(self, piece: str, *, index: int = 0, tokens: int = 1) -> bytes:
        """Takes reasoning from an engine that parses its own output.

        Args:
            piece: The new text of the reasoning.
            index: The choice that this belongs to.
            tokens: How many tokens the piece counts for in the usage.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def tool_call(
        self,
        arguments: str = "",
        *,
        index: int = 0,
        call: int = 0,
        id: str | None = None,
        name: str | None = None,
        tokens: int = 1,
    ) -> bytes:
        """Takes a piece of a tool call from an engine that parses its own output.

        Args:
            arguments: The next piece of the call's arguments, as JSON text.
            index: The choice that this belongs to.
            call: Which of the choice's calls this is, counted from 0.
            id: The call's id. It is taken from the call's first piece, or else made up.
            name: The name of the function.
            tokens: How many tokens the piece counts for in the usage.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def echo(
        self,
        text: str | None = None,
        *,
        index: int = 0,
        logprobs: _Numbers | None = None,
        top_ids: _Numbers | None = None,
        top_logprobs: _Numbers | None = None,
    ) -> bytes:
        """Sends the prompt before a choice's first token. It passes neither stops nor parsers.

        Args:
            text: The prompt's text. By default it is decoded from the generator's `prompt`.
            index: The choice that this belongs to.
            logprobs: The logprob of each token of the prompt. The first token has none, and may be
                left out here and in the next two arguments.
            top_ids: A row of alternative ids for each token. An id of -1 is padding.
            top_logprobs: The logprobs of those alternatives, in the same shape.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def prompt_logprobs(
        self,
        logprobs: _Numbers,
        *,
        index: int = 0,
        top_ids: _Numbers | None = None,
        top_logprobs: _Numbers | None = None,
        ranks: _Numbers | None = None,
    ) -> None:
        """Adds vLLM's `prompt_logprobs` field to the next chunk.

        It needs `OutputOptions(prompt_logprobs=k)`. Call it before `close`: once for chat, and once
        for each choice for completions.

        Args:
            logprobs: The logprob of each token of the prompt. The first token has none, and may be
                left out here and in the other arrays.
            index: The choice whose prompt this is.
            top_ids: A row of alternative ids for each token. An id of -1 is padding.
            top_logprobs: The logprobs of those alternatives, in the same shape.
            ranks: The rank of each token of the prompt. The default is its place in its row.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def push(self, output: object) -> bytes:
        """Takes one step of an engine in one of the types of `tokenwire.protocol`.

        Args:
            output: A `BackendOutput`, `Delta`, `StreamingCompletionResponse`,
                `SequencePositionData`, `Prologue`, `Epilogue` or `StreamingResponse`, or an
                `Annotated` that holds one. An `Annotated` error ends the stream.

        Returns:
            The whole SSE frames that are now due, or `b""` if there are none.

        Raises:
            TypeError: The output is none of those, or one of its fields has the wrong type.
            ValueError: One of its fields has a wrong value or shape.
        """
    def update(
        self,
        *,
        index: int | None = None,
        usage: Mapping[str, Any] | CompletionUsage | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        """Sets token counts or a vendor's own fields. Each is merged by key with what is there.

        Args:
            index: The choice that `extra` belongs to. With `None` it belongs to the whole chunk.
            usage: Counts for the whole response. They replace the generator's own, and are sent as
                given.
            extra: Fields to send once, with the next chunk. Null and empty values are left out.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: An argument has a wrong value or shape. Nothing has changed.
        """
    def error(
        self,
        message: str,
        *,
        type: str = "server_error",
        code: str | int | None = None,
        param: str | None = None,
    ) -> bytes:
        """Ends the stream with an error.

        Args:
            message: What the client is told.
            type: The error's `type`.
            code: The error's `code`.
            param: The field of the request that is at fault.

        Returns:
            The text that was being held back, and then the API's error ending.
        """
    def _keep_alive(self) -> bytes: ...
    def _set_request(self, request: Conversation) -> None: ...
    def _set_vllm_request(self, echo: bytes, tools: list[tuple[str, str, str, str]]) -> None: ...
    def close(self) -> bytes:
        """Ends the stream. If a choice has not finished, it ends with an error, as `error` does.

        Returns:
            The last frames, with the usage if that was asked for. Closing a stream again returns
            `b""`. With `stream=False`, Messages and Responses return their whole body here.

        Raises:
            StreamError: Such a body was due, but the answer failed or is not finished.
        """
    def response(self) -> ChatCompletion | Completion:
        """Returns the response of a generator that was made with `stream=False`.

        It is a `Completion` for completions, and a `ChatCompletion` for every other API.

        Raises:
            ValueError: The generator streams, and so keeps no response.
            TruncatedStreamError: A choice has not finished. The error's `partial` has the text so
                far.
            UpstreamError: The answer ended with an error.
        """
    def status(self, index: int = 0) -> ChoiceStatus:
        """Returns how many tokens a choice has, and why it ended if it has.

        Args:
            index: The choice to ask about.

        Raises:
            ValueError: There is no such choice.
        """
    @property
    def finished(self) -> bool:
        """Whether every choice has ended, so that the engine can stop."""
    @property
    def usage(self) -> CompletionUsage:
        """The token counts so far."""
    @property
    def id(self) -> str:
        """The id that the response carries."""
    @property
    def _annotates(self) -> bool: ...
    @property
    def _formatted_prompt(self) -> bool: ...
    @property
    def _alternatives(self) -> int | None: ...
    def _require_call(self) -> None: ...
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
) -> tuple[list[bytes], list[int]]:
    """Applies one step of an engine to many generators, in one call.

    Each row does what `DeltaGenerator.step` does. All rows are checked first, and then applied in
    order.

    Args:
        generators: The generator of each row. One generator may stand in several rows.
        ids: One id for each row. With `counts`, the ids of all rows end to end, or as padded rows.
        counts: How many ids each row has, as in speculative decoding.
        indexes: The choice of each row. The default is choice 0.
        logprobs: One array with a value for each id, or a list that has an array or `None` for each
            row.
        top_ids: A row of alternative ids for each id, given in either of those two ways.
        top_logprobs: The logprobs of those alternatives, in the same shape.
        finish_reasons: For each row, why the engine ended its choice, or `None`.
        stop_reasons: For each row, the stop string or ids at which the engine ended it, or `None`.

    Returns:
        A list with the frames of each row, and a list of the rows that ended a choice.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: An argument has a wrong value or shape. Nothing has changed.
    """

def top_k(logits: NDArray[Any], k: int, normalized: bool) -> list[bytearray] | None: ...

@final
class StreamReader:
    """Turns the bytes of SGLang's `/generate` into engine steps that hold only what is new.

    Args:
        cumulative: Whether each frame repeats all the output so far. The stream does not say, so
            pass `False` for a server that runs with `incremental_streaming_output`.
        limits: The bounds on the input. The default is `Limits()`.
    """

    def __new__(cls, *, cumulative: bool = True, limits: Limits | None = None) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> list[BackendOutput]:
        """Takes the next bytes, and returns a `BackendOutput` for each frame that they complete.

        If outputs came before a failure, they are returned, and the next call raises.

        Args:
            data: The next bytes, which may be cut anywhere.

        Raises:
            UpstreamError: The server reported an error.
            MalformedStreamError: The input is not an answer in the expected API.
            LimitExceededError: The input exceeds a limit.
        """
    def flush(self) -> list[BackendOutput]:
        """Ends the input, and returns the output of a last frame that lacks its blank line.

        Raises:
            TruncatedStreamError: The stream was cut.
            StreamError: The stream had failed before, as for `feed`.
        """

@final
class VllmReader:
    def __new__(cls, is_single: bool, limits: Limits | None) -> Self: ...
    def feed(self, data: bytes | bytearray | memoryview) -> list[BackendOutput]: ...
    def flush(self) -> list[BackendOutput]: ...

@final
class Conversation:
    has_adapted_tools: bool
    def __new__(
        cls,
        body: bytes | bytearray | memoryview | dict[str, Any],
        api: str,
        limits: Limits | None = None,
        /,
    ) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes, str]: ...
    @property
    def api(self) -> WrittenApi: ...
    @property
    def calls(self) -> int: ...
    @property
    def has_legacy_functions(self) -> bool: ...
    @property
    def has_tools(self) -> bool: ...
    @property
    def may_call(self) -> bool: ...
    @property
    def has_allowed_tools(self) -> bool: ...
    @property
    def is_forced(self) -> bool: ...
    def chat_form(self) -> dict[str, Any]: ...
    def typed_messages(self) -> list[dict[str, Any]] | None: ...
    def check_chat_form(self) -> None: ...
    def settings(self) -> dict[str, Any]: ...
    def tools(self) -> tuple[Any, str | dict[str, Any] | None]: ...
    def forced_schema(self) -> dict[str, Any] | None: ...
    def path_of(self, field: str) -> str | None: ...
    def check_finite(self) -> None: ...
    def write(
        self, api: str, model: str | None, server: str | None, adapts: bool = False
    ) -> bytes: ...
    def dropped(self, api: str, server: str | None) -> list[str]: ...

@final
class Jinja:
    def __new__(cls, source: str) -> Self: ...
    def render(self, variables: dict[str, Any]) -> str: ...

@final
class ChatTemplate:
    def __new__(cls, source: str, tokens: list[tuple[str, str]]) -> Self: ...
    @property
    def shows_tools(self) -> bool: ...
    @property
    def writes_calls(self) -> bool: ...
    def set_call_text(self, before: str, after: str, is_list: bool) -> None: ...
    def render(self, request: Conversation, guard: Encoder | None = None) -> str: ...
    def encode(
        self, request: Conversation, encoder: Encoder, is_trusted: bool, salt: str
    ) -> bytearray: ...

@final
class Encoder:
    def __new__(
        cls,
        added: list[tuple[str, int, bool, bool, bool]],
        tokenize: Callable[[list[tuple[str, str, bool]]], Iterable[Iterable[int]]],
        cuts: bool,
        cache_bytes: int,
    ) -> Self: ...
    def encode(self, text: str, salt: str) -> bytearray: ...

def parser_names() -> tuple[list[str], list[str]]: ...

@final
class BegunTurn: ...

@final
class TurnTree:
    def __new__(cls, keeps_reasoning: bool, ends: list[int]) -> Self: ...
    def begin(
        self,
        request: Conversation,
        template: ChatTemplate,
        encoder: Encoder,
        is_trusted: bool,
        salt: str,
    ) -> tuple[BegunTurn, bytearray]: ...
    def finish(
        self,
        turn: BegunTurn,
        sampled: tuple[bytes, bytes],
        end: str,
        is_at_limit: bool,
        said: tuple[str, str, list[tuple[str, str, str]]],
    ) -> int: ...
    def branches(self) -> list[str]: ...
    def tokens(self) -> int: ...
    def rows(self) -> list[tuple[list[bytes], list[tuple[int, int, int, bool]]]]: ...
