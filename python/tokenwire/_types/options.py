"""What a caller asks of an engine. `None` always means "not set"."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tokenwire._types.codec import OMITTED, U32, Wire
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.pickling import stored

TEMPERATURE_RANGE = (0.0, 2.0)
"""The lowest and highest `temperature` that a request may have."""
TOP_P_RANGE = (0.0, 1.0)
"""The lowest and highest `top_p` that a request may have."""
FREQUENCY_PENALTY_RANGE = (-2.0, 2.0)
"""The lowest and highest `frequency_penalty` that a request may have."""
PRESENCE_PENALTY_RANGE = (-2.0, 2.0)
"""The lowest and highest `presence_penalty` that a request may have."""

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
    """When a choice ends. A field that is `None` is not set.

    Attributes:
        max_tokens: The most tokens that a choice may have. It then ends with `length`.
        min_tokens: Within this many tokens, a stop string, a stop id or the end token is plain
            output.
        stop: Strings that end a choice.
        stop_token_ids_hidden: Ids that end a choice. Their text is not sent.
        ignore_eos: Whether the choice goes on after the model's end token.
        include_stop_str_in_output: Whether the text of the stop string or stop id stays in the
            output.
        stop_token_ids: More ids that end a choice without their text. `apply_ignore_eos` never
            removes these.
        stop_token_ids_visible: Ids that end a choice after their text is sent.
        max_thinking_tokens: The most tokens of reasoning. It is carried for the engine, and a
            generator does not apply it.
    """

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
        """If `ignore_eos` is set, takes the model's end ids out of `stop_token_ids_hidden`.

        Stop strings, `stop_token_ids` and `min_tokens` always stay.

        Args:
            eos: The model's end ids. Without it, all of `stop_token_ids_hidden` counts as those,
                since that is what Dynamo puts there.
        """
        if self.ignore_eos and self.stop_token_ids_hidden:
            ignored = set(self.stop_token_ids_hidden if eos is None else eos)
            kept = [token for token in self.stop_token_ids_hidden if token not in ignored]
            self.stop_token_ids_hidden = kept or None


@stored
@dataclass(slots=True)
class SamplingOptions(Wire):
    """How an engine picks tokens. tokenwire checks and carries these, but does not sample.

    A field that is `None` is not set, so the engine's default applies.

    Attributes:
        n: The number of choices for each prompt.
        best_of: How many candidates to generate, of which the best `n` are returned.
        presence_penalty: What is taken from the logit of a token that has appeared.
        frequency_penalty: What is taken from it for each time that it has appeared.
        repetition_penalty: The factor by which such a token is penalized. 1 is no penalty.
        temperature: How random the sampling is. 0 always picks the likeliest token.
        top_p: Only the likeliest tokens that add up to this probability are sampled.
        top_k: Only this many of the likeliest tokens are sampled. -1 means all.
        min_p: Only tokens with at least this share of the best one's probability are sampled.
        use_beam_search: Whether to search with beams in place of sampling.
        length_penalty: How a beam's length weighs on its score.
        seed: The seed of the random numbers.
        include_stop_str_in_output: Dynamo's place for the field of `StopConditions`. A request
            gives both the same value.
        guided_decoding: The form that the output must have, under one of the keys `json`, `regex`,
            `choice`, `grammar` and `structural_tag`.
        logit_bias: What to add to the logits of these ids.
        allowed_token_ids: The only ids that may be sampled.
        bad_words: Words that must not be generated.
    """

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
        """Checks that each value is within the range that requests are held to.

        Raises:
            InvalidRequestError: A value is out of range or NaN. `param` names the first such field.
        """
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
    """What a response holds beside its text. A field that is `None` is not set.

    Attributes:
        logprobs: How many alternatives each token gets. With 0, a token has only its own logprob.
        prompt_logprobs: The same for the tokens of the prompt.
        skip_special_tokens: Whether special tokens are left out of the text. They are unless this
            is `False`.
        formatted_prompt: Whether the prompt of a `Prologue` is streamed as an annotation.
        return_token_ids: Whether to add vLLM's `token_ids` and `prompt_token_ids`.
        return_tokens_as_token_ids: Whether logprobs spell each token as `token_id:N`.
        no_stop_trim: SGLang's name for `StopConditions.include_stop_str_in_output`. Either
            keeps the text.
    """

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
    """The parsers that split a model's text, and what a request wants of them.

    A field that is `None` is not set. See docs/formats.md for the names of the formats.

    Attributes:
        reasoning_parser: The name of the format in which the model marks its reasoning.
        tool_call_parser: The name of the format in which the model writes its calls.
        tools: The tools, as in a chat request. Some formats need their schemas to give each
            argument its type.
        prompt_end: The prompt, or its end from the start of the assistant's turn, special tokens
            included. It shows whether the prompt has opened the reasoning.
        tool_choice: As in a chat request. With `"none"`, the markup of a call stays content.
        parallel_tool_calls: With `False`, only the first call is sent.
        include_reasoning: With `False`, the reasoning is counted but not sent.
    """

    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    tools: list[dict[str, Any]] | None = field(default=None, metadata=OMITTED)
    prompt_end: str | None = field(default=None, metadata=OMITTED)
    tool_choice: str | dict[str, Any] | None = field(default=None, metadata=OMITTED)
    parallel_tool_calls: bool | None = field(default=None, metadata=OMITTED)
    include_reasoning: bool | None = field(default=None, metadata=OMITTED)


@dataclass(slots=True)
class RequestParsing(ParsingOptions):
    """`ParsingOptions` with what only a request can tell. The core reads these fields."""

    switches: dict[str, Any] = field(default_factory=dict)
    is_legacy: bool = False
    earlier_calls: int = 0
