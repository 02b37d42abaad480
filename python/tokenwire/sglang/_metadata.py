"""Builds the frames of SGLang's `/generate` for a mock server."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokenwire._types.pickling import stored
from tokenwire.sglang._mock_logprobs import alternatives, logprob

MAX_TOP_LOGPROBS = 20
"""The most alternatives that `LogprobOptions` may ask for."""


@stored
@dataclass(frozen=True, slots=True)
class LogprobOptions:
    """The fields of a `/generate` request that ask for logprobs.

    Attributes:
        return_logprob: Whether the response has logprobs.
        top_logprobs_num: How many alternatives each token gets, at most `MAX_TOP_LOGPROBS`.
        logprob_start_len: The position in the prompt from which its tokens get logprobs too. With
            -1, none of them does.

    Raises:
        TypeError: One of the two numbers is not an int.
        ValueError: One of them is out of range.
    """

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
    """Builds the frames with which a mock answers one `/generate` request.

    Its logprobs are made up from the token ids. It keeps no state between calls.

    Attributes:
        request_id: The id that each frame carries.
        prompt_tokens: The ids of the prompt.
        options: Which logprobs the request asked for.
    """

    request_id: str
    prompt_tokens: Sequence[int]
    options: LogprobOptions = LogprobOptions()

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompt_tokens", tuple(map(int, self.prompt_tokens)))

    def response(
        self, output_ids: Sequence[int], completion_tokens: int, finish_reason: Any = None
    ) -> dict[str, Any]:
        """Returns one frame as a dict, with `output_ids` and `meta_info`.

        Args:
            output_ids: The ids that are new in this frame.
            completion_tokens: The number of tokens so far, including these.
            finish_reason: For the last frame, SGLang's reason, such as `{"type": "length"}`.
        """
        ids = list(map(int, output_ids))
        return {
            "output_ids": ids,
            "meta_info": self.meta_info(ids, completion_tokens, finish_reason),
        }

    def meta_info(
        self, output_ids: Sequence[int], completion_tokens: int, finish_reason: Any = None
    ) -> dict[str, Any]:
        """Returns only the `meta_info` of a frame.

        Args:
            output_ids: The ids that are new in this frame.
            completion_tokens: The number of tokens so far, including these.
            finish_reason: For the last frame, SGLang's reason, such as `{"type": "length"}`. Only
                that frame has the prompt's logprobs.
        """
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
