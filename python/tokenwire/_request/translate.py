"""A request in the form of any API, with what that form cannot carry."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError
from tokenwire._request import from_responses, own_api, source, to_messages, to_responses
from tokenwire._request.members import Json
from tokenwire._request.trail import QuietTrail, Trail

if TYPE_CHECKING:
    from tokenwire._request.request import Request

APIS = ("chat", "completions", "messages", "responses")


def check_api(api: str) -> None:
    if api not in APIS:
        raise ValueError(f"api must be chat, completions, messages or responses, not {api!r}")


def body(request: Request, api: str) -> Json:
    """The body for an upstream. It shares objects with the request."""
    if api == "chat" and request._source is not None:
        return request.body
    written = _translate(request, QuietTrail(api))
    if api != request.client_api:
        if request.n > 1:
            raise source.one_choice(api)
        if not written["messages" if api == "messages" else "input"]:
            param = "input" if request.client_api == "responses" else "messages"
            message = f"{param} must have a turn that the {api.title()} API can carry"
            raise InvalidRequestError(message, param)
    return written


def to_json(request: Request, api: str) -> bytes:
    written = body(request, api)
    try:
        return _native.dumps(written, finite=True)
    except ValueError:
        as_it_came = request.body if request._source is None else request._source.body
        if path := _non_finite_path(as_it_came) or _non_finite_path(written):
            raise InvalidRequestError(f"{path} must be a finite number", path) from None
        raise


def _non_finite_path(body: Json) -> str | None:
    """Where a body has NaN or an infinity, which Python's JSON allows and an upstream's may not."""
    pending: list[tuple[str, Any]] = list(body.items())
    # A body that was given as a dict may contain itself.
    seen = set()
    while pending:
        path, value = pending.pop()
        if isinstance(value, float) and not math.isfinite(value):
            return path
        if isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                pending += [(f"{path}.{key}", item) for key, item in value.items()]
            else:
                pending += [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    return None


def dropped(request: Request, api: str) -> list[str]:
    trail = Trail(api)
    _translate(request, trail)
    return trail.outermost()


def _translate(request: Request, trail: Trail) -> Json:
    api, origin = trail.target, request._source
    check_api(api)
    if api == request.client_api:
        return own_api.write(api, request.body if origin is None else origin.body, trail)
    if "completions" in (api, request.api):
        raise ValueError(f"a {request.client_api} request has no {api} form")
    if origin is None or (isinstance(trail, QuietTrail) and "messages" not in origin.bent):
        chat = request.body | {"messages": request.messages}
        if origin is not None and "tools" in origin.bent:
            chat |= from_responses.read_tools(origin.body, trail)
    else:
        # Reading again finds the paths of losses, and keeps what chat alone lacks.
        chat, _ = source.read(origin.api, origin.body, trail)
    if api == "chat":
        return chat
    write = to_messages.write if api == "messages" else to_responses.write
    return write(chat, trail)
