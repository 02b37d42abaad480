"""Sorts an engine's items by kind, and joins what is written for each into one response."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator, DeltaGenerator
from tokenwire._types.errors import StreamError
from tokenwire._types.responses import ChatCompletion, Completion
from tokenwire.asgi._annotations import annotation_frames
from tokenwire.asgi._bill import Tally, tally_of
from tokenwire.asgi._chunks import ChunkWriter
from tokenwire.asgi._client_api import END_OF_CHUNKS, KEEP_ALIVE_COMMENT, error_chunk
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._raw import RawBytes
from tokenwire.asgi._steps import StepWriter
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.protocol import Annotated, BackendOutput

NO_OUTPUT = "the engine's stream ended without any output"
# The bytes after which a client may have its whole answer.
_FINISH = re.compile(rb'\[DONE\]|"finish_reason": *"')
# The types of a bare id, and of several. A `bool` is not among them.
_ONE_ID = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_IDS = _ONE_ID | {list, tuple, np.ndarray}


class EngineAnswer(ABC):
    """The `Answer` of `create_app`. Steps are written, and chunks and bytes are relayed."""

    def __init__(
        self, request: Request, generator_options: Mapping[str, Any], stopped: StoppedChoices | None
    ) -> None:
        self.request = request
        self.finished = False
        self.stopped = stopped
        self.headers: Mapping[str, str] = {}
        # Set if there will be a bill. It reads the chunks and bytes, which no generator counts.
        self.meter: DeltaAggregator | None = None
        # Adds what only the engine knows to the tally.
        self.complete_tally: Callable[[Tally], None] | None = None
        self._steps = StepWriter(request, generator_options, stopped)
        self._chunks: ChunkWriter | None = None
        self._raw = RawBytes(request.stream)
        # Set while an ordinary step can go straight to the generator.
        self._direct: DeltaGenerator | None = None

    @property
    def generator(self) -> DeltaGenerator | None:
        """What writes the answer, once the engine has given a step."""
        return self._steps.generator

    def push(self, item: Any) -> bytes:
        generator, kind = self._direct, type(item)
        if kind in _IDS:
            if generator is None or self.stopped:
                return self._push_step(BackendOutput([item] if kind in _ONE_ID else item))
            frames = generator.step(item)
            self.finished = generator.finished
            return frames
        if (
            generator is not None
            and kind is BackendOutput
            and item.finish_reason is None
            and item.engine_data is None
        ):
            frames = generator.push(item)
            self.finished = generator.finished
            if self.stopped:
                self.stopped.note(generator, item)
            return frames
        if isinstance(item, Annotated):
            return self._push_annotated(item)
        if isinstance(item, bytes):
            self._direct = None
            self._measure(item)
            return self._push_bytes(item)
        if hasattr(item, "model_dump"):
            item = item.model_dump(mode="json", exclude_unset=True)
        elif isinstance(item, (ChatCompletion, Completion)):
            item = item.to_dict()
        if not isinstance(item, dict):
            return self._push_step(item)
        self._measure(item)
        return self._push_chunk(item)

    def _measure(self, item: bytes | dict[str, Any]) -> None:
        if (meter := self.meter) is not None:
            with suppress(StreamError):
                meter.feed(item) if isinstance(item, bytes) else meter.push(item)

    def tally(self) -> Tally:
        tally = self._count()
        if self.complete_tally:
            self.complete_tally(tally)
        return tally

    def _count(self) -> Tally:
        if (generator := self._steps.generator) is not None:
            choices = range(self.request.n * (len(self.request.prompts) or 1))
            ends = [generator.status(index).finish_reason or "error" for index in choices]
            has_failed = any(end.startswith("error") for end in ends)
            return Tally(generator.usage, error="engine_error" if has_failed else None)
        meter = self.meter
        if meter is None or not (self._steps.prologues or meter.api or meter.usage):
            return Tally()
        tally = tally_of(
            meter.usage, meter.api != "messages" or meter.done, self.request, meter.snapshot
        )
        tally.error = "engine_error" if meter.error else None
        return tally

    @property
    @abstractmethod
    def may_be_complete(self) -> bool: ...

    @abstractmethod
    def close(self) -> bytes: ...

    @abstractmethod
    def fail(self, failure: Failure) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def _push_bytes(self, data: bytes) -> bytes: ...

    @abstractmethod
    def _push_chunk(self, chunk: dict[str, Any]) -> bytes: ...

    @abstractmethod
    def _annotation(self, item: Annotated[Any]) -> bytes:
        """What a streaming client gets for the envelope of an item."""

    def _push_annotated(self, item: Annotated[Any]) -> bytes:
        if item.error and not item.is_error():
            item = Annotated(event="error", error=item.error)
        if (data := item.ok().data) is not None and item.event in (None, "message"):
            return self.push(data)
        frames = b"" if data is None else self.push(data)
        if not self.request.stream or item == Annotated():
            return frames
        return self._annotation(item) + frames

    def _push_step(self, item: Any) -> bytes:
        frames = self._steps.push(item)
        self.finished, self._direct = self._steps.finished, self._steps.direct
        return self._raw.end_frame() + frames


class ChunkAnswer(EngineAnswer):
    """The answer for a client of chat or completions, which can take an engine's own frames."""

    @property
    def may_be_complete(self) -> bool:
        if self._raw.body or _FINISH.search(self._raw.tail):
            return True
        return self._chunks is not None and self._chunks.complete

    def close(self) -> bytes:
        raw, source = self._raw, self._steps.generator or self._chunks
        if raw.seen and (source is None or not raw.between_frames):
            # Bytes alone are a recording, and a frame left open is a deliberate cut.
            return bytes(raw.body)
        if source is None:
            raise RuntimeError(NO_OUTPUT)
        if isinstance(source, DeltaGenerator):
            return source.close() if self.request.stream else source.response().to_json()
        return b"" if raw.tail.endswith(END_OF_CHUNKS) else source.close()

    def fail(self, failure: Failure) -> bytes:
        if (generator := self._steps.generator) is None:
            return self._raw.end_frame() + error_chunk(failure)
        return self._raw.end_frame() + self._steps.fail(generator, failure)

    def keep_alive(self) -> bytes:
        return KEEP_ALIVE_COMMENT if self._raw.between_frames else b""

    def _push_bytes(self, data: bytes) -> bytes:
        return self._raw.push(data)

    def _push_chunk(self, chunk: dict[str, Any]) -> bytes:
        if (chunks := self._chunks) is None:
            self._chunks = ChunkWriter(self.request)
            frames = annotation_frames(
                self.request, str(chunk.get("id", "")), self._steps.prologues
            )
            frames += self._chunks.push(chunk)
        else:
            frames = chunks.push(chunk)
            self.finished = chunks.failed
        return self._raw.end_frame() + frames

    def _annotation(self, item: Annotated[Any]) -> bytes:
        return self._raw.end_frame() + item.transfer(None).to_sse()
