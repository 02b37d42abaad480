"""What the plugin knows of its server, and how a request's generator follows from that.

The generator is built from vLLM's final `SamplingParams`, which hold the server's defaults. The
engine enforces the token limit and the stop tokens, so the generator ends a choice sooner only at
a stop string.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokenwire._native import DeltaGenerator, Vocabulary
from tokenwire._types.limits import Limits
from tokenwire._types.options import RequestParsing
from tokenwire.protocol import OutputOptions, ParsingOptions, StopConditions
from tokenwire.vllm import _fallback, _special
from tokenwire.vllm._answer import Submission
from tokenwire.vllm._output_hook import OutputHook

# vLLM shows only the loggers under its own name.
logger = logging.getLogger("vllm.tokenwire")

Api = Literal["chat", "completions", "messages", "responses"]
_MAX_STOPS = Limits().stops
# How much of a long prompt a generator is given.
_END_TOKENS = 1024


@dataclass(slots=True)
class Calls:
    """What a request allows of calls, in chat's terms."""

    tools: list[dict[str, Any]]
    choice: str | dict[str, Any]
    # How many calls the conversation has had. It is counted only if a call is forced.
    earlier: int = 0


class Server:
    """The settings that all requests share. `parser` is vLLM's parser class for chat, if any."""

    def __init__(self, engine: Any, args: Any, parser: Any, version: str) -> None:
        self.engine = engine
        self.version = version
        self.hook: OutputHook | None = None
        self.keep_alive = float(getattr(args, "sse_keep_alive_interval", 0))
        self._stream_interval: int = engine.vllm_config.scheduler_config.stream_interval
        self._parsing = ParsingOptions(
            reasoning_parser=args.structured_outputs_config.reasoning_parser or None,
            tool_call_parser=args.tool_call_parser if args.enable_auto_tool_choice else None,
        )
        config = engine.model_config
        reason = _fallback.for_server(args, config)
        try:
            self._vocabulary = Vocabulary.from_tokenizer(engine.renderer.tokenizer)
        except (TypeError, ValueError):
            reason = "tokenizer"
        else:
            self._eos = _listed(engine.renderer.get_eos_token_id())
            # vLLM adds these to a request's stop tokens only once it is submitted.
            self._other_eos = _listed(config.try_get_generation_config().get("eos_token_id"))
        # Why every request of an API goes to vLLM's handler, if it does.
        for_chat = reason or _fallback.for_parsers(args, config, self._parsing)
        self.fallbacks: dict[Api, str | None] = {
            "chat": for_chat,
            "completions": reason,
            "messages": for_chat,
            "responses": for_chat,
        }
        self._has_parser = parser is not None
        # With such a parser, vLLM holds a forced call to the model's format and not to plain JSON.
        tool_parser = parser and parser.tool_parser_cls
        self._forces_markup = bool(tool_parser and not tool_parser.supports_required_and_named)
        self._dropped: dict[int, str] = {}
        if self.fallbacks["chat"] is None:
            self._dropped = _special.dropped_tokens(parser, engine.renderer.tokenizer)
        if self._dropped:
            self._dropping = _special.vocabulary_hiding(self._dropped, engine.renderer.tokenizer)
            self._drops_after_reasoning = _special.is_on_engine(parser.tool_parser_cls)

    def describe(self) -> str:
        """The line for the log at start-up."""
        ours = ", ".join(api for api, reason in self.fallbacks.items() if reason is None)
        if not ours:
            return f"tokenwire leaves every request to vLLM ({self.fallbacks['completions']})"
        way = "the output hook" if self.hook else "the public generate()"
        line = f"tokenwire answers {ours} through {way} of vLLM {self.version}"
        reason = self.fallbacks["responses"]
        return f"{line}, and leaves the rest to vLLM ({reason})" if reason else line

    def stops_in_dropped_token(self, api: Api, request: Any, submission: Submission) -> bool:
        """Whether a stop could match a token that vLLM drops only after it has looked for stops."""
        params = submission.params
        if not params.stop or not self._drops(api, request, submission):
            return False
        eos, stop = self._stops(params)
        hidden = {*eos, *(stop.stop_token_ids or ())}
        texts = (text for id, text in self._dropped.items() if id not in hidden)
        return any(_special.can_overlap(params.stop, text) for text in texts)

    def generator(
        self,
        api: Api,
        request: Any,
        serving: Any,
        submissions: Sequence[Submission],
        *,
        id: str,
        stream: bool,
        calls: Calls | None,
    ) -> DeltaGenerator:
        """The generator for a request that `serving` has turned into `submissions`."""
        params = submissions[0].params
        prompts = [each.prompt["prompt_token_ids"] for each in submissions]
        eos, stop = self._stops(params)
        drops = self._drops(api, request, submissions[0])
        output = OutputOptions(skip_special_tokens=drops or params.skip_special_tokens)
        # Logprobs and ids would give the reasoning away, so vLLM then sends none at all.
        hides = api != "completions" and self._has_parser and not request.include_reasoning
        if hides:
            params.logprobs = None
        options: dict[str, Any] = {}
        if api in ("chat", "completions"):
            as_ids = request.return_tokens_as_token_ids
            output.logprobs = params.logprobs
            output.return_token_ids = request.return_token_ids and not hides
            output.return_tokens_as_token_ids = (
                serving.return_tokens_as_token_ids if as_ids is None else as_ids
            )
            options = _chunk_options(request.stream_options, serving)
        start = 0
        if len(prompts) == 1 and len(prompts[0]) > _END_TOKENS and not output.return_token_ids:
            # The parsers read the last turn, which is short unless the request prefills it.
            switches = api != "completions" and serving._effective_chat_template_kwargs(request)
            start = -_END_TOKENS if not switches or switches.get("add_generation_prompt") else 0
        generator = DeltaGenerator(
            serving.models.model_name(submissions[0].options.get("lora_request")),
            api=api,
            id=id,
            vocabulary=self._dropping if drops else self._vocabulary,
            prompt=prompts if len(prompts) > 1 else prompts[0][start:],
            prompt_tokens=len(prompts[0]) if start else None,
            n=params.n,
            eos=eos,
            stop=stop,
            output=output,
            parsing=None if api == "completions" else self._parsing_for(request, calls, hides),
            stream=stream,
            stream_interval=max(self._stream_interval, params.stream_interval or 1),
            _usage_per_choice=True,
            _count_reasoning_markers=False,
            _forces_markup=self._forces_markup,
            **options,
        )
        if hides and api == "chat" and request.return_token_ids:
            generator.update(extra={"prompt_token_ids": prompts[0]})
        return generator

    def _drops(self, api: Api, request: Any, submission: Submission) -> bool:
        if api == "completions" or not self._dropped or submission.params.skip_special_tokens:
            return False
        # With thinking off, the reasoning parser sees none of the answer. vLLM 0.32 tells its
        # engine the same of reasoning that is only hidden.
        is_off = submission.options.get("reasoning_ended") and request.include_reasoning
        return self._drops_after_reasoning or not is_off

    def _stops(self, params: Any) -> tuple[list[int], StopConditions]:
        stop = StopConditions(
            stop=_in_list_order(params.stop),
            min_tokens=params.min_tokens,
            include_stop_str_in_output=params.include_stop_str_in_output,
        )
        # The generator needs to know a stop token only to hide its text.
        if params.include_stop_str_in_output:
            return [], stop
        eos, other_eos = ([], []) if params.ignore_eos else (self._eos, self._other_eos)
        stop.stop_token_ids = [*(params.stop_token_ids or ()), *other_eos]
        return eos, stop

    def _parsing_for(self, request: Any, calls: Calls | None, hides: bool) -> ParsingOptions:
        parsing = RequestParsing(self._parsing.reasoning_parser, include_reasoning=not hides)
        if calls and self._parsing.tool_call_parser:
            parsing.tool_call_parser = self._parsing.tool_call_parser
            parsing.tools, parsing.tool_choice = calls.tools, calls.choice
            parsing.parallel_tool_calls = request.parallel_tool_calls
            parsing.earlier_calls = calls.earlier
        return parsing


def _chunk_options(asked: Any, serving: Any) -> dict[str, Any]:
    """The generator's arguments that only chat and completions have."""
    forced = serving.enable_force_include_usage
    include_usage = forced or bool(asked and asked.include_usage)
    return {
        "include_usage": include_usage,
        "continuous_usage": forced or (include_usage and bool(asked.continuous_usage_stats)),
        "reasoning_field": "reasoning",
        "system_fingerprint": serving.system_fingerprint,
    }


def _in_list_order(stops: Sequence[str]) -> list[str]:
    """Of stops that end together, vLLM takes the first in the list and the generator the longest.

    They agree once each stop that ends with an earlier one, and so can never win, is left out.
    """
    # The generator refuses so many anyway, and comparing them all would be slow.
    if len(stops) > _MAX_STOPS:
        return list(stops)
    return [stop for at, stop in enumerate(stops) if not stop.endswith(tuple(stops[:at]))]


def _listed(ids: int | Sequence[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or ())


def byte_setting(name: str, default: int) -> int:
    """The size that an environment variable gives."""
    given = os.environ.get(name) or str(default)
    if not given.isdecimal() or int(given) == 0:
        raise ValueError(f"{name} must be a positive number of bytes, not {given!r}")
    return int(given)
