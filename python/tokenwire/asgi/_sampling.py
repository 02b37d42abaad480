"""Has an upstream sample token ids, and carries an answer over to the next server if one fails."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tokenwire._calls.request import Request
from tokenwire._calls.request_options import CONSTRAINT_FIELDS
from tokenwire._native import dumps
from tokenwire._types.errors import StreamError, TruncatedStreamError, UpstreamError
from tokenwire._types.responses import CompletionUsage
from tokenwire.asgi._bill import Tally
from tokenwire.asgi._dropped import dropped_header
from tokenwire.asgi._failure import GatewayError
from tokenwire.asgi._token_apis import SAMPLING_FIELDS, TOKEN_APIS, Ask
from tokenwire.protocol import BackendOutput, Prologue

if TYPE_CHECKING:
    from tokenwire.asgi._servers import Reply, Servers

# What the template, the app or both kinds of server follow, and labels that ask for nothing.
_FOLLOWED = {
    *SAMPLING_FIELDS, "n", "seed", "model", "messages", "prompt", "stream",
    "stream_options", "max_tokens", "max_completion_tokens", "min_tokens", "stop", "stop_token_ids",
    "ignore_eos", "include_stop_str_in_output", "no_stop_trim", "skip_special_tokens", "echo",
    "logprobs", "top_logprobs", "prompt_logprobs", "return_token_ids", "return_tokens_as_token_ids",
    "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "documents",
    "reasoning_effort", "include_reasoning", "chat_template_kwargs", "chat_template_args",
    "add_generation_prompt", "continue_final_message", "add_special_tokens", "nvext",
    "user", "metadata", "safety_identifier", "prompt_cache_key", *CONSTRAINT_FIELDS,
}  # fmt: skip


@dataclass(slots=True)
class _Choice:
    index: int
    prompt: list[int]
    ids: list[int] = field(default_factory=list)
    has_ended: bool = False


class Sampling:
    """The engine of one request. The app makes one answer of its steps, whoever sampled them."""

    def __init__(self, servers: Servers, request: Request) -> None:
        if not (prompts := [ids.tolist() for ids in request.all_prompt_token_ids]):
            raise RuntimeError("an Upstream of token ids needs an app with a renderer")
        self._servers = servers
        self._api = api = TOKEN_APIS[servers.api]
        self._n = request.n
        self._choices = [
            _Choice(index, prompts[index // request.n]) for index in range(len(prompts) * request.n)
        ]
        # The position of the server in use.
        self.failovers = 0
        self._context = servers.context_length(0, request.model)
        self._is_taken = False
        dropped = [
            name
            for name, value in request._settings().items()
            if value and name not in _FOLLOWED and name not in api.own_fields
        ]
        if request.client_api != request.api:
            dropped += request.dropped("chat", server="vllm")
        self.headers: Mapping[str, str] = dropped_header(dict.fromkeys(dropped), servers.api)

    def stop_choice(self, request: Request, index: int) -> None:
        self._choices[index].has_ended = True

    async def generate(self, request: Request) -> AsyncGenerator[Any, None]:
        servers = self._servers
        while choices := self._next_choices():
            try:
                async with aclosing(self._sample(request, choices)) as steps:
                    async for step in steps:
                        yield step
            except GatewayError as error:
                if error.reason == "upstream_status_400" and await self._learns_context(request):
                    continue
                if not (servers.moves_on(self.failovers, error) and self._can_go_on(request)):
                    raise
                self.failovers += 1
                self._context = servers.context_length(self.failovers, request.model)

    def complete(self, tally: Tally) -> None:
        """Adds what the app cannot know: a server may have taken the prompt and sampled nothing."""
        tally.failovers = self.failovers
        if self._is_taken and not any(each.ids for each in self._choices):
            count = sum(len(each.prompt) for each in self._choices[:: self._n])
            tally.usage, tally.estimated = CompletionUsage(count, 0, count), False

    def _next_choices(self) -> list[_Choice]:
        """A prompt's choices are sampled together, but each goes on alone once they differ."""
        n = self._n
        first = next((each for each in self._choices if not each.has_ended), None)
        if first is None or first.index % n:
            return [first] if first else []
        siblings = self._choices[first.index : first.index + n]
        return [first] if any(each.ids or each.has_ended for each in siblings) else siblings

    def _can_go_on(self, request: Request) -> bool:
        """A server would start a grammar anew, in the middle of the answer."""
        is_midway = any(each.ids and not each.has_ended for each in self._choices)
        return not (is_midway and request.sampling_options().guided_decoding)

    async def _learns_context(self, request: Request) -> bool:
        """vLLM has no way to ask for all that fits, and refuses more. Its context may be shorter
        than the model's. Returns whether this is news."""
        if self._servers.api != "completions" or self._context:
            return False
        self._context = await self._servers.read_context_length(self.failovers, request.model)
        return bool(self._context)

    async def _ask(self, request: Request, choice: _Choice, n: int) -> Ask:
        stop, sampled = request.stop_conditions(), len(choice.ids)
        prompt = choice.prompt + choice.ids
        # The app cuts what is too much, and a server refuses to sample nothing.
        most = None if stop.max_tokens is None else max(stop.max_tokens - sampled, 1)
        if most is None:
            await self._learns_context(request)
        if (room := self._context - len(prompt)) > 0:
            most = min(most or room, room)
        fewest = max((stop.min_tokens or 0) - sampled, 0)
        scores_prompt = request.output_options().prompt_logprobs is not None and not sampled
        return Ask(prompt, n, most, min(fewest, most or fewest), scores_prompt)

    async def _sample(self, request: Request, choices: list[_Choice]) -> AsyncGenerator[Any, None]:
        servers, ask = self._servers, await self._ask(request, choices[0], len(choices))
        body = dumps(self._api.body(request, ask, servers.model or request.model))
        reply = await servers.send(self.failovers, self._api.path, body, servers.headers)
        try:
            if reply.status != 200:
                raise await servers.refusal(reply, request)
            if not self._is_taken:
                self._is_taken = True
                # This sends a stream's status, after which it can be kept alive.
                for each in self._choices[:: self._n]:
                    yield Prologue(input_token_ids=each.prompt)
            is_continued, reader = bool(choices[0].ids), self._api(ask, request.limits)
            running = len(choices)
            while running:
                data = await reply.read()
                for step in reader.feed(data) if data else reader.flush():
                    if not (choice := choices[step.index or 0]).has_ended:
                        _take(step, choice, is_continued)
                        yield step
                        running -= choice.has_ended
                if running and not data:
                    raise TruncatedStreamError("the stream ended before its choices")
                if running:
                    # A reader keeps an error that followed some steps, and no more bytes may come.
                    reader.feed(b"")
        except GatewayError:
            raise
        except (StreamError, ValueError, LookupError, TypeError, AttributeError) as error:
            # The others come from JSON of the wrong shape.
            raise servers.reported(error, request) from None
        finally:
            await _release(reply, self._choices[-1].has_ended and len(choices) == 1)


def _take(step: BackendOutput, choice: _Choice, is_continued: bool) -> None:
    """Makes a server's step one of the client's choice."""
    if finish := step.finish_reason:
        if finish == "cancelled" or finish.startswith("error"):
            code = (step.engine_data or {}).get("status_code")
            raise UpstreamError(finish.partition(": ")[2] or "the upstream aborted", code=code)
        choice.has_ended = True
    step.index = choice.index
    choice.ids += step.token_ids
    if is_continued:
        # This server counts the answer's beginning as prompt.
        step.completion_usage = None


async def _release(reply: Reply, has_ended: bool) -> None:
    try:
        if has_ended:
            await reply.drain()
    finally:
        reply.close()
