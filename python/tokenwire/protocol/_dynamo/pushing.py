"""What `DeltaGenerator.push` does with anything but a `BackendOutput`."""

from __future__ import annotations

import math
from typing import Any

from tokenwire._native import DeltaGenerator
from tokenwire._types.deltas import TopLogprob
from tokenwire._types.errors import UpstreamError
from tokenwire.protocol._annotated import Annotated
from tokenwire.protocol._dynamo.logprobs import (
    ChatCompletionTokenLogprob,
    LogProbs,
    SequencePositionData,
)
from tokenwire.protocol._dynamo.streaming import (
    Delta,
    Epilogue,
    Prologue,
    StreamingCompletionResponse,
    StreamingResponse,
)
from tokenwire.protocol._logits import top_logprobs
from tokenwire.protocol._steps import BackendOutput, FinishReason, TopTokenLogprob

# Ids from here on tell the core that a token is known only by its bytes.
_PLACEHOLDER_IDS = 1 << 62


def push(generator: DeltaGenerator, output: object) -> bytes:
    match output:
        case Delta():
            return generator.push(_backend_output(output, []))
        case StreamingCompletionResponse(delta, logprobs):
            entries = [*(logprobs.content or ()), *(logprobs.refusal or ())] if logprobs else []
            return generator.push(_backend_output(delta, entries))
        case SequencePositionData():
            return _push_position(generator, output)
        case Prologue():
            return _push_prologue(generator, output)
        case Epilogue():
            return b""
        case StreamingResponse():
            return b"" if output.value is None else generator.push(output.value)
        case Annotated():
            return _push_annotated(generator, output)
    raise TypeError(
        f"output must be a step type of tokenwire.protocol, not {type(output).__name__}"
    )


def _backend_output(delta: Delta, entries: list[ChatCompletionTokenLogprob]) -> BackendOutput:
    finish: str | None = delta.finish_reason or (FinishReason.STOP if delta.is_complete else None)
    if delta.err_msg is not None:
        finish = FinishReason.error(delta.err_msg)
    ids, text = delta.token_ids, delta.text
    if not ids:
        tokens = [entry.token for entry in entries] or delta.tokens or []
        ids = [_PLACEHOLDER_IDS] * len(tokens)
        text = "".join(tokens) if text is None and tokens else text
    output = BackendOutput(
        ids, text=text, finish_reason=finish, stop_reason=delta.stop_reason, index=delta.index
    )
    if delta.usage:
        output.completion_usage = {"prompt_tokens": delta.usage.input_tokens_count}
    if entries:
        spelled: list[Any] = list(map(_spelling, entries))
        output.tokens = spelled
        output.log_probs = [entry.logprob for entry in entries]
        output.top_logprobs = [
            [_ranked(rank, top) for rank, top in enumerate(entry.top_logprobs, 1)]
            for entry in entries
        ]
    return output


def _ranked(rank: int, top: TopLogprob) -> TopTokenLogprob:
    logprob = math.nan if top.logprob is None else top.logprob
    return TopTokenLogprob(rank, _PLACEHOLDER_IDS + rank, top.token, logprob, top.bytes)


def _spelling(entry: ChatCompletionTokenLogprob) -> str | bytes:
    return entry.token if entry.bytes is None else bytes(entry.bytes)


def _push_position(generator: DeltaGenerator, position: SequencePositionData) -> bytes:
    k = generator._alternatives
    if k is None or position.logprobs is None:
        return generator.step(position.token_id)
    logprob, ids, values = _score(position.token_id, position.logprobs, k)
    return generator.step(position.token_id, logprobs=logprob, top_ids=ids, top_logprobs=values)


def _score(token: int, logprobs: LogProbs, k: int) -> tuple[float, Any, Any]:
    """The token's logprob and the best `k`. Raw sparse logits are normalized among themselves."""
    logits, normalized = logprobs.value.value, logprobs.kind == "normalized"
    if logprobs.value.kind == "all":
        ids, values, log_norm = top_logprobs(logits, min(k, len(logits)), normalized=normalized)
        logit = logits[token] if 0 <= token < len(logits) else -math.inf
        return logit - log_norm, ids, values
    by_id = dict(sorted(map(tuple, logits)))
    if not by_id:
        return -math.inf, [], []
    known = list(by_id)
    best, values, log_norm = top_logprobs(
        list(by_id.values()), min(k, len(known)), normalized=normalized
    )
    return by_id.get(token, -math.inf) - log_norm, [known[position] for position in best], values


def _push_prologue(generator: DeltaGenerator, prologue: Prologue) -> bytes:
    frames = b""
    if prologue.formatted_prompt is not None and generator._formatted_prompt:
        frames = generator.push(
            Annotated.from_annotation("formatted_prompt", prologue.formatted_prompt)
        )
    if prologue.input_token_ids is not None:
        generator._set_prompt(prologue.input_token_ids)
    if prologue.formatted_prompt is not None:
        generator._set_prompt_end(prologue.formatted_prompt)
    return frames


def _push_annotated(generator: DeltaGenerator, item: Annotated[Any]) -> bytes:
    # The event is written before the data is taken, so that a refused item changes nothing.
    try:
        item.ok()
    except UpstreamError as error:
        message, kind, code = str(error.message), _error_type(error), error.code
        code = code if isinstance(code, int | str) else None
        return _push_data(generator, item) + generator.error(message, type=kind, code=code)
    event = item.transfer(None).to_sse() if item.is_event() and generator._annotates else b""
    return event + _push_data(generator, item)


def _push_data(generator: DeltaGenerator, item: Annotated[Any]) -> bytes:
    return b"" if item.data is None else generator.push(item.data)


def _error_type(error: UpstreamError) -> str:
    if isinstance(error.type, str) and error.type:
        return error.type
    blames_client = isinstance(error.code, int) and 400 <= error.code < 500
    return "invalid_request_error" if blames_client else "server_error"
