"""Builds the app and its routes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from tokenwire._calls.engine import Engine
from tokenwire._calls.request_parsing import parse_request
from tokenwire._native import DeltaGenerator, Vocabulary, dumps
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._answer import ChunkAnswer, EngineAnswer
from tokenwire.asgi._client_api import error_response
from tokenwire.asgi._endpoint import Endpoint, Gatekeeper
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.asgi._translated import TranslatedAnswer
from tokenwire.protocol import ParsingOptions

# Claude Code sends HEAD to one of these to see whether the server is there.
_PROBED_PATHS = ("", "/", "/api/hello")


def create_app(
    engine: Engine,
    *,
    model: str | Sequence[str],
    vocabulary: Vocabulary | None = None,
    eos: Sequence[int] = (),
    reasoning_parser: str | None = None,
    tool_call_parser: str | None = None,
    api_key: str | None = None,
    limits: Limits | None = None,
    keep_alive: float | None = 15.0,
    any_model: bool = False,
    max_logprobs: int = 20,
) -> Starlette:
    """Returns an ASGI app that serves an engine over OpenAI's and Anthropic's HTTP APIs.

    The app checks requests, detokenizes, applies stops, parses calls and writes each response. Run
    it with a server such as uvicorn, or mount it in Starlette or FastAPI. See docs/serving.md.

    Args:
        engine: What makes the tokens: any object with the `generate` method of `Engine`.
        model: The name to serve, or a list of names.
        vocabulary: The model's tokens. The default is the engine's attribute of this name.
        eos: The ids with which the model ends an answer.
        reasoning_parser: The name of the format in which the model marks its reasoning.
        tool_call_parser: The name of the format in which the model writes its calls.
        api_key: The key that clients must send, on every route that serves or lists a model.
        limits: The bounds on requests and on what a response may keep. The default is `Limits()`.
        keep_alive: The longest silence in a stream that has begun, in seconds. With `None`, no
            keep-alives are sent.
        any_model: Whether requests for other model names are accepted too.
        max_logprobs: The most alternatives that a request may ask for at each token.

    Raises:
        TypeError: The engine has no `generate` method, or an option has the wrong type.
        ValueError: An option has a wrong value, such as an unknown parser.
    """
    if not isinstance(engine, Engine):
        raise TypeError(f"engine must have a generate method; {type(engine).__name__} has none")
    stop_choice = getattr(engine, "stop_choice", None)
    if stop_choice is not None and not callable(stop_choice):
        raise TypeError(f"engine.stop_choice must be a method, not {type(stop_choice).__name__}")
    if keep_alive is not None and not keep_alive > 0:
        raise ValueError(f"keep_alive must be above 0 seconds, or None, not {keep_alive}")
    if vocabulary is None and isinstance(own := getattr(engine, "vocabulary", None), Vocabulary):
        vocabulary = own
    limits = Limits() if limits is None else limits
    gatekeeper = Gatekeeper(api_key)
    models = _Models([model] if isinstance(model, str) else list(model), any_model, gatekeeper)
    options: dict[str, Any] = {
        "vocabulary": vocabulary,
        "eos": eos,
    }
    if reasoning_parser is not None or tool_call_parser is not None:
        options["parsing"] = ParsingOptions(reasoning_parser, tool_call_parser)
    # A bad option should fail now, not on each request.
    DeltaGenerator("", limits=limits, **options)
    parse_request({"model": "m", "prompt": "p"}, api="completions", max_logprobs=max_logprobs)

    def begin(api: WrittenApi, body: bytearray) -> EngineAnswer:
        request = parse_request(body, api=api, limits=limits, max_logprobs=max_logprobs)
        models.check(request.model)
        request._check_chat_form()
        stopped = None
        if stop_choice is not None and (request.n > 1 or len(request.prompts) > 1):
            stopped = StoppedChoices(request, stop_choice)
        return (ChunkAnswer if api == request.api else TranslatedAnswer)(request, options, stopped)

    def generating(path: str, api: WrittenApi) -> Route:
        endpoint = Endpoint(partial(begin, api), api, engine, gatekeeper, limits, keep_alive)
        return Route(path, endpoint, methods=["POST"], name=api)

    return _App(
        routes=[
            generating("/v1/chat/completions", "chat"),
            generating("/v1/completions", "completions"),
            generating("/v1/messages", "messages"),
            generating("/v1/responses", "responses"),
            Route("/v1/models", models.listing),
            Route("/v1/models/{name:path}", models.retrieve),
            Route("/health", _health),
        ],
        exception_handlers={HTTPException: _refuse, InvalidRequestError: _refuse},
    )


class _App(Starlette):
    """Starlette's two error layers wrap every `send`. An `Endpoint` answers its own errors, so it
    is called directly unless the app has been given middleware."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self
        # The stack is built in any case, which tells Starlette that middleware can no longer come.
        self.middleware_stack = self.middleware_stack or self.build_middleware_stack()
        await (self._endpoint_for(scope) or self.middleware_stack)(scope, receive, send)

    def _endpoint_for(self, scope: Scope) -> Endpoint | None:
        for route in () if self.user_middleware else self.routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                if not isinstance(endpoint := found.get("endpoint"), Endpoint):
                    return None
                scope.update(found, route=route)
                return endpoint
        return None


class _Models:
    def __init__(self, names: list[str], any_name: bool, gatekeeper: Gatekeeper) -> None:
        if not names or not all(name and isinstance(name, str) for name in names):
            raise ValueError(f"model must be a name or a list of names, not {names}")
        self._names = names
        self._any_name = any_name
        self._gatekeeper = gatekeeper
        self._created = int(time.time())

    def check(self, name: str) -> None:
        if name not in self._names and not self._any_name:
            served = ", ".join(self._names)
            message = f"the model {name[:200]!r} does not exist; this server has {served}"
            raise InvalidRequestError(message, "model", code="model_not_found", status=404)

    async def listing(self, request: Request) -> Response:
        self._gatekeeper.check(request, api := _likely_api(request))
        cards = [self._card(name, api) for name in self._names]
        if api != "messages":
            return _json({"object": "list", "data": cards})
        first, last = self._names[0], self._names[-1]
        return _json({"data": cards, "has_more": False, "first_id": first, "last_id": last})

    async def retrieve(self, request: Request) -> Response:
        self._gatekeeper.check(request, api := _likely_api(request))
        self.check(name := request.path_params["name"])
        return _json(self._card(name, api))

    def _card(self, name: str, api: str) -> dict[str, Any]:
        if api == "messages":
            created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._created))
            card = {"id": name, "type": "model", "display_name": name}
            return card | {"created_at": created, "lifecycle": "active"}
        return {"id": name, "object": "model", "created": self._created, "owned_by": "tokenwire"}


async def _health(request: Request) -> Response:
    return _json({"status": "ok"})


def _path(request: Request) -> str:
    """The path below the place where the app is mounted."""
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))


def _likely_api(request: Request) -> str:
    """Whose forms a client expects from a route that belongs to no one API."""
    if "anthropic-version" in request.headers or _path(request).startswith("/v1/messages"):
        return "messages"
    return "chat"


async def _refuse(request: Request, error: Exception) -> Response:
    api = _likely_api(request)
    if not isinstance(error, HTTPException):
        return error_response(api, Failure.of(error))
    # This is not a route, which would hide one that is added to the app later.
    if (request.method, error.status_code) == ("HEAD", 404) and _path(request) in _PROBED_PATHS:
        return Response()
    message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
    headers = error.headers or {}
    failure = Failure(error.status_code, message, "invalid_request_error", headers=headers)
    return error_response(api, failure)


def _json(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")
