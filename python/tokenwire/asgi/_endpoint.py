"""Serves a route that generates: checks the key, reads the body and starts the exchange."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from tokenwire._engine import Engine
from tokenwire._errors import InvalidRequestError
from tokenwire._limits import Limits
from tokenwire._request.parse import too_large
from tokenwire.asgi._client_api import ClientApi
from tokenwire.asgi._exchange import Answer, Exchange, answer_nobody
from tokenwire.asgi._failure import Failure


class Gatekeeper:
    """Checks the bearer token, if there is a key."""

    def __init__(self, api_key: str | None) -> None:
        if api_key is not None and not (api_key := api_key.strip()):
            raise ValueError("api_key must not be empty; pass None to serve without a key")
        # Digests have one length, so the comparison does not give away the key's.
        self._digest = None if api_key is None else hashlib.sha256(api_key.encode()).digest()

    def check(self, request: Request) -> None:
        if self._digest is None:
            return
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        digest = hashlib.sha256(key.strip().encode("latin-1")).digest()
        if not (hmac.compare_digest(digest, self._digest) and scheme.lower() == "bearer"):
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer <key>'"
            raise InvalidRequestError(message, code="invalid_api_key", status=401)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An ASGI app. `begin` reads a request's body and says how to answer it."""

    begin: Callable[[bytearray], Answer]
    api: ClientApi
    engine: Engine
    gatekeeper: Gatekeeper
    limits: Limits
    keep_alive: float | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self.gatekeeper.check(request)
            answer = self.begin(await self._body(request))
        except InvalidRequestError as error:
            await self.api.error_response(Failure.of(error))(scope, receive, send)
        except ClientDisconnect:
            await answer_nobody(scope, receive, send)
        else:
            await Exchange(answer, self.api, scope, receive, send).run(self.engine, self.keep_alive)

    async def _body(self, request: Request) -> bytearray:
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > self.limits.request_bytes:
            raise too_large(self.limits)
        body = bytearray()
        async for data in request.stream():
            if len(body) + len(data) > self.limits.request_bytes:
                raise too_large(self.limits)
            body += data
        return body
