"""An answer made of ready-made chunks."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import UpstreamError
from tokenwire._native import DeltaAggregator, dumps
from tokenwire._request import Request
from tokenwire.asgi._failure import DONE


class Relay:
    """Streams chunks unchanged, or aggregates them. An error chunk is the last."""

    def __init__(self, request: Request) -> None:
        self.failed = False
        self._begun = False
        self._limits = request.limits
        self._wants_usage = (request.body.get("stream_options") or {}).get("include_usage")
        self._aggregator = None if request.stream else DeltaAggregator(limits=request.limits)

    def push(self, chunk: dict[str, Any]) -> bytes:
        if not (self._begun and _is_ordinary(chunk)):
            self._examine(chunk)
        if self._aggregator is not None:
            self._aggregator.push(chunk)
            return b""
        if chunk.get("usage") and not (self._wants_usage or chunk.get("choices") or self.failed):
            # A client that did not ask for this chunk is likely to look at its first choice.
            return b""
        return b"data: %b\n\n" % dumps(chunk)

    def close(self) -> bytes:
        return DONE if self._aggregator is None else self._aggregator.finish().to_json()

    def _examine(self, chunk: dict[str, Any]) -> None:
        """The aggregator knows every form of chunk and error, but costs too much for each one."""
        judge = DeltaAggregator(limits=self._limits)
        try:
            judge.push(chunk)
        except UpstreamError:
            if not self._begun:
                raise
            self.failed = True
        if not self._begun:
            # This refuses an object that is no chunk. Later ones are extras, such as pings.
            judge.finish()
            self._begun = True


def _is_ordinary(chunk: dict[str, Any]) -> bool:
    choices = chunk.get("choices")
    if type(choices) is not list or "error" in chunk:
        return False
    for choice in choices:  # noqa: SIM110 (`all` is slower)
        if type(choice) is not dict or "error" in choice:
            return False
    return True
