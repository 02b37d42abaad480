"""An engine that plays prepared answers."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from tokenwire._calls.request import Request
from tokenwire._types.errors import DroppedConnectionError, StatusError, UpstreamError
from tokenwire._types.pickling import stored
from tokenwire.protocol import Annotated
from tokenwire.testing._script import with_unused_call_id


@stored
@dataclass(frozen=True, slots=True)
class HTTPFault:
    """A script item that gives an error response, or an error frame once the stream has begun.

    Attributes:
        status: The HTTP status, from 400 to 599.
        message: The error's message.
        headers: Headers to add to the response, such as `retry-after`.

    Raises:
        ValueError: The status is outside that range, or a header is not printable ASCII.
    """

    status: int
    message: str = "scripted fault"
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 400 <= self.status <= 599:
            raise ValueError(f"status must be from 400 to 599, not {self.status}")
        for name, value in self.headers.items():
            if not (isinstance(value, str) and (name + value).isascii()):
                raise ValueError(f"the header {name!r} must be a string of ASCII, not {value!r}")
            if not (name + value).isprintable():
                raise ValueError(f"the header {name!r} must not hold control characters")


@stored
@dataclass(frozen=True, slots=True)
class DropConnection:
    """A script item at which the server hangs up without ending its response."""


class ScriptGate:
    """A script item that holds the stream until `release`, which any thread may call.

    If the gate is discarded unreleased, the stream fails rather than waiting for ever.
    """

    def __init__(self) -> None:
        self._released: Future[bool] = Future()
        # A running future cannot be cancelled, so one cancelled stream leaves the gate usable.
        self._released.set_running_or_notify_cancel()
        weakref.finalize(self, _settle, self._released, False).atexit = False

    def release(self) -> None:
        """Lets the stream go on. Call it from any thread, before or after the stream arrives."""
        _settle(self._released, True)


def _settle(future: Future[bool], released: bool) -> None:
    with suppress(InvalidStateError):
        future.set_result(released)


class ScriptedChatEngine:
    """An engine that answers each request with the next of its scripts, and records the requests.

    Its methods are safe to call from any thread. See docs/testing.md.

    Args:
        scripts: One script for each request. A script is a list of chunks, such as `script`
            returns, and may also hold steps, raw bytes, exceptions, an `HTTPFault`, a
            `DropConnection` or a `ScriptGate`.

    Raises:
        TypeError: A script is not a list of items.
    """

    def __init__(self, scripts: Iterable[Iterable[Any]] = ()) -> None:
        call_ids: set[str] = set()
        self._scripts = deque(_prepare(script, call_ids) for script in scripts)
        self._requests: list[Request] = []
        self._lock = threading.Lock()

    @classmethod
    def with_gated_tail(cls, script: Iterable[Any], split_at: int) -> tuple[Self, ScriptGate]:
        """Makes an engine whose one script pauses, so that a test can look at half a stream.

        Args:
            script: The items of the answer.
            split_at: The position of the first item that waits for the gate.

        Returns:
            The engine, and the gate that lets it go on.

        Raises:
            ValueError: The script has no item at `split_at`.
        """
        items, gate = list(script), ScriptGate()
        if not 0 <= split_at < len(items):
            raise ValueError(
                f"split_at must be at least 0 and below the script's length, {len(items)}, "
                f"not {split_at}"
            )
        return cls([[*items[:split_at], gate, *items[split_at:]]]), gate

    def generate(self, request: Request) -> AsyncIterator[Any]:
        """Returns the items of the next script. It takes the script now, not on the first read.

        Args:
            request: The client's request, which is recorded for `take_requests`.

        Raises:
            UpstreamError: No script is left. The client then gets status 500.
        """
        with self._lock:
            self._requests.append(request)
            if not self._scripts:
                raise UpstreamError("unexpected request: the engine has no script left")
            return _play(self._scripts.popleft())

    def take_requests(self) -> list[Request]:
        """Returns the requests since the last call, in the order in which they came."""
        with self._lock:
            requests, self._requests = self._requests, []
        return requests

    def remaining_scripts(self) -> int:
        """Returns the number of scripts that no request has taken yet."""
        with self._lock:
            return len(self._scripts)


def _prepare(script: Iterable[Any], call_ids: set[str]) -> list[Any]:
    if isinstance(script, str | bytes | Mapping) or not isinstance(script, Iterable):
        raise TypeError(
            f"each script must be a list of items, not {type(script).__name__}; "
            "for one answer, pass [script(...)]"
        )
    items = (with_unused_call_id(item, call_ids) for item in script)
    # Holding a gate itself would keep it from ever being discarded.
    return [item._released if isinstance(item, ScriptGate) else item for item in items]


async def _play(script: list[Any]) -> AsyncIterator[Any]:
    for item in script:
        if isinstance(item, Future):
            if not await asyncio.wrap_future(item):
                raise UpstreamError("the script's gate was discarded without being released")
        elif isinstance(item, HTTPFault):
            error = StatusError(item.message, code=item.status)
            error.headers = item.headers
            raise error
        elif isinstance(item, DropConnection):
            raise DroppedConnectionError("the script drops the connection")
        elif isinstance(item, Exception):
            raise item
        else:
            yield item if isinstance(item, Annotated | bytes) else Annotated.from_data(item)
