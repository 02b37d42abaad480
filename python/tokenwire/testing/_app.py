"""The app behind `serve` and `tokenwire mock`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire._calls.engine import Engine
from tokenwire.asgi import create_app
from tokenwire.asgi._endpoint import Endpoint
from tokenwire.testing._generate import BatchEngine, GenerateAnswer
from tokenwire.testing._mock import MockEngine


def create_test_app(
    engine: Engine | Mapping[str, Engine], *, incremental: bool = False, **options: Any
) -> Starlette:
    """`create_app`, with SGLang's `/generate` and with `/stats` for a mock engine."""
    app = create_app(engine, **options)
    if isinstance(engine, MockEngine):
        # The new routes share the key and the limits of the others.
        sibling = next(
            route.endpoint
            for route in app.routes
            if isinstance(route, Route) and isinstance(route.endpoint, Endpoint)
        )

        async def begin(body: bytes, *_: object) -> tuple[GenerateAnswer, Engine]:
            answer = GenerateAnswer(body, engine.vocabulary, sibling.limits, incremental)
            return answer, BatchEngine(engine)

        endpoint = replace(sibling, begin=begin)
        app.routes.append(Route("/generate", endpoint, methods=["POST"]))

        async def stats(request: Request) -> Response:
            sibling.gatekeeper.check(request)
            return Response(engine.stats().to_json(), media_type="application/json")

        app.routes.append(Route("/stats", stats))
    return app
