"""Writes an answer from an engine's steps, with a `DeltaGenerator`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import DeltaGenerator
from tokenwire._types.errors import UpstreamError
from tokenwire.asgi._annotations import annotation_frames
from tokenwire.asgi._client_api import in_terms_of
from tokenwire.asgi._echo import Echo, scored_ids, wants_prompt_logprobs
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._prompts import spell
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.protocol import Epilogue, Prologue, StreamingCompletionResponse, StreamingResponse


class StepWriter:
    """The generator is made at the first step, when the prologues have told the prompts' ids."""

    def __init__(
        self, request: Request, generator_options: Mapping[str, Any], stopped: StoppedChoices | None
    ) -> None:
        self.finished = False
        self.generator: DeltaGenerator | None = None
        self._request = request
        self._options = generator_options
        self._stopped = stopped
        self._weight_versions: dict[int, object] = {}
        self.prologues: list[Prologue] = []
        # How often a Responses stream was kept alive before its first step, and under which `id`
        # and `created`. The generator goes on from there.
        self.keep_alives = 0
        self.labels: dict[str, Any] = {}
        self._echo = Echo(request) if request.echo or wants_prompt_logprobs(request) else None

    @property
    def direct(self) -> DeltaGenerator | None:
        """The generator, if an ordinary step needs nothing else done for it."""
        return None if self._echo else self.generator

    def push(self, item: Any) -> bytes:
        if isinstance(item, StreamingResponse) and (item := item.value) is None:
            return b""
        step = item.delta if isinstance(item, StreamingCompletionResponse) else item
        echo, frames = self._echo, b""
        if self.generator is None:
            if has_failed(step):
                raise _error_of(step)
            # This waits for a step, because an engine that yields chunks does its own echo.
            if echo and self._options["vocabulary"] is None:
                echo.refuse_without_vocabulary()
            if isinstance(item, Prologue):
                self.prologues.append(item)
                return b""
        if echo and echo.hold(step):
            return b""
        if self.generator is None:
            self.generator = self._make_generator(step)
            frames = annotation_frames(self._request, self.generator.id, self._told_prompts())
        generator = self.generator
        if echo and not (isinstance(step, Prologue | Epilogue) or has_failed(step)):
            frames += echo.before(step, generator)
        if has_failed(step) and _reported(step, "status_code"):
            # The generator would end the stream with an error that has no status.
            frames += generator.push(replace(step, finish_reason=None))
            self.finished = True
            return frames + self.fail(generator, Failure.of(_error_of(step)))
        self._pass_weight_version(step, generator)
        frames += generator.push(item)
        if self._stopped and not isinstance(step, Prologue | Epilogue):
            self._stopped.note(generator, step)
        self.finished = generator.finished and (echo is None or echo.complete or has_failed(step))
        return frames

    def fail(self, generator: DeltaGenerator, failure: Failure) -> bytes:
        """Ends the generator's stream with the text that it holds, and then the failure."""
        told = in_terms_of(self._request.client_api, failure)
        return generator.error(told.message, type=told.type, code=told.frame_code, param=told.param)

    def _told_prompts(self) -> Iterator[Prologue]:
        """The engine's prologues, or else what the app knows of the prompts."""
        yield from self.prologues
        for ids in () if self.prologues else self._request._prompt_ids:
            yield Prologue(spell(ids, self._options["vocabulary"]), ids.tolist())

    def _pass_weight_version(self, step: Any, generator: DeltaGenerator) -> None:
        """A trainer needs to know which weights made a rollout."""
        if (version := _reported(step, "weight_version")) is not None:
            index = step.index or 0
            if self._weight_versions.get(index) != version:
                self._weight_versions[index] = version
                generator.update(index=index, extra={"weight_version": version})

    def _make_generator(self, step: object) -> DeltaGenerator:
        prompts = self._request._known_prompts() or [[]]
        for number, prologue in enumerate(self.prologues[: len(prompts)]):
            if prologue.input_token_ids is not None:
                prompts[number] = prologue.input_token_ids
        if len(prompts) == 1 and not len(prompts[0]):
            prompts[0] = scored_ids(step)
        prompt = prompts[0] if len(prompts) == 1 else prompts
        generator = self._request.response_generator(prompt=prompt, **self._options, **self.labels)
        if self.prologues and (text := self.prologues[0].formatted_prompt) is not None:
            generator._set_prompt_end(text)
        if (source := self._request._source) is not None and source.is_forced:
            generator._require_call()
        for _ in range(self.keep_alives):
            generator._keep_alive()
        return generator


def has_failed(step: object) -> bool:
    reason = getattr(step, "finish_reason", None) or ""
    return reason.startswith("error") or getattr(step, "err_msg", None) is not None


def _error_of(step: Any) -> UpstreamError:
    message = getattr(step, "err_msg", None) or (step.finish_reason or "").partition(": ")[2]
    return UpstreamError(message or "unknown error", code=_reported(step, "status_code"))


def _reported(step: object, key: str) -> Any:
    data = getattr(step, "engine_data", None)
    return data.get(key) if isinstance(data, Mapping) else None
