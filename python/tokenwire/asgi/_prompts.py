"""Gives a request the ids of its prompts, and holds them against the model's context."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from tokenwire._calls.episode import Episode, Turn
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request import Request
from tokenwire._native import Detokenizer, Vocabulary
from tokenwire._types.errors import InvalidRequestError

T = TypeVar("T")

# Up to here, handing the work to a thread would cost about as much as doing it.
_SHORT_BODY_BYTES = 2048


async def without_blocking(body_bytes: int, work: Callable[[], T]) -> T:
    """Does work that grows with a request's body. A renderer releases the GIL for it."""
    return work() if body_bytes <= _SHORT_BODY_BYTES else await asyncio.to_thread(work)


def encode_prompts(request: Request, renderer: Renderer) -> None:
    if request.api == "chat":
        prompts = [renderer.encode(request)]
    else:
        prompts = [renderer._encode_prompt(each, request) for each in request.prompts]
    _give_prompts(request, prompts, renderer)


def begin_turn(request: Request, renderer: Renderer, episode: Episode) -> Turn:
    turn = episode._begin(request, renderer)
    _give_prompts(request, [turn.prompt_token_ids], renderer)
    request._is_recorded = True
    return turn


def _give_prompts(request: Request, prompts: list[Any], renderer: Renderer) -> None:
    param = {"completions": "prompt", "responses": "input"}.get(request.client_api, "messages")
    for ids in prompts:
        if not len(ids):
            raise InvalidRequestError("the prompt has no tokens", param)
        if request.api != "chat":
            check_id(int(ids.max()), renderer, param)
    if (context := renderer.context_length) is not None:
        longest = max(map(len, prompts))
        # Only an echo can do without room for an answer.
        most = context if request.echo and not request.stop_conditions().max_tokens else context - 1
        if longest > most:
            raise _overflow(request, longest, most, context, param)
        request._room = context - longest
    request._prompt_ids = tuple(prompts)


def spell(ids: Any, vocabulary: Vocabulary) -> str:
    """The text of some ids, with their special tokens."""
    detokenizer = Detokenizer(vocabulary, skip_special_tokens=False)
    return detokenizer.push(ids) + detokenizer.flush()


def check_id(id: int, renderer: Renderer, param: str) -> None:
    if id >= (size := len(renderer.vocabulary)):
        message = f"{param} has the token id {id}, but the model has only {size} tokens"
        raise InvalidRequestError(message, param)


def _overflow(
    request: Request, tokens: int, most: int, context: int, param: str
) -> InvalidRequestError:
    """Agents know an overflow by their own API's words, and some read the numbers from them."""
    if request.client_api == "messages":
        message = f"prompt is too long: {tokens} tokens > {most} maximum"
    else:
        message = (
            f"This model's maximum context length is {context} tokens. However, your prompt has "
            f"{tokens} tokens, which leaves no room for an answer."
        )
    return InvalidRequestError(message, param, code="context_length_exceeded")
