"""Request bodies whose prompts no cache has seen."""

from __future__ import annotations

import random
import re
from collections.abc import Mapping
from typing import Any

from tokenwire._native import dumps
from tokenwire.loadgen._checks import MOST_TOKENS, count
from tokenwire.loadgen._endpoint import Api

# With its space, each is one token in common vocabularies and in the mock's.
_WORDS = re.findall(
    r" \w+",
    " the river leaves hills in spring and carries fine sand toward sea land grows flat water"
    " begins to settle year a new bank rises channel take root mud follow boats fish town at"
    " edge of tide",
)
# A chat model would otherwise answer a list of words in one line.
_INSTRUCTION = ". Write a long story"
_INSTRUCTION_TOKENS = 5


class Bodies:
    def __init__(self, api: Api, max_tokens: int, extra: Mapping[str, Any] | None) -> None:
        if not isinstance(extra, Mapping | None):
            raise TypeError(f"extra_body must be a mapping, not {type(extra).__name__}")
        extra = dict(extra or {})
        for name in ("model", "messages", "prompt", "stream", "n"):
            if name in extra:
                raise ValueError(f"the extra body must not set {name!r}")
        fields = {"max_tokens": max_tokens, "stream_options": {"include_usage": True}} | extra
        budget: Any = fields.get("max_completion_tokens") or fields["max_tokens"] or max_tokens
        self.max_tokens = count("the extra body's token limit", budget, most=MOST_TOKENS)
        self._fields = {name: value for name, value in fields.items() if value is not None}
        # A value that is not JSON should fail now, not on each request.
        dumps(self._fields)
        self._api = api
        # Unseeded, or a second run would find the first one's prompts in the server's cache.
        self._random = random.Random()

    def make(self, model: str, prompt_tokens: int) -> bytes:
        instructed = self._api == "chat" and prompt_tokens > 2 * _INSTRUCTION_TOKENS
        words = self._random.choices(_WORDS, k=prompt_tokens - _INSTRUCTION_TOKENS * instructed)
        text = "".join(words) + _INSTRUCTION * instructed
        body = {"model": model, "stream": True, **self._fields}
        if self._api == "chat":
            return dumps(body | {"messages": [{"role": "user", "content": text}]})
        return dumps(body | {"prompt": text})
