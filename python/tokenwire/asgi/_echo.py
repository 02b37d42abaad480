"""What an answer says about its prompt: a completion's `echo`, and `prompt_logprobs`."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import DeltaGenerator
from tokenwire._types.errors import InvalidRequestError, LimitExceededError
from tokenwire.protocol import BackendOutput

# Roughly what Python takes for a step, or for a token or alternative in it.
_OBJECT_BYTES = 256


def wants_prompt_logprobs(request: Request) -> bool:
    """Whether the client asked for the field. `echo` sets the engine's option of that name too."""
    return request._settings().get("prompt_logprobs") is not None


def no_prompt_logprobs() -> InvalidRequestError:
    return InvalidRequestError("this server's engine gives no prompt_logprobs", "prompt_logprobs")


class Echo:
    """If the prompt's logprobs are wanted, a choice's steps wait for the one that has them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._scored = request.echo and request._settings().get("logprobs") is not None
        self._listed = wants_prompt_logprobs(request)
        self._max_tokens = request.stop_conditions().max_tokens
        self._choices = request.n * (len(request.prompts) or 1)
        self._echoed: set[int] = set()
        self._held: dict[int, list[BackendOutput]] = {}
        self._held_tokens: Counter[int] = Counter()
        self._held_bytes = 0

    @property
    def complete(self) -> bool:
        return len(self._echoed) >= self._choices

    def refuse_without_vocabulary(self) -> None:
        if self._request.echo and (self._scored or not isinstance(self._request.prompts[0], str)):
            message = "this server has no vocabulary, so echo needs a text prompt and no logprobs"
            raise InvalidRequestError(message, "echo")

    def hold(self, step: object) -> bool:
        """Keeps the step if the prompt's logprobs are still to come."""
        if not ((self._scored or self._listed) and isinstance(step, BackendOutput)):
            return False
        index = step.index or 0
        if index in self._echoed or step.finish_reason or _engine_data(step, "token"):
            return False
        self._held_tokens[index] += len(step.token_ids)
        if self._max_tokens is not None and self._held_tokens[index] > self._max_tokens:
            return False
        objects = 1 + len(step.token_ids) + sum(map(len, step.top_logprobs or ()))
        self._held_bytes += objects * _OBJECT_BYTES + len(step.text or "")
        if self._held_bytes > (most := self._request.limits.response_bytes):
            message = f"the steps before the prompt's logprobs pass {most} bytes (response_bytes)"
            raise LimitExceededError(message, "response_bytes")
        # An engine may reuse the object for its next step.
        self._held.setdefault(index, []).append(copy.deepcopy(step))
        return True

    def before(self, step: object, generator: DeltaGenerator) -> bytes:
        """The frames of the prompt and of the held steps, if this choice has not had them."""
        index = getattr(step, "index", None) or 0
        if index in self._echoed:
            return b""
        request, frames = self._request, b""
        # A chat response has the field once, and a completion has it on each choice.
        if self._listed and (request.api != "chat" or not self._echoed):
            if not _engine_data(step, "token"):
                raise no_prompt_logprobs()
            ranks = getattr(step, "engine_data", {}).get("input_token_ranks")
            generator.prompt_logprobs(index=index, ranks=ranks, **_prompt_logprobs(step))
        self._echoed.add(index)
        if request.echo:
            prompt = request.prompts[index // request.n]
            scores = _prompt_logprobs(step) if self._scored else {}
            frames = generator.echo(
                prompt if isinstance(prompt, str) else None, index=index, **scores
            )
        return frames + b"".join(map(generator.push, self._held.pop(index, ())))


def scored_ids(step: object) -> list[int]:
    """The prompt's ids, if the step has their logprobs."""
    return [entry[1] for entry in _engine_data(step, "token")]


def _engine_data(step: object, kind: str) -> list[Any]:
    data = getattr(step, "engine_data", None)
    return (data.get(f"input_{kind}_logprobs") if isinstance(data, Mapping) else None) or []


def _prompt_logprobs(step: object) -> dict[str, Any]:
    """The generator's arguments, from SGLang's entries of `[logprob, id, text]`."""
    if not (entries := _engine_data(step, "token")):
        raise ValueError(
            'echo with logprobs needs engine_data["input_token_logprobs"] on a step of each choice'
        )
    arguments: dict[str, Any] = {
        "logprobs": [math.nan if entry[0] is None else entry[0] for entry in entries]
    }
    rows = [row or [] for row in _engine_data(step, "top")]
    if any(rows):
        arguments["top_ids"] = [[entry[1] for entry in row] for row in rows]
        arguments["top_logprobs"] = [
            [-math.inf if entry[0] is None else entry[0] for entry in row] for row in rows
        ]
    return arguments
