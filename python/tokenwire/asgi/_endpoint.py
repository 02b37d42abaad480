"""Serves a route that generates: checks the key, reads the body and starts the exchange."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from tokenwire._calls.engine import Engine
from tokenwire._calls.request_parsing import too_large
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._client_api import error_response
from tokenwire.asgi._exchange import Answer, Exchange, answer_nobody
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._ledger import Ledger


class Gatekeeper:
    """Checks the key, if there is one. Anthropic's clients may send it as `x-api-key`."""

    def __init__(self, api_key: str | None) -> None:
        if api_key is not None and not (api_key := api_key.strip()):
            raise ValueError("api_key must not be empty; pass None to serve without a key")
        # Digests have one length, so the comparison does not give away the key's.
        self._digest = None if api_key is None else hashlib.sha256(api_key.encode()).digest()

    def check(self, request: Request, api: str = "chat") -> None:
        if self._digest is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        keys, header = [key] if scheme.lower() == "bearer" else [], "Authorization: Bearer <key>"
        if api == "messages":
            keys, header = [*keys, request.headers.get("x-api-key", "")], "x-api-key: <key>"
        digests = [hashlib.sha256(each.strip().encode("latin-1")).digest() for each in keys]
        if not any(hmac.compare_digest(digest, self._digest) for digest in digests):
            message = f"the API key is missing or wrong; send it as '{header}'"
            raise InvalidRequestError(message, code="invalid_api_key", status=401)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An ASGI app. `begin` reads a request's body and headers, and says how to answer it."""

    begin: Callable[[bytearray, Request], Awaitable[tuple[Answer, Engine]]]
    api: str
    ledger: Ledger
    gatekeeper: Gatekeeper
    limits: Limits
    keep_alive: float | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self.gatekeeper.check(request, self.api)
            body = await read_body(request, self.limits)
            answer, engine = await self.begin(body, request)
        except InvalidRequestError as error:
            if metrics := self.ledger.metrics:
                metrics.count_refusal(self.api, error.status)
            await error_response(self.api, Failure.of(error))(scope, receive, send)
        except ClientDisconnect:
            await answer_nobody(scope, receive, send)
        else:
            exchange = Exchange(answer, self.api, self.ledger, scope, receive, send)
            await exchange.run(engine, self.keep_alive)


async def read_body(request: Request, limits: Limits) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limits.request_bytes:
        raise too_large(limits)
    body = bytearray()
    async for data in request.stream():
        if len(body) + len(data) > limits.request_bytes:
            raise too_large(limits)
        body += data
    return body
