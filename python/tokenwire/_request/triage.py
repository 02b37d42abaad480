"""Which checks a body needs. Most bodies have a few plain numbers and none of the other options.

Nothing is refused here. A check is skipped only if each field that it reads is missing, null, or a
number that no other field can make wrong. The rest is left to the check, which names the fault.
"""

from __future__ import annotations

from tokenwire._request.fields import Body
from tokenwire._request.guides import GUIDE_FIELDS
from tokenwire._request.options import MAX_TOKENS, SAMPLING_FIELDS
from tokenwire.protocol._options import RANGES

# The fields that each check reads from a body that has none of them. A test holds these complete.
STOPPING = frozenset(
    ("max_tokens", "max_completion_tokens", "min_tokens", "thinking_token_budget", "nvext")
) | {"stop", "stop_token_ids", "ignore_eos", "include_stop_str_in_output"}
OUTPUT = frozenset(
    ("logprobs", "top_logprobs", "prompt_logprobs", "skip_special_tokens", "nvext")
) | {"return_token_ids", "return_tokens_as_token_ids", "no_stop_trim"}
FLAGS = frozenset(("echo", "parallel_tool_calls", "include_reasoning"))
SAMPLING = GUIDE_FIELDS | {*SAMPLING_FIELDS, "logit_bias", "nvext"}

_CHECKED = STOPPING | OUTPUT | FLAGS | SAMPLING

# The types and the range within which a field is right whatever the others are. That leaves out
# `best_of`, which depends on `n`.
SAFE_VALUES: dict[str, tuple[tuple[type, ...], float, float]] = {
    name: ((SAMPLING_FIELDS[name], int), *RANGES[name]) for name in RANGES if name != "best_of"
} | {
    "max_tokens": ((int,), 1, MAX_TOKENS),
    "max_completion_tokens": ((int,), 1, MAX_TOKENS),
    "ignore_eos": ((bool,), False, True),
}
_NEVER_SAFE = ((), 0, 0)


def doubtful_fields(body: Body) -> list[str]:
    """The options in `body` that only their check can judge."""
    doubtful = []
    for name in _CHECKED.intersection(body):
        value = body[name]
        kinds, low, high = SAFE_VALUES.get(name, _NEVER_SAFE)
        if not (type(value) in kinds and low <= value <= high) and value is not None:
            doubtful.append(name)
    return doubtful
