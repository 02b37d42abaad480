"""Warming a server up, and keeping a sweep within its model's context."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence

from tokenwire.loadgen._endpoint import EndpointError
from tokenwire.loadgen._plan import log

# Sends an unrecorded request of this length. Returns the server's count of its prompt, if any.
Probe = Callable[[int], Awaitable[int | None]]

# Left for the chat template when the server does not count prompts.
_TEMPLATE_TOKENS = 64
# Where some words take several tokens, random prompts of one length differ in their counts.
_SAFE_SHARE = 0.9


async def prepare_sweep(
    lengths: Sequence[int], max_tokens: int, max_model_len: int | None, probe: Probe
) -> Sequence[int]:
    """Sends the warm-up, and returns as many lengths as were given, all of which fit."""
    if max_model_len is None:
        await probe(min(lengths))
        return lengths
    longest = await _longest_prompt(lengths, max_model_len - max_tokens, probe)
    if max(lengths) <= longest:
        return lengths
    # Some servers refuse a request that fills the context exactly.
    longest -= 1
    if longest < 2:
        raise EndpointError(
            f"the model's max_model_len of {max_model_len:,} leaves no room for a prompt "
            f"beside an answer of {max_tokens:,} tokens; lower max_tokens"
        )
    lengths = _shortened(lengths, longest)
    log.warning(
        "the model's max_model_len is %d, so the sweep is shortened to prompts of %s tokens",
        max_model_len,
        ", ".join(map(str, lengths)),
    )
    return lengths


async def _longest_prompt(lengths: Sequence[int], room: int, probe: Probe) -> int:
    """The longest prompt that the server will count as at most `room` tokens."""
    if room < 2:
        return 0
    short = min(*lengths, math.ceil(room / 4))
    if (short_count := await probe(short)) is None:
        return room - min(_TEMPLATE_TOKENS, room // 2)
    # This fits whether the excess is a template's, which is fixed, or grows with the prompt.
    safe = room * short // max(short_count, short)
    if safe >= max(lengths) or short_count <= short:
        return safe
    # A second count tells the two apart.
    long = int(safe * _SAFE_SHARE)
    if long <= short or (long_count := await probe(long)) is None:
        return long
    tokens_per_word = (long_count - short_count) / (long - short)
    if tokens_per_word <= 1:
        return long + room - long_count
    return long + int((room * _SAFE_SHARE - long_count) / tokens_per_word)


def _shortened(lengths: Sequence[int], longest: int) -> list[int]:
    """Keeps the lengths that fit, and spreads the others evenly up to `longest`."""
    kept = [length for length in lengths if length <= longest]
    moved, start = len(lengths) - len(kept), max(kept, default=0)
    if min(kept, default=0) > longest * 3 // 4:
        # Lengths that are crowded at the top would tell little about the slope.
        return sorted([*kept, *(math.ceil(start * (n + 1) / (moved + 1)) for n in range(moved))])
    return [*kept, *(start + math.ceil((longest - start) * (n + 1) / moved) for n in range(moved))]
