"""Holds what the app itself writes that depends on the client's API.

Everything else in a response comes from a `DeltaGenerator` or a `Relay`.
"""

from __future__ import annotations

from dataclasses import replace

from starlette.responses import Response

from tokenwire._errors import error_body, error_type, http_error_body
from tokenwire._native import encode_sse
from tokenwire.asgi._failure import Failure

# The last bytes of a stream of chat or completions chunks, or of the mock's `/generate`.
END_OF_CHUNKS = b"data: [DONE]\n\n"
KEEP_ALIVE_COMMENT = b": keep-alive\n\n"
PING = b'event: ping\ndata: {"type":"ping"}\n\n'


def in_terms_of(api: str, failure: Failure) -> Failure:
    """The failure with the status and type by which a client of `api` classifies it."""
    if api != "messages":
        return failure
    is_overloaded = (failure.status, failure.type) == (503, "overloaded_error")
    status = 529 if is_overloaded else failure.status
    return replace(failure, status=status, type=error_type(status, api))


def error_response(api: str, failure: Failure) -> Response:
    told = in_terms_of(api, failure)
    body = http_error_body(api, told.status, told.message, told.type, told.code, told.param)
    return Response(body, told.status, told.headers, "application/json")


def error_chunk(failure: Failure) -> bytes:
    """The frames that end a stream of chunks with an error."""
    body = error_body(failure.message, failure.type, failure.frame_code, failure.param)
    return encode_sse(body) + END_OF_CHUNKS
