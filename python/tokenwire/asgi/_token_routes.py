"""The routes that count, encode and decode tokens, and generate nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire._calls.episode import Episode
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request_fields import TOKEN_IDS, optional, required
from tokenwire._calls.request_parsing import load_object, parse_request
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._client_api import json_response
from tokenwire.asgi._endpoint import Gatekeeper, read_body
from tokenwire.asgi._episodes import episode_in
from tokenwire.asgi._models import Models
from tokenwire.asgi._prompts import check_id, spell, without_blocking


@dataclass(frozen=True, slots=True)
class TokenRoutes:
    """The counts are Anthropic's and OpenAI's. The others have vLLM's form, which lm-eval uses."""

    models: Models
    gatekeeper: Gatekeeper
    limits: Limits
    episodes: Mapping[str, Episode] | None

    def routes(self, bases: list[str]) -> list[Route]:
        routes = []
        for base in bases if self.models.can_count else ():
            routes += [
                Route(f"{base}/v1/messages/count_tokens", self.count_tokens, methods=["POST"]),
                Route(f"{base}/v1/responses/input_tokens", self.input_tokens, methods=["POST"]),
            ]
        if any(model.renderer for model in self.models.all):
            routes += [
                Route("/tokenizer_info", self.tokenizer_info),
                Route("/tokenize", self.tokenize, methods=["POST"]),
                Route("/detokenize", self.detokenize, methods=["POST"]),
            ]
        return routes

    async def count_tokens(self, incoming: Request) -> Response:
        fields, size = await self._read(incoming, "messages")
        # A count has no limit on the answer, which a request must have.
        count = await self._count(fields | {"max_tokens": 1}, "messages", incoming, size)
        return json_response({"input_tokens": count})

    async def input_tokens(self, incoming: Request) -> Response:
        fields, size = await self._read(incoming, "responses")
        count = await self._count(self._with_model(fields), "responses", incoming, size)
        return json_response({"object": "response.input_tokens", "input_tokens": count})

    async def tokenizer_info(self, incoming: Request) -> Response:
        self.gatekeeper.check(incoming)
        renderer = self._renderer(dict(incoming.query_params))
        info = {"chat_template": renderer._source, "model_max_length": renderer.context_length}
        return json_response({"eos_token": None} | renderer._named_tokens | info)

    async def tokenize(self, incoming: Request) -> Response:
        fields, size = await self._read(incoming)
        renderer = self._renderer(fields)
        if fields.get("messages") is not None:
            request = parse_request(self._with_model(fields), limits=self.limits)
        else:
            # No model could answer an empty prompt, but it does have ids.
            given = self._with_model(fields) | {"prompt": "."}
            request = parse_request(given, api="completions", limits=self.limits)
            request.prompt = [required(fields, "prompt", str)]
        ids = (await without_blocking(size, partial(renderer.encode, request))).tolist()
        most = renderer.context_length
        return json_response({"count": len(ids), "max_model_len": most, "tokens": ids})

    async def detokenize(self, incoming: Request) -> Response:
        fields, size = await self._read(incoming)
        renderer = self._renderer(fields)

        def text() -> str:
            ids = required(fields, "tokens", TOKEN_IDS)
            check_id(max(ids, default=0), renderer, "tokens")
            return spell(ids, renderer.vocabulary)

        return json_response({"prompt": await without_blocking(size, text)})

    async def _read(self, incoming: Request, api: str = "chat") -> tuple[dict[str, Any], int]:
        self.gatekeeper.check(incoming, api)
        body = await read_body(incoming, self.limits)
        return load_object(body, self.limits), len(body)

    async def _count(
        self, fields: dict[str, Any], api: WrittenApi, incoming: Request, size: int
    ) -> int:
        episode = episode_in(self.episodes, incoming)
        request = parse_request(fields, api=api, limits=self.limits)
        model = self.models.named(request.model)
        return await model.count_tokens(request, incoming.headers, size, episode)

    def _with_model(self, fields: dict[str, Any]) -> dict[str, Any]:
        """These bodies need not name the model if there is only one."""
        if optional(fields, "model", str) is not None:
            return fields
        if len(self.models.all) > 1:
            raise InvalidRequestError("model is required, since this server has several", "model")
        return fields | {"model": next(iter(self.models.names), "default")}

    def _renderer(self, fields: dict[str, Any]) -> Renderer:
        if (renderer := self.models.named(self._with_model(fields)["model"]).renderer) is None:
            raise InvalidRequestError("this model has no tokenizer here", "model", status=404)
        return renderer
