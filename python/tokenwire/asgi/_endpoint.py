"""Serves a route that generates: checks the key, reads the body and starts the exchange."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tokenwire._calls.engine import Engine
from tokenwire._calls.request_parsing import too_large
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._client_api import error_response
from tokenwire.asgi._exchange import Answer, Exchange, answer_nobody, bid_farewell, shutting_down
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._ledger import Entry, Ledger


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
    """An ASGI app. `begin` reads a request's body and headers, and says how to answer it. It puts
    the request in the entry as soon as it can, so that the bill of a refusal names the model."""

    begin: Callable[[bytes, Request, Entry], Awaitable[tuple[Answer, Engine]]]
    api: str
    ledger: Ledger
    gatekeeper: Gatekeeper
    limits: Limits
    keep_alive: float | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, entry = Request(scope, receive), Entry(self.ledger, self.api)
        try:
            self.gatekeeper.check(request, self.api)
            answer, engine = await self.begin(await read_body(request, self.limits), request, entry)
        except ClientDisconnect:
            entry.bill(499, "client_left")
            await answer_nobody(scope, receive, send)
        except asyncio.CancelledError:
            refusal = self._refusal(entry, shutting_down(), "cancelled")
            await bid_farewell(refusal(scope, receive, send))
            raise
        except Exception as error:
            reason = "refused" if isinstance(error, InvalidRequestError) else "engine_error"
            await self._refusal(entry, error, reason)(scope, receive, send)
        else:
            await Exchange(answer, entry, scope, receive, send).run(engine, self.keep_alive)
        finally:
            await entry.close()

    def _refusal(self, entry: Entry, error: Exception, reason: str) -> Response:
        response = error_response(self.api, Failure.of(error))
        entry.bill(response.status_code, reason)
        return response


async def read_body(request: Request, limits: Limits) -> bytes:
    """Starlette's own stream would cost an async generator, and a copy of the body."""
    for name, value in request.scope["headers"]:
        if name == b"content-length" and value.isdigit() and float(value) > limits.request_bytes:
            raise too_large(limits)
    receive, earlier = request.receive, bytearray()
    while (message := await receive())["type"] != "http.disconnect":
        data: bytes = message.get("body", b"")
        if len(earlier) + len(data) > limits.request_bytes:
            raise too_large(limits)
        if not message.get("more_body"):
            return b"".join((earlier, data)) if earlier else data
        earlier += data
    raise ClientDisconnect
