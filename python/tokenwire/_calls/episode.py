"""An agent's turns as one sequence of tokens, exactly as they were sampled."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenwire._calls.encoding import as_ids
from tokenwire._calls.renderer import Renderer, salt_of
from tokenwire._calls.request import Request
from tokenwire._native import BegunTurn, DeltaGenerator, Detokenizer, TurnTree
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.options import OutputOptions, StopConditions
from tokenwire._types.responses import ChatCompletion, Message

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

# With these the engine gave up, so what it had sampled is no answer.
_GIVEN_UP = ("abort", "cancelled", "error")
# So many of an answer's last tokens are compared with the template's ending.
_END_TOKENS = 64

# The ids and logprobs of a row and of its prompt, as bytes. Then each turn's start and end, whether
# it is trained on in this row, its finish reason and its extras.
Row = tuple[Sequence[bytes], list[tuple[int, int, bool, str, dict[str, Any]]]]


class Episode:
    """The turns of one agent's run. `stack_rollouts` makes training rows of it.

    A request that continues an earlier turn gets that turn's very tokens in its prompt, and not the
    history rendered again. Turns may be in flight at once, in any threads. See docs/episodes.md.

    Args:
        renderer: The model's template and tokenizer.
        keep_reasoning: Whether old reasoning stays in the prompt, which gives one row. Without
            it, a new branch starts wherever the template or the client drops it.
    """

    def __init__(self, renderer: Renderer, *, keep_reasoning: bool = True) -> None:
        if not isinstance(renderer, Renderer):
            raise TypeError(f"renderer must be a Renderer, not {type(renderer).__name__}")
        self._renderer = renderer
        self._tree = TurnTree(keep_reasoning, renderer._ends)
        # The finish reason and the extras of each turn, by its number in the tree.
        self._endings: list[tuple[str, dict[str, Any]]] = []
        self._lock = threading.Lock()
        # An app adds no turn once the episode holds so many.
        self._most_tokens: int | None = None

    @property
    def branches(self) -> dict[str, int]:
        """How many branches were started for each reason, such as `start`, `history` or `tools`."""
        return dict(Counter(self._tree.branches()))

    def begin(self, request: Request) -> Turn:
        """Returns the turn that answers a request. It is recorded only once it is finished.

        Args:
            request: A request of chat, Messages or Responses.

        Raises:
            InvalidRequestError: As for `Renderer.encode`, or it is a completions request.
        """
        if not isinstance(request, Request):
            kind = type(request).__name__
            raise TypeError(f"request must be what parse_request returns, not {kind}")
        return self._begin(request, self._renderer)

    def _begin(self, request: Request, renderer: Renderer) -> Turn:
        """An app's renderer may read other calls than the episode's own."""
        if request.api != "chat":
            raise InvalidRequestError("an episode needs messages, and not a prompt", "prompt")
        conversation = request._conversation()
        template, encoder = renderer._answerable(conversation), renderer._encoder.native
        begun, prompt = self._tree.begin(
            conversation, template, encoder, renderer._is_trusted, salt_of(request)
        )
        return Turn(self, begun, as_ids(prompt), request)

    def _rows(self) -> list[Row]:
        with self._lock:
            rows, endings = self._tree.rows(), self._endings.copy()
        return [
            (
                (ids, logprobs, prompt, b""),
                [(a, b, is_new, *endings[at]) for at, a, b, is_new in spans],
            )
            for (prompt, ids, logprobs), spans in rows
        ]


class Turn:
    """One request of an episode, until its answer is known. `Episode.begin` makes one.

    Attributes:
        prompt_token_ids: The prompt to sample from.
    """

    def __init__(
        self, _episode: Episode, _begun: BegunTurn, _prompt: NDArray[np.int64], _request: Request
    ) -> None:
        self.prompt_token_ids = _prompt
        self._episode, self._begun = _episode, _begun
        self._request: Request | None = _request

    def finish(
        self,
        token_ids: ArrayLike,
        logprobs: ArrayLike,
        finish_reason: str = "stop",
        extra: Mapping[str, Any] | None = None,
    ) -> Message:
        """Records what the model has sampled, and returns what that says.

        Args:
            token_ids: The sampled ids, with the end token if there is one. Any after that, or after
                one of the request's stop strings, are left out.
            logprobs: The logprob of each id.
            finish_reason: Why the engine stopped. A turn that it gave up, with `abort`, `cancelled`
                or `error`, is not recorded.
            extra: Anything to keep with these tokens, such as `weight_version`.

        Raises:
            ValueError: The ids and the logprobs do not line up, the finish reason is unknown, or
                the turn has been finished before. Nothing is recorded then.
        """
        if (request := self._request) is None:
            raise ValueError("this turn has been finished; begin another for a retry")
        renderer = self._episode._renderer
        model = {
            "vocabulary": renderer.vocabulary,
            "eos": renderer.eos,
            "parsing": renderer.parsing,
        }
        message = self._record(request, model, token_ids, logprobs, finish_reason, extra)
        self._request = None
        return message

    def _record(
        self,
        request: Request,
        model: Mapping[str, Any],
        token_ids: ArrayLike,
        logprobs: ArrayLike,
        finish_reason: str,
        extra: Mapping[str, Any] | None,
        call_ids: Sequence[str] = (),
    ) -> Message:
        """Records one answer. A request for several choices has several.

        `model` has the generator's `vocabulary`, `eos` and `parsing`, and `call_ids` the ids under
        which a client has been sent the calls.
        """
        episode, vocabulary = self._episode, model["vocabulary"]
        ids, values = _lined_up(token_ids, logprobs, len(vocabulary))
        is_given_up = str(finish_reason).partition(":")[0] in _GIVEN_UP
        asked = request.stop_conditions()
        # The engine has kept to the limits on tokens, so only what cuts the text is applied.
        stop = StopConditions(
            stop=asked.stop,
            stop_token_ids=asked.stop_token_ids,
            min_tokens=asked.min_tokens,
            ignore_eos=asked.ignore_eos,
            include_stop_str_in_output=asked.include_stop_str_in_output,
        )
        generator = DeltaGenerator(
            "",
            vocabulary=vocabulary,
            eos=model["eos"],
            prompt=self.prompt_token_ids,
            stop=stop,
            output=_text_options(request),
            parsing=request._parsing(model.get("parsing")),
            stream=False,
            limits=request.limits,
        )
        generator.step(ids, finish_reason="abort" if is_given_up else finish_reason)
        response = generator.response()
        assert isinstance(response, ChatCompletion) and response.usage is not None
        [choice], count = response.choices, response.usage.completion_tokens
        if is_given_up:
            return choice.message
        message, ids, values = choice.message, ids[:count], values[:count]
        for call, id in zip(message.tool_calls or (), call_ids, strict=False):
            call.id = id
        functions = [(it.id, it.function) for it in message.tool_calls or ()]
        calls = [
            (id or "", it.name or "", it.arguments or "")
            for id, it in [*functions, ("", message.function_call)]
            if it is not None
        ]
        end = Detokenizer(vocabulary, skip_special_tokens=False).push(ids[-_END_TOKENS:])
        said = message.reasoning_content or "", message.content or "", calls
        ending = choice.finish_reason or "stop", dict(extra or {})
        with episode._lock:
            sampled = ids.tobytes(), values.tobytes()
            episode._tree.finish(self._begun, sampled, end, ending[0] == "length", said)
            episode._endings.append(ending)
        return message


def _text_options(request: Request) -> OutputOptions:
    """The request's options for the answer, without logprobs, which are kept apart."""
    output = request.output_options()
    output.logprobs = output.prompt_logprobs = output.return_token_ids = None
    return output


def _lined_up(
    token_ids: ArrayLike, logprobs: ArrayLike, vocabulary_size: int
) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
    import numpy as np

    ids, values = np.asarray(token_ids), np.asarray(logprobs, np.float64)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError("token_ids must be a list of integers")
    if values.shape != ids.shape:
        raise ValueError(
            f"there are {ids.size} token_ids, but logprobs has the shape {values.shape}"
        )
    if np.isnan(values).any():
        raise ValueError(f"the logprob of token {np.isnan(values).argmax()} is missing or NaN")
    if ids.size and not 0 <= ids.min() <= ids.max() < vocabulary_size:
        raise ValueError(f"token_ids must be below {vocabulary_size}, the size of the vocabulary")
    return ids.astype(np.uint32), values
