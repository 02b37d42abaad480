"""Answers a client from an upstream of chat, Messages or Responses, with a `Relay`."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING, Any, cast

from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator, dumps, loads
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError, StreamError
from tokenwire.asgi._bill import Tally, tally_of
from tokenwire.asgi._client_api import PING, in_terms_of
from tokenwire.asgi._dropped import dropped_header
from tokenwire.asgi._failure import Failure, GatewayError
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.protocol import ParsingOptions, StopConditions

if TYPE_CHECKING:
    from tokenwire.asgi._servers import Reply, Servers

_PATHS = {"chat": "chat/completions"}
_STOP_PATH = re.compile(r"stop(_sequences)?(\[\d+\])?")
# How long the upstream may go on after a stop that it does not know of, to give its usage.
_AFTER_STOP_SECONDS = 1.0


class RelayedAnswer:
    """One request's `Answer`, and also its engine, whose items are the upstream's bytes."""

    stopped: StoppedChoices | None = None

    def __init__(
        self,
        servers: Servers,
        request: Request,
        headers: Mapping[str, str],
        parsing: ParsingOptions | None = None,
    ) -> None:
        self.request = request
        self.finished = False
        self._servers = servers
        self._api = api = _api_for(servers, request)
        self._body = _body(servers, request, api)
        self._sent_headers = servers.headers_for(request, headers)
        dropped, stop = request.dropped(api, server=servers.server), None
        if any(map(_STOP_PATH.fullmatch, dropped)) and (given := request.stop_conditions()).stop:
            kept = given.include_stop_str_in_output
            stop = StopConditions(stop=given.stop, include_stop_str_in_output=kept)
            dropped = [path for path in dropped if not _STOP_PATH.fullmatch(path)]
        self._awaits_stop = stop is not None
        self._dropped = dropped_header(dropped, api)
        self.headers: Mapping[str, str] = self._dropped
        self._relay = request.relay(model=request.model, stop=stop, parsing=parsing)
        self._failovers = 0
        # Whether a server may have worked on the prompt.
        self._is_taken = False

    async def generate(self, request: Request) -> AsyncGenerator[bytes, None]:
        servers, relay, path = self._servers, self._relay, _PATHS.get(self._api, self._api)
        for number in range(len(servers)):
            reply, is_committed = None, False
            self._failovers, self._is_taken = number, True
            try:
                reply = await servers.send(number, path, self._body, self._sent_headers)
                if reply.status != 200:
                    raise await servers.refusal(reply, request)
                self.headers = self._dropped | reply.passed_headers()
                # This sends a stream's status, after which it can be kept alive.
                yield b""
                opening = await self._opening(reply) if number + 1 < len(servers) else b""
                # Nobody else will be sent the body, and an agent's is large.
                is_committed, self._body = True, b""
                data = opening or await reply.read()
                while data:
                    yield data
                    if self._awaits_stop and relay._has_stopped:
                        self._awaits_stop = False
                        reply.time_out_in(_AFTER_STOP_SECONDS)
                    data = await reply.read()
                return
            except GatewayError as error:
                if relay._has_stopped or relay.done:
                    # Only the usage or the last line is missing.
                    return
                self._is_taken = is_committed or error.reason == "upstream_timeout"
                if not servers.moves_on(number, error) or is_committed:
                    error.failure.headers = {**error.failure.headers, **self._dropped}
                    raise
            finally:
                if reply is not None:
                    try:
                        if relay.done:
                            await reply.drain()
                    finally:
                        reply.close()

    async def _opening(self, reply: Reply) -> bytes:
        """Holds back all that another server could still replace.

        That is a stream up to its first token, and the whole of an answer that is not streamed.
        """
        request, held = self.request, bytearray()
        reader = DeltaAggregator(limits=request.limits)
        try:
            while len(held) < request.limits.event_bytes and not reader.done:
                if not (data := await reply.read()):
                    reader.finish()
                    break
                held += data
                if not request.stream:
                    reader.feed(data)
                elif any(map(_has_token, reader.deltas(data))):
                    break
                if reader.error:
                    raise reader.error
        except StreamError as error:
            if isinstance(error, GatewayError):
                raise
            raise self._servers.reported(error, request) from None
        return bytes(held)

    @property
    def may_be_complete(self) -> bool:
        """The usage follows the finish, and some clients do not wait for it."""
        choices = response.choices if (response := self._told()) else ()
        return bool(choices) and all(choice.finish_reason for choice in choices)

    def push(self, item: bytes) -> bytes:
        relay = self._relay
        frames = relay.feed(item)
        if relay._has_ended:
            self.finished = True
            return self._redacted(frames)
        return frames

    def close(self) -> bytes:
        try:
            return self._redacted(self._relay.close())
        except StreamError as error:
            raise self._servers.reported(error, self.request) from None

    def fail(self, failure: Failure) -> bytes:
        told, relay = in_terms_of(self.request.client_api, failure), self._relay
        frames = relay.fail(told.message, type=told.type, code=told.frame_code)
        return self._redacted(frames + relay.close())

    def keep_alive(self) -> bytes:
        return PING if self.request.client_api == "messages" else self._relay._keep_alive()

    def tally(self) -> Tally:
        relay = self._relay
        if not self._is_taken:
            return Tally(failovers=self._failovers)
        # Messages opens with a count, which only its last event brings up to date.
        is_final = self._api != "messages" or (relay.done and not relay.error)
        tally = tally_of(relay._bill, is_final, self.request, self._told)
        tally.failovers = self._failovers
        if error := relay.error:
            tally.error = self._servers.reported(error, self.request).reason
        return tally

    def _told(self) -> Any:
        try:
            return self._relay.response()
        except StreamError as error:
            return error.partial

    def _redacted(self, frames: bytes) -> bytes:
        if frames and self._relay.error:
            return self._servers.redaction.of_events(frames, self.request)
        return frames


def _has_token(delta: Any) -> bool:
    return bool(delta.content or delta.reasoning_content or delta.tool_calls or delta.refusal)


def _api_for(servers: Servers, request: Request) -> WrittenApi:
    if request.api != "completions":
        return cast(WrittenApi, servers.api)
    if servers.api != "chat":
        raise InvalidRequestError("this model is not served on /v1/completions", "model")
    return "completions"


def _body(servers: Servers, request: Request, api: WrittenApi) -> bytes:
    body = request.to_json(api, model=servers.model, server=servers.server)
    if api == request.client_api == request.api and request.stream:
        # The bill needs the usage, whether or not the client wants to see it.
        if "stream_options" not in (settings := request._settings()):
            return _with_member(body, b'"stream_options":{"include_usage":true}')
        if not (options := settings["stream_options"] or {}).get("include_usage"):
            options = options | {"include_usage": True}
            return dumps(loads(body, request.limits) | {"stream_options": options})
    # The other APIs' providers cache unasked, so their clients mark nothing.
    is_for_anthropic = api == "messages" and servers.server in (None, "anthropic")
    if is_for_anthropic and request.client_api != api and b'"cache_control":' not in body:
        return _with_member(body, b'"cache_control":{"type":"ephemeral"}')
    return body


def _with_member(body: bytes, member: bytes) -> bytes:
    return b"".join((memoryview(body)[: body.rindex(b"}")], b",", member, b"}"))
