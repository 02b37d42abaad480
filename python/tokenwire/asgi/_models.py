"""The models that an app serves, and how each of them answers."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tokenwire._calls.engine import Engine
from tokenwire._calls.episode import Episode
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator, DeltaGenerator, Vocabulary
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire.asgi._answer import ChunkAnswer, EngineAnswer
from tokenwire.asgi._episodes import RecordedAnswer, check_room
from tokenwire.asgi._exchange import Answer
from tokenwire.asgi._prompts import begin_turn, encode_prompts, without_blocking
from tokenwire.asgi._relayed import RelayedAnswer
from tokenwire.asgi._sampling import Sampling
from tokenwire.asgi._stopped import StopChoice, StoppedChoices
from tokenwire.asgi._translated import TranslatedAnswer
from tokenwire.asgi._upstream import Upstream
from tokenwire.protocol import ParsingOptions


class Model:
    """An engine, with the options of the generators that write its answers."""

    def __init__(
        self,
        engine: Engine,
        renderer: Renderer | None,
        options: Mapping[str, Any],
        limits: Limits,
        is_billed: bool,
    ) -> None:
        if not isinstance(engine, Engine):
            raise TypeError(f"engine must have a generate method; {type(engine).__name__} has none")
        self._stop_choice = stop = getattr(engine, "stop_choice", None)
        if stop is not None and not callable(stop):
            raise TypeError(f"engine.stop_choice must be a method, not {type(stop).__name__}")
        self.upstream = engine if isinstance(engine, Upstream) else None
        self._engine = engine
        self._is_billed = is_billed
        # A subclass with a `generate` of its own is served like any other engine.
        is_plain = getattr(type(engine), "generate", None) is Upstream.generate
        takes_ids = self.upstream is not None and self.upstream._takes_ids
        self._relays, self._samples = is_plain and not takes_ids, is_plain and takes_ids
        if renderer is None and isinstance(own := getattr(engine, "renderer", None), Renderer):
            renderer = own
        if renderer is not None and options["tool_call_parser"] is not None:
            renderer = renderer._with_calls_read()
        if takes_ids and renderer is None:
            raise ValueError("an Upstream of token ids needs a renderer")
        self.renderer = renderer
        # A server that is relayed makes its own prompts, and parses its own answers.
        self._options = _generator_options(options, engine, None if self._relays else renderer)
        # A bad option should fail now, not on each request.
        DeltaGenerator("", limits=limits, **self._options)

    async def begin(
        self, request: Request, headers: Mapping[str, str], body_bytes: int, episode: Episode | None
    ) -> tuple[Answer, Engine]:
        if episode is not None:
            renderer = self._renderer_for(episode)
            check_room(episode)
            request._check_chat_form()
            turn = await without_blocking(
                body_bytes, partial(begin_turn, request, renderer, episode)
            )
            answer, engine = self._generating(request)
            return RecordedAnswer(answer, turn, self._options), engine
        if self.upstream and self._relays:
            relayed = RelayedAnswer(
                self.upstream._servers, request, headers, self._options.get("parsing")
            )
            return relayed, relayed
        request._check_chat_form()
        if self.renderer is not None:
            await without_blocking(body_bytes, partial(encode_prompts, request, self.renderer))
        return self._generating(request)

    @property
    def can_record(self) -> bool:
        return self.renderer is not None and not self._relays

    def _renderer_for(self, episode: Episode) -> Renderer:
        ours, theirs = self.renderer, episode._renderer
        if ours is None or not self.can_record:
            message = "this model is not served from token ids, so it cannot be in an episode"
            raise InvalidRequestError(message, "model")
        if (ours.vocabulary, ours._source) != (theirs.vocabulary, theirs._source):
            message = "this episode was made for a model with another template or tokenizer"
            raise InvalidRequestError(message, "model")
        return ours

    def _generating(self, request: Request) -> tuple[EngineAnswer, Engine]:
        if self.upstream and self._samples:
            sampling = Sampling(self.upstream._servers, request)
            answer = self._answer(request, sampling.stop_choice)
            answer.headers, answer.complete_tally = sampling.headers, sampling.complete
            return answer, sampling
        return self._answer(request, self._stop_choice), self._engine

    def _answer(self, request: Request, stop_choice: StopChoice | None) -> EngineAnswer:
        stopped = None
        if stop_choice is not None and (request.n > 1 or len(request.prompts) > 1):
            stopped = StoppedChoices(request, stop_choice)
        kind = ChunkAnswer if request.client_api == request.api else TranslatedAnswer
        answer = kind(request, self._options, stopped)
        if self._is_billed:
            answer.meter = DeltaAggregator(limits=request.limits)
        return answer

    async def count_tokens(
        self, request: Request, headers: Mapping[str, str], body_bytes: int, episode: Episode | None
    ) -> int:
        if episode is not None:
            begin = partial(episode._begin, request, self._renderer_for(episode))
            return len((await without_blocking(body_bytes, begin)).prompt_token_ids)
        if self.renderer is not None:
            return len(await without_blocking(body_bytes, partial(self.renderer.encode, request)))
        if self.upstream is None:
            raise InvalidRequestError("this model's tokens cannot be counted", "model", status=404)
        return await self.upstream._count_tokens(request, headers)


def _generator_options(
    given: Mapping[str, Any], engine: Engine, renderer: Renderer | None
) -> dict[str, Any]:
    """Each option as it was given, or else as the engine or the renderer has it."""
    known: dict[str, Any] = {"eos": ()}
    if renderer is not None:
        known = {"vocabulary": renderer.vocabulary, "eos": renderer.eos}
        known["reasoning_parser"] = renderer.parsing and renderer.parsing.reasoning_parser
        known["tool_call_parser"] = renderer.parsing and renderer.parsing.tool_call_parser
    if isinstance(own := getattr(engine, "vocabulary", None), Vocabulary):
        known["vocabulary"] = own
    options = {name: known.get(name) if it is None else it for name, it in given.items()}
    reasoning, calls = options.pop("reasoning_parser"), options.pop("tool_call_parser")
    if reasoning is not None or calls is not None:
        options["parsing"] = ParsingOptions(reasoning, calls)
    return options


class Models:
    def __init__(
        self,
        engine: Engine | Mapping[str, Engine],
        model: str | Sequence[str] | None,
        any_model: bool,
        serving: Callable[[Engine], Model],
    ) -> None:
        self._created = int(time.time())
        # The model that answers to every other name.
        self._other: Model | None = None
        if isinstance(engine, Mapping):
            if model is not None or any_model:
                raise ValueError("a mapping of engines takes neither model nor any_model")
            self._by_name = {name: serving(each) for name, each in engine.items()}
        else:
            only = serving(engine)
            if model is None and only.upstream is None:
                raise TypeError("model is required, unless engine is a mapping or an Upstream")
            self._by_name = dict.fromkeys([model] if isinstance(model, str) else model or (), only)
            self._other = only if any_model or model is None else None
        self.names = names = list(self._by_name)
        is_unnamed = model is None and self._other is not None
        if not (is_unnamed or (names and all(name and isinstance(name, str) for name in names))):
            raise ValueError(f"model must be a name or a list of names, not {names}")

    @property
    def can_count(self) -> bool:
        return any(each.upstream or each.renderer for each in self.all)

    @property
    def all(self) -> list[Model]:
        return [*dict.fromkeys(filter(None, (self._other, *self._by_name.values())))]

    def named(self, name: str) -> Model:
        if (found := self._by_name.get(name, self._other)) is None:
            served = ", ".join(self.names)
            message = f"the model {name[:200]!r} does not exist; this server has {served}"
            raise InvalidRequestError(message, "model", code="model_not_found", status=404)
        return found

    async def listing(self, api: str) -> dict[str, Any]:
        names = self.names
        if not names and self._other and self._other.upstream:
            names = await self._other.upstream._model_names()
        cards = [self.card(name, api) for name in names]
        if api != "messages":
            return {"object": "list", "data": cards}
        first, last = (names[0], names[-1]) if names else (None, None)
        return {"data": cards, "has_more": False, "first_id": first, "last_id": last}

    def card(self, name: str, api: str) -> dict[str, Any]:
        if api == "messages":
            created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._created))
            card = {"id": name, "type": "model", "display_name": name}
            return card | {"created_at": created, "lifecycle": "active"}
        return {"id": name, "object": "model", "created": self._created, "owned_by": "tokenwire"}
