"""Holds what the app itself writes that depends on the client's API.

Everything else in a response comes from a `DeltaGenerator` or a `Relay`.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from starlette.responses import Response

from tokenwire._errors import error_body
from tokenwire._native import encode_sse
from tokenwire.asgi._failure import Failure


@dataclass(frozen=True, slots=True)
class ClientApi:
    # What a silent stream sends to keep its connection open.
    keep_alive: bytes
    # The last bytes of a stream.
    ending: bytes
    # Matches the bytes after which a client may have its whole answer.
    finish_pattern: re.Pattern[bytes]
    # The body of an error response.
    error_body: Callable[[Failure], bytes]
    # The frames that end a stream with an error.
    error_frames: Callable[[Failure], bytes]

    def error_response(self, failure: Failure) -> Response:
        body = self.error_body(failure)
        return Response(body, failure.status, failure.headers, "application/json")


def _openai_error_body(failure: Failure) -> bytes:
    return error_body(failure.message, failure.type, failure.code, failure.param)


def _openai_error_frames(failure: Failure) -> bytes:
    body = error_body(failure.message, failure.type, failure.frame_code, failure.param)
    return encode_sse(body) + OPENAI.ending


# Chat and completions. The mock's `/generate` uses it too.
OPENAI = ClientApi(
    keep_alive=b": keep-alive\n\n",
    ending=b"data: [DONE]\n\n",
    finish_pattern=re.compile(rb'\[DONE\]|"finish_reason": *"'),
    error_body=_openai_error_body,
    error_frames=_openai_error_frames,
)
