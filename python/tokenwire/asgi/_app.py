"""Builds the app and its routes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from tokenwire._calls.engine import Engine
from tokenwire._calls.episode import Episode
from tokenwire._calls.extras import require_extra
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request_parsing import parse_request
from tokenwire._native import Vocabulary
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._bill import Bill
from tokenwire.asgi._client_api import error_response, json_response
from tokenwire.asgi._endpoint import Endpoint, Gatekeeper
from tokenwire.asgi._episodes import EPISODE_PATH, episode_in
from tokenwire.asgi._exchange import Answer
from tokenwire.asgi._failure import Failure, GatewayError
from tokenwire.asgi._ledger import Entry, Ledger
from tokenwire.asgi._models import Model, Models
from tokenwire.asgi._token_routes import TokenRoutes

# Claude Code sends HEAD to one of these to see whether the server is there.
_PROBED_PATHS = ("", "/", "/api/hello")


def create_app(
    engine: Engine | Mapping[str, Engine],
    *,
    model: str | Sequence[str] | None = None,
    renderer: Renderer | None = None,
    episodes: Mapping[str, Episode] | None = None,
    vocabulary: Vocabulary | None = None,
    eos: Sequence[int] = (),
    reasoning_parser: str | None = None,
    tool_call_parser: str | None = None,
    api_key: str | None = None,
    limits: Limits | None = None,
    keep_alive: float | None = 15.0,
    any_model: bool = False,
    max_logprobs: int = 20,
    on_usage: Callable[[Bill], object] | None = None,
    metrics: bool = False,
) -> Starlette:
    """Returns an ASGI app that serves an engine over OpenAI's and Anthropic's HTTP APIs.

    The app checks requests, detokenizes, applies stops, parses calls and writes each response. Run
    it with a server such as uvicorn, or mount it in Starlette or FastAPI. See docs/serving.md.

    Args:
        engine: What makes the tokens: any object with the `generate` method of `Engine`, such as
            an `Upstream`. It may also be a mapping from the names of models to their engines.
        model: The name to serve, or a list of names. A mapping has its own, and an `Upstream`
            without a name is served under its server's.
        renderer: The model's template and tokenizer. The engine then gets `prompt_token_ids`, and
            the vocabulary, `eos` and the parsers default to the renderer's. The default is the
            engine's attribute of this name.
        episodes: Episodes by their ids, which the mapping's owner may add and remove at any time.
            Each records the requests below `/episodes/{id}`. See docs/episodes.md.
        vocabulary: The model's tokens. The default is the engine's attribute of this name.
        eos: The ids with which the model ends an answer. `[]` sets aside the renderer's.
        reasoning_parser: The name of the format in which the model marks its reasoning.
        tool_call_parser: The name of the format in which the model writes its calls.
        api_key: The key that clients must send, on every route that serves or lists a model.
        limits: The bounds on requests and on what a response may keep. The default is `Limits()`.
        keep_alive: The longest silence in a stream that has begun, in seconds. With `None`, no
            keep-alives are sent.
        any_model: Whether requests for other model names are accepted too.
        max_logprobs: The most alternatives that a request may ask for at each token.
        on_usage: Is called once with the `Bill` of each request for an answer, however it ends,
            even if it is refused. It may be async.
        metrics: Whether to serve Prometheus metrics at `/metrics`.

    Raises:
        TypeError: The engine has no `generate` method, or an option has the wrong type.
        ValueError: An option has a wrong value, such as an unknown parser.
    """
    if keep_alive is not None and not keep_alive > 0:
        raise ValueError(f"keep_alive must be above 0 seconds, or None, not {keep_alive}")
    if on_usage is not None and not callable(on_usage):
        raise TypeError(f"on_usage must be callable, not {type(on_usage).__name__}")
    limits = Limits() if limits is None else limits
    gatekeeper = Gatekeeper(api_key)
    if renderer is not None and not isinstance(renderer, Renderer):
        raise TypeError(f"renderer must be a Renderer, not {type(renderer).__name__}")
    has_default_eos = isinstance(eos, tuple) and not eos
    options: dict[str, Any] = {"vocabulary": vocabulary, "eos": None if has_default_eos else eos}
    options |= {"reasoning_parser": reasoning_parser, "tool_call_parser": tool_call_parser}
    is_billed = bool(on_usage or metrics)
    serving = partial(Model, renderer=renderer, options=options, limits=limits, is_billed=is_billed)
    models = Models(engine, model, any_model, serving)
    if episodes is not None:
        if not isinstance(episodes, Mapping):
            raise TypeError(f"episodes must be a mapping, not {type(episodes).__name__}")
        if not any(each.can_record for each in models.all):
            raise ValueError("episodes need a renderer, and an engine that takes token ids")
    # A bad option should fail now, not on each request.
    parse_request({"model": "m", "prompt": "p"}, api="completions", max_logprobs=max_logprobs)
    ledger = Ledger(on_usage, None)

    async def begin(
        api: WrittenApi, body: bytes, incoming: Request, entry: Entry
    ) -> tuple[Answer, Engine]:
        episode = episode_in(episodes, incoming)
        request = parse_request(body, api=api, limits=limits, max_logprobs=max_logprobs)
        entry.request = request
        return await models.named(request.model).begin(
            request, incoming.headers, len(body), episode
        )

    def generating(path: str, api: WrittenApi) -> Route:
        endpoint = Endpoint(partial(begin, api), api, ledger, gatekeeper, limits, keep_alive)
        return Route(path, endpoint, methods=["POST"], name=api)

    async def list_models(incoming: Request) -> Response:
        gatekeeper.check(incoming, api := _likely_api(incoming))
        episode_in(episodes, incoming)
        return json_response(await models.listing(api))

    async def retrieve_model(incoming: Request) -> Response:
        gatekeeper.check(incoming, api := _likely_api(incoming))
        episode_in(episodes, incoming)
        models.named(name := incoming.path_params["name"])
        return json_response(models.card(name, api))

    bases = [""] if episodes is None else ["", EPISODE_PATH]
    routes: list[BaseRoute] = []
    for base in bases:
        routes += [
            generating(f"{base}/v1/chat/completions", "chat"),
            generating(f"{base}/v1/completions", "completions"),
            generating(f"{base}/v1/messages", "messages"),
            generating(f"{base}/v1/responses", "responses"),
            Route(f"{base}/v1/models", list_models),
            Route(f"{base}/v1/models/{{name:path}}", retrieve_model),
            WebSocketRoute(f"{base}/v1/responses", _refuse_websocket),
        ]
    routes.append(Route("/health", _health))
    routes += TokenRoutes(models, gatekeeper, limits, episodes).routes(bases)
    if metrics:
        require_extra("serve", "prometheus_client")
        from tokenwire.asgi._metrics import Metrics

        ledger.metrics = kept = Metrics(models.names)

        async def show_metrics(incoming: Request) -> Response:
            gatekeeper.check(incoming)
            return kept.response()

        routes.append(Route("/metrics", show_metrics))
    refused = (HTTPException, InvalidRequestError, GatewayError, ClientDisconnect)
    handlers: dict[Any, Any] = dict.fromkeys(refused, _refuse)
    return _App(routes=routes, exception_handlers=handlers, lifespan=ledger.lifespan)


class _App(Starlette):
    """Starlette's two error layers wrap every `send`. An `Endpoint` answers its own errors, so it
    is called directly unless the app has been given middleware."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self
        # The stack is built in any case, which tells Starlette that middleware can no longer come.
        self.middleware_stack = self.middleware_stack or self.build_middleware_stack()
        await (self._endpoint_for(scope) or self.middleware_stack)(scope, receive, send)

    def _endpoint_for(self, scope: Scope) -> Endpoint | None:
        path = scope.get("path", "")
        for route in () if self.user_middleware else self.router.routes:
            # Ruling a route out is much quicker than matching it.
            if type(route) is Route and not (route.param_convertors or path.endswith(route.path)):
                continue
            match, found = route.matches(scope)
            if match is Match.FULL:
                if not isinstance(endpoint := found.get("endpoint"), Endpoint):
                    return None
                scope.update(found, route=route)
                return endpoint
        return None


async def _health(request: Request) -> Response:
    return json_response({"status": "ok"})


def _path(request: Request) -> str:
    """The path below the client's base URL, which is the app's own or an episode's."""
    path = str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))
    return re.sub("^/episodes/[^/]+", "", path)


def _likely_api(request: Request) -> str:
    """Whose forms a client expects from a route that belongs to no one API."""
    if "anthropic-version" in request.headers or _path(request).startswith("/v1/messages"):
        return "messages"
    return "chat"


async def _refuse(request: Request, error: Exception) -> Response:
    api = _likely_api(request)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)
    if not isinstance(error, HTTPException):
        return error_response(api, Failure.of(error))
    if request.headers.get("upgrade", "").lower() == "websocket":
        return _no_websockets()
    # This is not a route, which would hide one that is added to the app later.
    if (request.method, error.status_code) == ("HEAD", 404) and _path(request) in _PROBED_PATHS:
        return Response()
    message = f"{error.detail}: {request.method} {request.scope['path'][:200]}"
    headers = error.headers or {}
    failure = Failure(error.status_code, message, "invalid_request_error", headers=headers)
    return error_response(api, failure)


def _no_websockets() -> Response:
    """On this status Codex falls back to HTTP at once. On others it first retries for seconds."""
    message = "this server has no WebSockets; use HTTP"
    return error_response("responses", Failure(426, message, "invalid_request_error"))


async def _refuse_websocket(websocket: WebSocket) -> None:
    await websocket.send_denial_response(_no_websockets())
