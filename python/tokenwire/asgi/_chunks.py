"""Writes an answer from an engine's ready-made chunks or whole responses, with a `Relay`."""

from __future__ import annotations

from typing import Any

from tokenwire._calls.reading import aggregate_chunks, convert
from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator, Relay, dumps
from tokenwire._types.errors import StreamError, UpstreamError
from tokenwire.asgi._client_api import END_OF_CHUNKS
from tokenwire.asgi._echo import no_prompt_logprobs, wants_prompt_logprobs
from tokenwire.asgi._failure import dynamo_error


class ChunkWriter:
    """Streams chunks unchanged, or aggregates them. An error chunk is the last.

    With a `translator`, the stream or the body goes through that relay to the client's API.
    """

    def __init__(self, request: Request, translator: Relay | None = None) -> None:
        self._translator = translator
        self.failed = False
        self._request = request
        self._begun = False
        self._streams_deltas = False
        self._owes_prompt_logprobs = wants_prompt_logprobs(request)
        options = request._settings().get("stream_options") or {}
        self._wants_usage = bool(translator or options.get("include_usage"))
        limits = request.limits
        self._reader = (
            translator or _forwarder(request) if request.stream else DeltaAggregator(limits=limits)
        )

    @property
    def complete(self) -> bool:
        """Whether every choice has had its finish reason."""
        reader, request = self._reader, self._request
        try:
            response = reader.response() if isinstance(reader, Relay) else reader.snapshot()
        except StreamError as error:
            if error.partial is None:
                return False
            response = error.partial
        finished = sum(choice.finish_reason is not None for choice in response.choices)
        return finished >= request.n * (len(request.prompts) or 1)

    def push(self, chunk: dict[str, Any]) -> bytes:
        # A translator would end its stream with the diagnostic in one of Dynamo's errors.
        if not self._begun or (self._translator and dynamo_error(chunk)):
            # An error, or an object that is no chunk, is raised while it can still set the status.
            aggregate_chunks([chunk], limits=self._request.limits)
            self._begun = True
        if self._owes_prompt_logprobs and _has_prompt_logprobs(chunk):
            self._owes_prompt_logprobs = False
        reader = self._reader
        if isinstance(reader, DeltaAggregator):
            reader.push(chunk)
            return b""
        # After deltas, a whole message is a summary of them, as Perplexity sends.
        if self._streams_deltas or not (events := self._events_of_whole_response(chunk)):
            events = b"data: %b\n\n" % dumps(chunk)
        frames = reader.feed(events)
        if (error := reader.error) is not None:
            # Only the engine's own report is relayed, and not Dynamo's, which holds diagnostics.
            is_report = isinstance(error, UpstreamError) and not dynamo_error(error.body)
            # A translator has written the only ending that its client can get.
            if not (is_report or self._translator):
                raise error
            self.failed = True
        elif not (self._wants_usage or chunk.get("choices")) and chunk.get("usage"):
            # A client that did not ask for this chunk is likely to look at its first choice.
            # `include_usage=False` would also clear the usage in chunks that have choices.
            return b""
        return frames

    def close(self) -> bytes:
        if self._owes_prompt_logprobs and not self.failed:
            raise no_prompt_logprobs()
        if isinstance(self._reader, DeltaAggregator):
            body = self._reader.finish().to_json()
            if translator := self._translator:
                return translator.feed(body + b"[DONE]") + translator.close()
            if b'"arguments"' in body or b'"custom"' in body:
                relay = _forwarder(self._request)
                return relay.feed(body) + relay.close()
            return body
        return self._reader.feed(END_OF_CHUNKS) + self._reader.close()

    def _events_of_whole_response(self, chunk: dict[str, Any]) -> bytes:
        """A whole chat response as a stream without its end. Any other chunk gives no bytes."""
        if not (chunk.get("choices") and isinstance(chunk["choices"], list)):
            return b""
        if not _is_whole_chat_response(chunk):
            self._streams_deltas = True
            return b""
        response = aggregate_chunks([chunk], limits=self._request.limits)
        events = convert(response, include_usage=self._wants_usage, limits=self._request.limits)
        return events.removesuffix(END_OF_CHUNKS)


def _forwarder(request: Request) -> Relay:
    """Changes nothing, unless the client would run a call that is cut or not allowed."""
    if (source := request._source) is None or not source.has_allowed_tools:
        return Relay(stream=request.stream, limits=request.limits)
    relay = Relay("chat", stream=request.stream, limits=request.limits)
    relay._set_request(source)
    return relay


def _is_whole_chat_response(body: dict[str, Any]) -> bool:
    """Some servers put an empty `delta` beside the `message` of a whole response."""
    labelled = body.get("object") == "chat.completion"
    return all(
        isinstance(choice, dict)
        and isinstance(choice.get("message"), dict)
        and (not choice.get("delta") or (labelled and choice.get("finish_reason")))
        for choice in body["choices"]
    )


def _has_prompt_logprobs(chunk: dict[str, Any]) -> bool:
    places = (chunk, *(chunk.get("choices") or ()))
    return any(isinstance(each, dict) and each.get("prompt_logprobs") for each in places)
