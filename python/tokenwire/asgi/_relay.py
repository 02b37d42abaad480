"""An answer made of ready-made chunks."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import UpstreamError
from tokenwire._native import DeltaAggregator, dumps
from tokenwire._request import Request
from tokenwire.asgi._client_api import OPENAI
from tokenwire.asgi._echo import no_prompt_logprobs, wants_prompt_logprobs
from tokenwire.asgi._failure import dynamo_error
from tokenwire.asgi._whole import as_chunks, is_whole_response


class Relay:
    """Streams chunks unchanged, or aggregates them. An error chunk is the last."""

    def __init__(self, request: Request) -> None:
        self.failed = False
        self._begun = False
        self._streams_deltas = False
        self._choices = request.n * (len(request.prompts) or 1)
        self._finishes = 0
        self._owes_prompt_logprobs = wants_prompt_logprobs(request)
        self._limits = request.limits
        self._wants_usage = (request.body.get("stream_options") or {}).get("include_usage")
        self._aggregator = None if request.stream else DeltaAggregator(limits=request.limits)

    @property
    def complete(self) -> bool:
        return self._finishes >= self._choices

    def push(self, chunk: dict[str, Any]) -> bytes:
        if not (self._scan(chunk) and self._begun):
            self._examine(chunk)
        if self._owes_prompt_logprobs and _has_prompt_logprobs(chunk):
            self._owes_prompt_logprobs = False
        if self._aggregator is not None:
            self._aggregator.push(chunk)
            return b""
        # After deltas, a whole message is a summary of them, as Perplexity sends.
        if not self._streams_deltas and chunk.get("choices"):
            if not self.failed and is_whole_response(chunk):
                return b"".join(map(self._frame, as_chunks(chunk)))
            self._streams_deltas = True
        return self._frame(chunk)

    def _frame(self, chunk: dict[str, Any]) -> bytes:
        if chunk.get("usage") and not (self._wants_usage or chunk.get("choices") or self.failed):
            # A client that did not ask for this chunk is likely to look at its first choice.
            return b""
        return b"data: %b\n\n" % dumps(chunk)

    def close(self) -> bytes:
        if self._owes_prompt_logprobs and not self.failed:
            raise no_prompt_logprobs()
        return OPENAI.ending if self._aggregator is None else self._aggregator.finish().to_json()

    def _examine(self, chunk: dict[str, Any]) -> None:
        """The aggregator knows every form of chunk and error, but costs too much for each one."""
        judge = DeltaAggregator(limits=self._limits)
        try:
            judge.push(chunk)
        except UpstreamError as error:
            # Dynamo's own error object holds diagnostics, so it is never relayed.
            if not self._begun or dynamo_error(error.body):
                raise
            self.failed = True
        if not self._begun:
            # This refuses an object that is no chunk. Later ones are extras, such as pings.
            judge.finish()
            self._begun = True

    def _scan(self, chunk: dict[str, Any]) -> bool:
        """Counts the choices that finish, and tells whether the chunk is an ordinary one."""
        choices = chunk.get("choices")
        if type(choices) is not list:
            return False
        for choice in choices:
            if type(choice) is not dict or choice.get("error") is not None:
                return False
            if choice.get("finish_reason"):
                self._finishes += 1
        return "error" not in chunk


def _has_prompt_logprobs(chunk: dict[str, Any]) -> bool:
    places = (chunk, *(chunk.get("choices") or ()))
    return any(isinstance(each, dict) and each.get("prompt_logprobs") for each in places)
