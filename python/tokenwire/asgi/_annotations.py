"""Writes the annotations that a request asks for in Dynamo's `nvext.annotations`."""

from __future__ import annotations

from collections.abc import Iterable

from tokenwire._calls.request import Request
from tokenwire._native import dumps
from tokenwire.protocol import Annotated, Prologue


def annotation_frames(request: Request, response_id: str, prologues: Iterable[Prologue]) -> bytes:
    """The events that go before the first chunk of a stream. Other APIs have no room for them."""
    if not (
        request.stream and request.client_api == request.api and (wanted := request.annotations)
    ):
        return b""
    values = [("request_id", response_id.removeprefix("chatcmpl-").removeprefix("cmpl-"))]
    for prologue in prologues:
        if prologue.formatted_prompt is not None:
            values.append(("formatted_prompt", prologue.formatted_prompt))
        if prologue.input_token_ids is not None:
            # Dynamo sends the list as a string of JSON.
            values.append(("token_ids", dumps(prologue.input_token_ids).decode()))
    return b"".join(
        Annotated.from_annotation(name, value).to_sse() for name, value in values if name in wanted
    )
