"""The best Python we can write for reading, and the OpenAI SDK.

The tuned readers decode only the fields that they return, into untracked msgspec structs. They
check far less than tokenwire does: no limits, no errors, no truncation, no extras.
"""

import msgspec
import numpy as np
from openai._models import construct_type
from openai._streaming import SSEDecoder
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk


class Struct(msgspec.Struct, gc=False):
    pass


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class Call(Struct):
    function: Function
    index: int | None = None
    id: str | None = None


class Delta(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None


class Alternative(Struct):
    token: str
    logprob: float


class Entry(Alternative):
    top_logprobs: list[Alternative]


class Logprobs(Struct):
    content: list[Entry] | None = None


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    logprobs: Logprobs | None = None


class Chunk(Struct):
    choices: list[Choice] = []
    usage: Usage | None = None


class WholeChunk(Struct):
    id: str = ""
    model: str = ""
    choices: list[Choice] = []
    usage: dict | None = None


decode = msgspec.json.Decoder(Chunk).decode
decode_whole = msgspec.json.Decoder(WholeChunk).decode


def tuned_text(reads):
    texts, finish, usage, tail = [], None, None, b""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            if event == b"data: [DONE]":
                break
            chunk = decode(event[6:])
            for choice in chunk.choices:
                texts.append(choice.delta.content)
                finish = choice.finish_reason or finish
            usage = chunk.usage or usage
    return "".join(texts), finish, usage.completion_tokens


class TextReader:
    """`tuned_text` for streams that take turns."""

    __slots__ = ("finish_reason", "tail", "texts", "usage")

    def __init__(self):
        self.texts, self.finish_reason, self.usage, self.tail = [], None, None, b""

    def feed(self, data):
        events = (self.tail + data).split(b"\n\n")
        self.tail = events.pop()
        for event in events:
            if event == b"data: [DONE]":
                break
            chunk = decode(event[6:])
            for choice in chunk.choices:
                self.texts.append(choice.delta.content)
                if choice.finish_reason:
                    self.finish_reason = choice.finish_reason
            if chunk.usage:
                self.usage = chunk.usage

    def finish(self):
        return "".join(self.texts), self.finish_reason, self.usage.completion_tokens


def tuned_logprobs(reads):
    texts, entries, tail = [], [], b""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            if event == b"data: [DONE]":
                break
            for choice in decode(event[6:]).choices:
                texts.append(choice.delta.content)
                if choice.logprobs:
                    entries += choice.logprobs.content
    return "".join(texts), *arrays(entries)


def arrays(entries):
    top = np.array([other.logprob for entry in entries for other in entry.top_logprobs])
    return np.array([entry.logprob for entry in entries]), top.reshape(len(entries), -1)


def tuned_any_provider(body):
    texts, thoughts, calls, latest, finish, usage = [], [], [], {}, None, None
    response_id = model = ""
    for line in body.split(b"\n"):
        if not line.startswith(b"data: {"):
            continue
        chunk = decode_whole(line[6:])
        response_id, model = response_id or chunk.id, model or chunk.model
        usage = chunk.usage or usage
        for choice in chunk.choices:
            finish = choice.finish_reason or finish
            if (delta := choice.delta) is None:
                continue
            if delta.content:
                texts.append(delta.content)
            if thought := delta.reasoning_content or delta.reasoning:
                thoughts.append(thought)
            for piece in delta.tool_calls or ():
                call, function = latest.get(piece.index), piece.function
                if call is None or (function.name and piece.id and piece.id != call[0]):
                    calls.append(call := (piece.id, function.name, []))
                    latest[piece.index] = call
                call[2].append(function.arguments or "")
    joined = [(id, name, "".join(arguments)) for id, name, arguments in calls]
    return response_id, model, "".join(texts), "".join(thoughts), joined, finish, usage


def tuned_keeping_fields(body):
    """Like `tuned_any_provider`, but keeps the last value of each field, much as `extra` does."""
    texts, thoughts, calls, latest, finish, usage = [], [], [], {}, None, None
    response_id = model = ""
    of_response, of_choice, of_message = fields = {}, {}, {}
    for line in body.split(b"\n"):
        if not line.startswith(b"data: {"):
            continue
        of_response.update(chunk := msgspec.json.decode(line[6:]))
        response_id, model = response_id or chunk.get("id"), model or chunk.get("model")
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            of_choice.update(choice)
            finish = choice.get("finish_reason") or finish
            if not (delta := choice.get("delta")):
                continue
            of_message.update(delta)
            if text := delta.get("content"):
                texts.append(text)
            if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                thoughts.append(thought)
            for piece in delta.get("tool_calls") or ():
                index, id, function = piece.get("index"), piece.get("id"), piece.get("function", {})
                call, name = latest.get(index), function.get("name")
                if call is None or (name and id and id != call[0]):
                    calls.append(call := (id, name, []))
                    latest[index] = call
                call[2].append(function.get("arguments") or "")
    joined = [(id, name, "".join(arguments)) for id, name, arguments in calls]
    return (response_id, model, "".join(texts), "".join(thoughts), joined, finish, usage), fields


def tuned_sse(reads):
    """Takes each event to be one `data` line, ended by LF."""
    found, tail = [], b""
    for data in reads:
        lines = (tail + data).split(b"\n")
        tail = lines.pop()
        for line in lines:
            if line:
                found.append(line[6:].decode())
    return found


def sdk(reads):
    """What `client.chat.completions.stream` does with a response's bytes."""
    state = ChatCompletionStreamState()
    for event in SSEDecoder().iter_bytes(iter(reads)):
        if event.data.startswith("[DONE]"):
            break
        state.handle_chunk(construct_type(type_=ChatCompletionChunk, value=event.json()))
    return state.current_completion_snapshot


def tuned_stops(stops, pieces):
    """Holds a fixed tail, which is quicker than working out the least that must be held."""
    a, b, c, d = stops
    keep, tail, sent = max(map(len, stops)) - 1, "", []
    for piece in pieces:
        text = tail + piece
        if a in text or b in text or c in text or d in text:
            return [*sent, text[: min(text.find(stop) for stop in stops if stop in text)]]
        sent.append(text[:-keep])
        tail = text[-keep:]
    return [*sent, tail]
