"""The episodes of `tokenwire serve`, and the routes that create, collect and delete them."""

from __future__ import annotations

import asyncio
import io
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tokenwire._calls.arrays import stack_rollouts
from tokenwire._calls.episode import Episode
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request_fields import optional
from tokenwire._calls.request_parsing import load_object
from tokenwire._native import dumps
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._client_api import json_response
from tokenwire.asgi._endpoint import Gatekeeper, read_body
from tokenwire.asgi._episodes import EPISODE_PATH, episode_of
from tokenwire.asgi._failure import Failure, GatewayError

_LIMITS = Limits(request_bytes=65536)


class EpisodeStore(Mapping[str, Episode]):
    """Only its age or its owner removes an episode, so that load never costs anyone a rollout."""

    def __init__(self, most: int, most_tokens: int, most_seconds: float) -> None:
        self._most, self._most_tokens, self._most_seconds = most, most_tokens, most_seconds
        # Each with the time at which it expires, the oldest first.
        self._kept: dict[str, tuple[Episode, float]] = {}

    def __getitem__(self, id: str) -> Episode:
        return self._live()[id][0]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._live()])

    def __len__(self) -> int:
        return len(self._live())

    def add(self, episode: Episode) -> str:
        if len(self) >= self._most:
            message = f"this server has its limit of {self._most} episodes; delete one first"
            failure = Failure(429, message, "rate_limit_error", "too_many_episodes")
            raise GatewayError(failure, "refused")
        episode._most_tokens, id = self._most_tokens, f"ep_{secrets.token_hex(16)}"
        self._kept[id] = episode, monotonic() + self._most_seconds
        return id

    def remove(self, id: str) -> None:
        episode_of(self, id)
        del self._kept[id]

    def _live(self) -> dict[str, tuple[Episode, float]]:
        kept, now = self._kept, monotonic()
        while kept and kept[oldest := next(iter(kept))][1] <= now:
            del kept[oldest]
        return kept


@dataclass(frozen=True, slots=True)
class EpisodeRoutes:
    """`renderers` has each model that can have episodes. The one under `None` takes any name."""

    # There is none if the server has several processes.
    store: EpisodeStore | None
    renderers: Mapping[str | None, Renderer]
    gatekeeper: Gatekeeper

    def routes(self) -> list[Route]:
        return [
            Route("/episodes", self.create, methods=["POST"]),
            Route(EPISODE_PATH, self.show),
            Route(EPISODE_PATH, self.delete, methods=["DELETE"]),
            Route(f"{EPISODE_PATH}/rollout.npz", self.collect),
        ]

    async def create(self, incoming: Request) -> Response:
        store = self._store(incoming)
        fields = load_object(await read_body(incoming, _LIMITS) or b"{}", _LIMITS)
        for name in fields.keys() - {"model", "keep_reasoning"}:
            message = f"{name[:200]!r} is unknown; an episode takes model and keep_reasoning"
            raise InvalidRequestError(message)
        renderer = self._renderer(optional(fields, "model", str))
        keeps = optional(fields, "keep_reasoning", bool) is not False
        id = store.add(Episode(renderer, keep_reasoning=keeps))
        return json_response({"id": id, "url": f"{incoming.base_url}episodes/{id}"})

    async def show(self, incoming: Request) -> Response:
        if incoming.method == "HEAD":
            # Claude Code probes its base URL, without a key.
            return Response()
        episode = episode_of(self._store(incoming), id := incoming.path_params["episode"])
        counts = {"turns": len(episode._endings), "tokens": episode._tree.tokens()}
        return json_response({"id": id, **counts, "branches": episode.branches})

    async def collect(self, incoming: Request) -> Response:
        episode = episode_of(self._store(incoming), incoming.path_params["episode"])
        file = await asyncio.to_thread(_as_npz, episode)
        return Response(file, media_type="application/octet-stream")

    async def delete(self, incoming: Request) -> Response:
        self._store(incoming).remove(id := incoming.path_params["episode"])
        return json_response({"id": id, "deleted": True})

    def _store(self, incoming: Request) -> EpisodeStore:
        self.gatekeeper.check(incoming)
        if self.store is None:
            raise InvalidRequestError("episodes live in one process, so they need --workers 1")
        return self.store

    def _renderer(self, model: str | None) -> Renderer:
        if None in self.renderers or (model is None and len({*self.renderers.values()}) == 1):
            return next(iter(self.renderers.values()))
        if model not in self.renderers:
            message = f"model must be one of {', '.join(map(str, self.renderers))}"
            raise InvalidRequestError(message, "model", status=400 if model is None else 404)
        return self.renderers[model]


def _as_npz(episode: Episode) -> memoryview:
    """Only numbers and strings, so that the file loads without pickle."""
    batch = stack_rollouts([episode])
    turns = [(row, span) for row, spans in enumerate(batch.turns) for span in spans]
    prompts, lengths = batch.prompt_token_ids, batch.prompt_lengths
    arrays: dict[str, Any] = {
        "token_ids": batch.token_ids,
        "logprobs": batch.logprobs,
        "loss_mask": batch.loss_mask,
        "lengths": batch.lengths,
        "prompt_token_ids": np.zeros((0, 0), np.int64) if prompts is None else prompts,
        "prompt_lengths": np.zeros(0, np.int64) if lengths is None else lengths,
        "finish_reasons": np.array(batch.finish_reasons, str),
        "turn_rows": np.array([row for row, _ in turns], np.int64),
        "turn_starts": np.array([span.start for _, span in turns], np.int64),
        "turn_ends": np.array([span.end for _, span in turns], np.int64),
        "turn_finish_reasons": np.array([span.finish_reason for _, span in turns], str),
    }
    extras = []
    for number, (_, span) in enumerate(turns):
        own = {key: it for key, it in span.extra.items() if isinstance(it, np.ndarray)}
        arrays |= {f"turn_{number}_{key}": it for key, it in own.items()}
        extras.append(dumps({key: it for key, it in span.extra.items() if key not in own}).decode())
    np.savez(file := io.BytesIO(), turn_extras=np.array(extras, str), **arrays)
    return file.getbuffer()
