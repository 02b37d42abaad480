"""Answers a client of Messages or Responses from an engine that knows only chat."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tokenwire._calls.request import Request
from tokenwire._native import DeltaAggregator, Relay
from tokenwire._types.errors import UpstreamError
from tokenwire.asgi._answer import NO_OUTPUT, EngineAnswer
from tokenwire.asgi._chunks import ChunkWriter
from tokenwire.asgi._client_api import KEEP_ALIVE_COMMENT, PING, in_terms_of
from tokenwire.asgi._failure import Failure
from tokenwire.asgi._raw import RawBytes, Recording
from tokenwire.asgi._steps import StepWriter
from tokenwire.asgi._stopped import StoppedChoices
from tokenwire.protocol import Annotated

_MIXED = "the engine yields both steps and {}, which cannot be joined into one answer"


class TranslatedAnswer(EngineAnswer):
    """These APIs number their blocks and events, so one writer makes the whole stream.

    It is the generator if the engine yields steps, and otherwise the relay. A recording in the
    client's own API needs no writer, and the relay only follows it, to be able to end it.
    """

    def __init__(
        self, request: Request, generator_options: Mapping[str, Any], stopped: StoppedChoices | None
    ) -> None:
        super().__init__(request, generator_options, stopped)
        self._recording: Recording | None = None
        # Whether the client gets what the relay writes of the engine's chunks or bytes.
        self._translating = False
        # Follows the bytes that go to the relay, as `_raw` does those that go to the client.
        self._relayed = RawBytes(stream=True)

    @cached_property
    def _relay(self) -> Relay:
        return self.request.relay(model=self.request.model)

    @property
    def may_be_complete(self) -> bool:
        # After chunks, the client's last event waits for the engine's end.
        return bool(self._raw.body) or (self._recording is not None and self._relay.done)

    def close(self) -> bytes:
        if not self.request.stream:
            return self._body()
        frames, raw = self._release(), self._raw
        if not raw.between_frames:
            # A frame left open is a deliberate cut.
            return frames
        if (generator := self._steps.generator) is not None:
            return frames + generator.close()
        if self._chunks is not None and self._relayed.between_frames:
            return frames + self._chunks.close()
        if self._translating:
            return frames + self._relay.close()
        if not raw.seen:
            raise RuntimeError(NO_OUTPUT)
        return frames

    def fail(self, failure: Failure) -> bytes:
        if (generator := self._steps.generator) is not None:
            return self._raw.end_frame() + self._steps.fail(generator, failure)
        frames = self._release() + self._raw.end_frame()
        told = in_terms_of(self.request.client_api, failure)
        if self._relay.done or (self._relay.error and not self._translating):
            # The relay has nothing more to say, but the client must hear of the failure.
            del self._relay
        return frames + self._relay.fail(told.message, type=told.type, code=told.frame_code)

    def keep_alive(self) -> bytes:
        if not self._raw.between_frames:
            return b""
        if self.request.client_api == "messages":
            return PING
        if (generator := self._steps.generator) is not None:
            return generator._keep_alive()
        if self._translating:
            return self._relay._keep_alive()
        if self._recording is not None:
            # A recording has used up the sequence numbers.
            return KEEP_ALIVE_COMMENT
        return self._keep_alive_before_output(self._steps)

    def _keep_alive_before_output(self, steps: StepWriter) -> bytes:
        """The relay opens the response. If steps come, their generator takes it over."""
        frames = self._relay._keep_alive()
        if not steps.keep_alives:
            reader = DeltaAggregator(api="responses")
            reader.feed(frames)
            opened = reader.snapshot()
            steps.labels = {"id": opened.id, "created": opened.created}
        steps.keep_alives += 1
        return frames

    def _body(self) -> bytes:
        if (source := self._steps.generator or self._chunks) is not None:
            return source.close()
        if not self._raw.seen:
            raise RuntimeError(NO_OUTPUT)
        recording = Recording(self.request)
        body = recording.push(self._raw.body) + recording.release()
        return self._relay.feed(body) + self._relay.close() if recording.is_foreign else body

    def _push_bytes(self, data: bytes) -> bytes:
        if not self.request.stream:
            return self._raw.push(data)
        if self._recording is None:
            self._recording = Recording(self.request)
        return self._send_bytes(data if self._translating else self._recording.push(data))

    def _release(self) -> bytes:
        """Sends the bytes that are held, now that no more of them follow."""
        return self._send_bytes(self._recording.release()) if self._recording else b""

    def _send_bytes(self, data: bytes) -> bytes:
        if not data or (recording := self._recording) is None:
            return b""
        if self._steps.generator is not None:
            if recording.is_foreign:
                if isinstance(recording.error, UpstreamError):
                    raise recording.error
                raise RuntimeError(_MIXED.format("the bytes of another API"))
            return self._raw.push(data)
        frames = self._relay.feed(data)
        if not (self._translating or recording.is_foreign or self._steps.keep_alives):
            return self._raw.push(data)
        self._translating, self.finished = True, self._relay.error is not None
        self._relayed.push(data)
        return frames

    def _push_chunk(self, chunk: dict[str, Any]) -> bytes:
        if self._steps.generator is not None:
            # This raises the error in a chunk, which may end an answer of steps.
            ChunkWriter(self.request).push(chunk)
            raise RuntimeError(_MIXED.format("chunks"))
        frames = b""
        if self._chunks is None:
            self._chunks, self._translating = ChunkWriter(self.request, self._relay), True
            frames = self._release()
        if not self._relayed.between_frames:
            frames += self._relay.feed(self._relayed.end_frame())
        frames += self._chunks.push(chunk)
        self.finished = self._chunks.failed
        return self._raw.end_frame() + frames

    def _push_step(self, item: Any) -> bytes:
        frames = self._release()
        if self._recording is not None and self._steps.generator is not None:
            # The next bytes are judged by themselves.
            self._recording = None
        frames += super()._push_step(item)
        if self._translating and self._steps.generator is not None:
            self._steps.generator = self._direct = None
            raise RuntimeError(_MIXED.format("chunks or a recording"))
        return frames

    def _annotation(self, item: Annotated[Any]) -> bytes:
        # An event without data, or of an unknown name, breaks the clients of these APIs.
        return b""
