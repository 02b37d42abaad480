"""The best Python we can write for reading each API, the official SDKs, and linguafranca.

Each reader gives the text, chat's finish reason and the output tokens. As in `read_peers`, the
tuned ones decode only the fields that they return, and check no limits, errors or truncation.
"""

from functools import cache

import anthropic
import httpx2
import linguafranca
import msgspec
import openai

import read_peers
from read_peers import Struct

FINISH_REASONS = {"end_turn": "stop", "completed": "stop", "STOP": "stop"}


class Usage(Struct):
    output_tokens: int


class MessagesDelta(Struct):
    text: str = ""
    stop_reason: str | None = None


class MessagesEvent(Struct):
    delta: MessagesDelta | None = None
    usage: Usage | None = None


class Response(Struct):
    status: str
    usage: Usage | None = None


class ResponsesEvent(Struct):
    type: str
    delta: str = ""
    response: Response | None = None


class Part(Struct):
    text: str = ""


class Content(Struct):
    parts: list[Part]


class Candidate(Struct, rename="camel"):
    content: Content
    finish_reason: str | None = None


class UsageMetadata(Struct, rename="camel"):
    candidates_token_count: int = 0


class GeminiChunk(Struct, rename="camel"):
    candidates: list[Candidate]
    usage_metadata: UsageMetadata


decode_messages = msgspec.json.Decoder(MessagesEvent).decode
decode_responses = msgspec.json.Decoder(ResponsesEvent).decode
decode_gemini = msgspec.json.Decoder(GeminiChunk).decode
decode = msgspec.json.Decoder().decode
encode = msgspec.json.Encoder().encode


def tuned_messages(reads):
    texts, last, tail = [], None, b""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            value = decode_messages(event.partition(b"\ndata: ")[2])
            if value.usage:
                last = value
            elif value.delta:
                texts.append(value.delta.text)
    return "".join(texts), FINISH_REASONS[last.delta.stop_reason], last.usage.output_tokens


def tuned_responses(reads):
    texts, response, tail = [], None, b""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            value = decode_responses(event.partition(b"\ndata: ")[2])
            if value.type == "response.output_text.delta":
                texts.append(value.delta)
            elif value.response:
                response = value.response
    return "".join(texts), FINISH_REASONS[response.status], response.usage.output_tokens


def tuned_gemini(reads):
    texts, tail = [], b""
    for data in reads:
        events = (tail + data).split(b"\r\n\r\n")
        tail = events.pop()
        for event in events:
            chunk = decode_gemini(event[6:])
            candidate = chunk.candidates[0]
            for part in candidate.content.parts:
                texts.append(part.text)
    tokens = chunk.usage_metadata.candidates_token_count
    return "".join(texts), FINISH_REASONS[candidate.finish_reason], tokens


TUNED = {
    "chat": read_peers.tuned_text,
    "messages": tuned_messages,
    "responses": tuned_responses,
    "gemini": tuned_gemini,
}


@cache
def _client(kind):
    """A client without a socket, and the list from which it takes its next response's reads."""

    def respond(request):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, content=iter(streams.pop()), headers=headers)

    streams, http = [], httpx2.Client(transport=httpx2.MockTransport(respond))
    return kind(base_url="http://127.0.0.1", api_key="none", http_client=http), streams


def sdk_messages(reads):
    client, streams = _client(anthropic.Anthropic)
    streams.append(reads)
    with client.messages.stream(model="m", messages=[], max_tokens=1) as events:
        message = events.get_final_message()
    return message.content[0].text, FINISH_REASONS[message.stop_reason], message.usage.output_tokens


def sdk_responses(reads):
    client, streams = _client(openai.OpenAI)
    streams.append(reads)
    with client.responses.stream(model="m", input="") as events:
        response = events.get_final_response()
    return response.output_text, FINISH_REASONS[response.status], response.usage.output_tokens


def sdk_chat(reads):
    completion = read_peers.sdk(reads)
    [choice] = completion.choices
    return choice.message.content, choice.finish_reason, completion.usage.completion_tokens


SDKS = {"chat": sdk_chat, "messages": sdk_messages, "responses": sdk_responses}
FORMATS = {
    "chat": linguafranca.FormatName.OPENAI_CHAT_COMPLETIONS,
    "messages": linguafranca.FormatName.ANTHROPIC_MESSAGES,
    "responses": linguafranca.FormatName.OPEN_RESPONSES,
}


def _values(reads):
    tail = b""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            if event != b"data: [DONE]":
                yield decode(event.partition(b"data: ")[2])


def linguafranca_translation(reads, api, to):
    """It takes and gives dicts, so msgspec does the rest of the way from bytes to bytes."""
    values = linguafranca.convert_response_stream_json(
        _values(reads), source_format=FORMATS[api], target_format=FORMATS[to]
    )
    if to == "chat":
        return [*(b"data: %b\n\n" % encode(it) for it in values), b"data: [DONE]\n\n"]
    return [b"event: %b\ndata: %b\n\n" % (it["type"].encode(), encode(it)) for it in values]
