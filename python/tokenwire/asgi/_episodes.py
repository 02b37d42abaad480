"""Finds the episode that a URL names, and records in it what the engine samples for a client."""

from __future__ import annotations

import copy
import math
from array import array
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from starlette.requests import Request

from tokenwire._calls.arrays import with_arrays
from tokenwire._calls.episode import Episode, Turn
from tokenwire._native import DeltaAggregator, DeltaGenerator
from tokenwire._types.errors import InvalidRequestError, StreamError, UpstreamError
from tokenwire._types.responses import ChatCompletion
from tokenwire.asgi._answer import EngineAnswer
from tokenwire.asgi._bill import Tally
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._steps import has_failed
from tokenwire.protocol import (
    Annotated,
    BackendOutput,
    Epilogue,
    Prologue,
    StreamingCompletionResponse,
    StreamingResponse,
)

EPISODE_PATH = "/episodes/{episode}"
# What `engine_data` has for the app itself.
_NOT_EXTRAS = ("status_code", "input_token_logprobs", "input_top_logprobs", "input_token_ranks")


def episode_of(episodes: Mapping[str, Episode], id: str) -> Episode:
    try:
        episode = episodes[id]
    except KeyError:
        message = f"the episode {id[:200]!r} does not exist"
        raise InvalidRequestError(message, code="episode_not_found", status=404) from None
    if not isinstance(episode, Episode):
        raise TypeError(f"episodes must hold Episodes, not {type(episode).__name__}")
    return episode


def episode_in(episodes: Mapping[str, Episode] | None, incoming: Request) -> Episode | None:
    """The episode of a request, if it has come to the URL of one."""
    if episodes is None or (id := incoming.path_params.get("episode")) is None:
        return None
    return episode_of(episodes, id)


def check_room(episode: Episode) -> None:
    if (most := episode._most_tokens) is not None and episode._tree.tokens() >= most:
        message = f"this episode is full: it has reached its limit of {most} tokens"
        raise InvalidRequestError(message, code="episode_full")


@dataclass(slots=True)
class _Sampled:
    """All that the engine has given for one choice, which may go on past the app's cut."""

    ids: array[int] = field(default_factory=lambda: array("I"))
    logprobs: array[float] = field(default_factory=lambda: array("d"))
    extra: dict[str, Any] = field(default_factory=dict)


class RecordedAnswer:
    """An `Answer` that becomes a turn when it is closed. One that fails or is left never is."""

    def __init__(self, answer: EngineAnswer, turn: Turn, options: Mapping[str, Any]) -> None:
        self.request, self.stopped, self.headers = answer.request, answer.stopped, answer.headers
        self.finished = False
        self._answer, self._turn, self._options = answer, turn, options
        self._choices = [_Sampled() for _ in range(self.request.n)]
        # Reads a stream as its client does, to learn the ids that its calls were given.
        self._reader = DeltaAggregator(limits=self.request.limits)

    @property
    def may_be_complete(self) -> bool:
        return False

    def push(self, item: Any) -> bytes:
        frames = self._answer.push(self._taken(item))
        self.finished = self._answer.finished
        return self._sent(frames)

    def close(self) -> bytes:
        # Recording may fail, and a stream can say so only until it is closed. A whole answer may
        # fail as it is written, and must not have been recorded then.
        body = None if self.request.stream else self._answer.close()
        if (generator := self._answer.generator) is not None:
            self._record(generator)
        return self._answer.close() if body is None else body

    def fail(self, failure: Failure) -> bytes:
        return self._answer.fail(failure)

    def keep_alive(self) -> bytes:
        return self._sent(self._answer.keep_alive())

    def tally(self) -> Tally:
        return self._answer.tally()

    def _sent(self, frames: bytes) -> bytes:
        if frames:
            with suppress(StreamError):
                self._reader.feed(frames)
        return frames

    def _taken(self, item: Any) -> Any:
        """Keeps an item's tokens, and returns what the client's answer is to be written from."""
        if isinstance(item, Annotated):
            has_step = item.data is not None and not (item.error or item.is_error())
            return replace(item, data=self._taken(item.data)) if has_step else item
        step = item.value if isinstance(item, StreamingResponse) else item
        step = step.delta if isinstance(step, StreamingCompletionResponse) else step
        if isinstance(step, Prologue):
            ids = step.input_token_ids
            if ids is not None and not np.array_equal(ids, self._turn.prompt_token_ids):
                raise _unrecordable("it did not sample from request.prompt_token_ids")
        elif not (step is None or isinstance(step, Epilogue) or has_failed(step)):
            if not isinstance(step, BackendOutput):
                kind = type(step).__name__
                raise _unrecordable(f"it gave {kind}, not BackendOutput with ids and log_probs")
            index, generator = step.index or 0, self._answer.generator
            if index >= len(self._choices):
                raise _unrecordable(f"it gave choice {index}, which was not asked for")
            if generator is None or generator.status(index).finish_reason is None:
                self._take(step, self._choices[index])
            # The client must be told what the ids say, since that is what it is to send back.
            return step if step.text is None else replace(step, text=None)
        return item

    def _take(self, step: BackendOutput, choice: _Sampled) -> None:
        try:
            ids = array("I", step.token_ids)
            logprobs = array("d", () if step.log_probs is None else step.log_probs)
        except (TypeError, OverflowError):
            raise _unrecordable("a token id or a logprob is missing or not valid") from None
        if len(ids) != len(logprobs):
            raise _unrecordable(f"a step has {len(ids)} token ids and {len(logprobs)} logprobs")
        if any(map(math.isnan, logprobs)):
            raise _unrecordable("a logprob is NaN")
        if ids and max(ids) >= len(self._options["vocabulary"]):
            raise _unrecordable(f"the token id {max(ids)} is not in the vocabulary")
        choice.ids += ids
        choice.logprobs += logprobs
        if step.finish_reason is None:
            if step.text and not ids:
                raise _unrecordable("a step has text and no token ids")
        elif step.finish_reason != "cancelled":
            counted = (step.completion_usage or {}).get("completion_tokens") or 0
            if not choice.ids:
                raise _unrecordable("it gave no token ids")
            if counted > len(choice.ids):
                raise _unrecordable(f"it counted {counted} tokens and gave {len(choice.ids)} ids")
        if isinstance(data := step.engine_data, Mapping):
            extra = {key: it for key, it in data.items() if key not in _NOT_EXTRAS}
            # An engine may reuse its buffers.
            choice.extra |= with_arrays(copy.deepcopy(extra))

    def _record(self, generator: DeltaGenerator) -> None:
        ends = [generator.status(index) for index in range(len(self._choices))]
        if any((end.finish_reason or "error").startswith("error") for end in ends):
            return
        check_room(self._turn._episode)
        told = self._reader.snapshot() if self.request.stream else generator.response()
        call_ids = {
            choice.index: [call.id or "" for call in choice.message.tool_calls or ()]
            for choice in (told.choices if isinstance(told, ChatCompletion) else ())
        }
        for index, (choice, end) in enumerate(zip(self._choices, ends, strict=True)):
            self._turn._record(
                self.request,
                self._options,
                choice.ids[: end.tokens],
                choice.logprobs[: end.tokens],
                end.finish_reason or "stop",
                choice.extra,
                call_ids.get(index, ()),
            )


def _unrecordable(cause: str) -> UpstreamError:
    return UpstreamError(f"the engine's answer cannot be recorded in an episode: {cause}")
