"""Holds what the app itself writes that depends on the client's API.

Everything else in a response comes from a `DeltaGenerator` or a `Relay`.
"""

from __future__ import annotations

from dataclasses import replace

from starlette.responses import Response

from tokenwire._native import dumps, encode_sse, http_error, loads
from tokenwire.asgi._failure import Failure

# The last bytes of a stream of chat or completions chunks, or of the mock's `/generate`.
END_OF_CHUNKS = b"data: [DONE]\n\n"
KEEP_ALIVE_COMMENT = b": keep-alive\n\n"
PING = b'event: ping\ndata: {"type":"ping"}\n\n'


def _http_error(api: str, failure: Failure) -> tuple[int, bytes]:
    code = dumps(failure.code)
    return http_error(api, failure.status, failure.message, failure.type, code, failure.param)


def in_terms_of(api: str, failure: Failure) -> Failure:
    """The failure with the type by which a client of `api` classifies it."""
    return replace(failure, type=loads(_http_error(api, failure)[1])["error"]["type"])


def json_response(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")


def error_response(api: str, failure: Failure) -> Response:
    status, body = (failure.status, failure.body) if failure.body else _http_error(api, failure)
    return Response(body, status, failure.headers, "application/json")


def error_chunk(failure: Failure) -> bytes:
    """The frames that end a stream of chunks with an error."""
    _, body = _http_error("chat", replace(failure, code=failure.frame_code))
    return encode_sse(body) + END_OF_CHUNKS
