"""What a caller asks of an engine. `None` always means "not set"."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._stored import stored
from tokenwire.protocol._codec import OMITTED, U32, Wire

TEMPERATURE_RANGE = (0.0, 2.0)
TOP_P_RANGE = (0.0, 1.0)
FREQUENCY_PENALTY_RANGE = (-2.0, 2.0)
PRESENCE_PENALTY_RANGE = (-2.0, 2.0)

RANGES: dict[str, tuple[float, float]] = {
    "n": (1, 128),
    "best_of": (1, 20),
    "presence_penalty": PRESENCE_PENALTY_RANGE,
    "frequency_penalty": FREQUENCY_PENALTY_RANGE,
    "temperature": TEMPERATURE_RANGE,
    "top_p": TOP_P_RANGE,
    "top_k": (-1, 2**31 - 1),
    "min_p": (0, 1),
    "seed": (-(2**63), 2**63 - 1),
}


@stored
@dataclass(slots=True)
class StopConditions(Wire):
    """When a choice ends. The text of a `stop_token_ids_visible` token stays in the output."""

    max_tokens: U32 | None = None
    min_tokens: U32 | None = None
    stop: list[str] | None = None
    stop_token_ids_hidden: list[U32] | None = None
    ignore_eos: bool | None = None
    include_stop_str_in_output: bool | None = field(default=None, metadata=OMITTED)
    stop_token_ids: list[U32] | None = field(default=None, metadata=OMITTED)
    stop_token_ids_visible: list[U32] | None = field(default=None, metadata=OMITTED)
    max_thinking_tokens: U32 | None = field(default=None, metadata=OMITTED)

    def apply_ignore_eos(self, eos: Iterable[int] | None = None) -> None:
        """If `ignore_eos` is set, takes the `eos` ids out of `stop_token_ids_hidden`.

        Without `eos` that whole list counts as the model's EOS ids, which is what Dynamo puts
        there. Stop strings, `stop_token_ids` and `min_tokens` always stay.
        """
        if self.ignore_eos and self.stop_token_ids_hidden:
            ignored = set(self.stop_token_ids_hidden if eos is None else eos)
            kept = [token for token in self.stop_token_ids_hidden if token not in ignored]
            self.stop_token_ids_hidden = kept or None


@stored
@dataclass(slots=True)
class SamplingOptions(Wire):
    """How an engine picks tokens. tokenwire checks and carries these; it does not sample."""

    n: int | None = None
    best_of: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    use_beam_search: bool | None = None
    length_penalty: float | None = None
    seed: int | None = None
    include_stop_str_in_output: bool | None = field(default=None, metadata=OMITTED)
    guided_decoding: dict[str, Any] | None = field(default=None, metadata=OMITTED)
    logit_bias: dict[U32, float] | None = field(default=None, metadata=OMITTED)
    allowed_token_ids: list[U32] | None = field(default=None, metadata=OMITTED)
    bad_words: list[str] | None = field(default=None, metadata=OMITTED)

    def force_greedy(self) -> None:
        """Clears the penalties and filters, and sets the temperature to 0."""
        self.presence_penalty = self.frequency_penalty = self.repetition_penalty = None
        self.top_p = self.top_k = self.min_p = None
        # An unset temperature would be the engine's default, which is usually 1.
        self.temperature = 0.0

    def validate(self) -> None:
        """Raises `InvalidRequestError` for the first value that is out of range or NaN."""
        for name, (low, high) in RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InvalidRequestError(f"{name} must be from {low} to {high}, not {value}", name)
        if (penalty := self.repetition_penalty) is not None and not 0 < penalty < math.inf:
            message = f"repetition_penalty must be finite and above 0, not {penalty}"
            raise InvalidRequestError(message, "repetition_penalty")
        if self.length_penalty is not None and not math.isfinite(self.length_penalty):
            raise InvalidRequestError("length_penalty must be finite", "length_penalty")
        if self.best_of is not None and self.best_of < (self.n or 1):
            raise InvalidRequestError(f"best_of must be at least n, which is {self.n}", "best_of")


@stored
@dataclass(slots=True)
class OutputOptions(Wire):
    """What a response holds. `logprobs` is the number of alternatives for each token."""

    logprobs: U32 | None = None
    prompt_logprobs: U32 | None = None
    skip_special_tokens: bool | None = None
    formatted_prompt: bool | None = None
    return_token_ids: bool | None = field(default=None, metadata=OMITTED)
    return_tokens_as_token_ids: bool | None = field(default=None, metadata=OMITTED)
    no_stop_trim: bool | None = field(default=None, metadata=OMITTED)


@stored
@dataclass(slots=True)
class ParsingOptions(Wire):
    """The parsers that split a model's text, by name, and what a request wants of them.

    `tools` and `tool_choice` are as in a chat request. `prompt_end` is the last few words of the
    prompt, which show whether it has opened the reasoning. With `parallel_tool_calls=False` only
    the first call is sent, and with `include_reasoning=False` no reasoning is.
    """

    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    tools: list[dict[str, Any]] | None = field(default=None, metadata=OMITTED)
    prompt_end: str | None = field(default=None, metadata=OMITTED)
    tool_choice: str | dict[str, Any] | None = field(default=None, metadata=OMITTED)
    parallel_tool_calls: bool | None = field(default=None, metadata=OMITTED)
    include_reasoning: bool | None = field(default=None, metadata=OMITTED)
