"""Builds the frames of SGLang's `/generate` for a mock server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenwire._mock_logprobs import alternatives, logprob
from tokenwire._stored import stored

MAX_TOP_LOGPROBS = 20


@stored
@dataclass(frozen=True, slots=True)
class LogprobOptions:
    """The logprob fields of a request. A `logprob_start_len` of -1 leaves the prompt out."""

    return_logprob: bool = False
    top_logprobs_num: int = 0
    logprob_start_len: int = -1

    def __post_init__(self) -> None:
        top, start = self.top_logprobs_num, self.logprob_start_len
        for name, value in (("top_logprobs_num", top), ("logprob_start_len", start)):
            if not isinstance(value, int) or isinstance(value, bool):
                raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        if not 0 <= top <= MAX_TOP_LOGPROBS:
            raise ValueError(f"top_logprobs_num must be from 0 to {MAX_TOP_LOGPROBS}, not {top}")
        if start < -1:
            raise ValueError(f"logprob_start_len must be at least -1, not {start}")


@stored
@dataclass(frozen=True, slots=True)
class ResponseMetadata:
    """Builds one request's responses, with logprobs that follow from the ids. Keeps no state."""

    request_id: str
    prompt_tokens: Sequence[int]
    options: LogprobOptions = LogprobOptions()

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompt_tokens", tuple(map(int, self.prompt_tokens)))

    def response(
        self, output_ids: Sequence[int], completion_tokens: int, finish_reason: Any = None
    ) -> dict[str, Any]:
        """A frame for the new `output_ids`. `completion_tokens` is the running total."""
        ids = list(map(int, output_ids))
        return {
            "output_ids": ids,
            "meta_info": self.meta_info(ids, completion_tokens, finish_reason),
        }

    def meta_info(
        self, output_ids: Sequence[int], completion_tokens: int, finish_reason: Any = None
    ) -> dict[str, Any]:
        """The frame's `meta_info`. The prompt's logprobs come only with a `finish_reason`."""
        info = {
            "id": self.request_id,
            "finish_reason": finish_reason,
            "prompt_tokens": len(self.prompt_tokens),
            "completion_tokens": completion_tokens,
        }
        if self.options.return_logprob:
            info |= self._logprobs("output", list(map(int, output_ids)))
            if finish_reason is not None:
                info |= self._input_logprobs()
        return info

    def _input_logprobs(self) -> dict[str, list[Any]]:
        if not self.options.return_logprob or self.options.logprob_start_len < 0:
            return {}
        scored = self.prompt_tokens[self.options.logprob_start_len :]
        lists = self._logprobs("input", scored)
        if scored:
            # Nothing predicts the first token.
            lists["input_token_logprobs"][0][0] = None
            if "input_top_logprobs" in lists:
                lists["input_top_logprobs"][0] = None
        return lists

    def _logprobs(self, side: str, ids: Sequence[int]) -> dict[str, list[Any]]:
        lists: dict[str, list[Any]] = {
            f"{side}_token_logprobs": [[logprob(token), token, None] for token in ids]
        }
        if count := self.options.top_logprobs_num:
            lists[f"{side}_top_logprobs"] = [
                [[value, each, None] for each, value in alternatives(token, count)] for token in ids
            ]
        return lists
