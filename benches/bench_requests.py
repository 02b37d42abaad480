"""Checking a chat request, and taking an agent's request of 100 kB from one API to another."""

import json
import random
import re
from functools import cache
from itertools import permutations

import linguafranca
import msgspec

import tokenwire as tw
import workloads
from race import OURS, Contender, Race

SIZE, MESSAGES = 100_000, 200
LOADS, JSON_ALONE, LINGUAFRANCA = "json.loads", "msgspec decode + encode", "linguafranca"
FORMATS = {
    "chat": linguafranca.FormatName.OPENAI_CHAT_COMPLETIONS,
    "messages": linguafranca.FormatName.ANTHROPIC_MESSAGES,
    "responses": linguafranca.FormatName.OPEN_RESPONSES,
}


@cache
def conversation():
    """A Messages request as Claude Code builds one: a long prompt, 24 tools, and turns of calls."""
    rng = random.Random(0)

    def text(tokens):
        return "".join(workloads.pieces(1 + int(tokens * rng.uniform(0.5, 1.5)), rng.random()))

    def tool(name):
        properties = {key: {"type": "string", "description": text(12)} for key in ("path", "query")}
        schema = {"type": "object", "properties": properties, "required": ["path"]}
        return {"name": name, "description": text(90), "input_schema": schema}

    def call():
        id, name = f"toolu_{rng.getrandbits(96):024x}", rng.choice(tools)["name"]
        return {"type": "tool_use", "id": id, "name": name, "input": {"path": text(8)}}

    tools = [tool(f"tool_{number}") for number in range(24)]
    messages = [{"role": "user", "content": text(100)}]
    system = [{"type": "text", "text": text(1500), "cache_control": {"type": "ephemeral"}}]
    body = {"model": "m", "max_tokens": 32000, "stream": True, "system": system}
    body |= {"tools": tools, "messages": messages}
    for turn in range(MESSAGES // 2):
        calls = [call() for _ in range(2 if turn % 4 == 0 else 1)]
        blocks = [{"type": "text", "text": text(12)}, *calls]
        if turn % 3 == 0:
            signature = rng.randbytes(100).hex()
            blocks.insert(0, {"type": "thinking", "thinking": text(30), "signature": signature})
        answers = [
            {"type": "tool_result", "tool_use_id": each["id"], "content": text(36)}
            for each in calls
        ]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": answers}]
    return body


def body_of(api):
    """The conversation as a client of that API has it, with reasoning that its provider signed."""
    chat = tw.parse_request(conversation(), api="messages").to_dict("chat")
    for message in chat["messages"] if api == "responses" else ():
        for detail in message.get("reasoning_details", ()):
            signature = detail.pop("signature")
            detail |= {
                "data": signature,
                "id": f"rs_{signature[:48]}",
                "format": "openai-responses-v1",
            }
    body = conversation() if api == "messages" else tw.parse_request(chat).to_dict(api)
    return msgspec.json.encode(body)


def calls_and_results(data, api):
    messages = tw.parse_request(data, api=api).messages
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return (
        [(call["id"], json.loads(call["function"]["arguments"])) for call in calls],
        [(each["tool_call_id"], each["content"]) for each in messages if each["role"] == "tool"],
    )


def translating(api, to):
    def build():
        data = body_of(api)
        assert 0.9 * SIZE < len(data) < 1.2 * SIZE

        def ours():
            request = tw.parse_request(data, api=api)
            body = request.to_json(to)
            request.dropped(to)
            return body

        def peer():
            formats = {"source_format": FORMATS[api], "target_format": FORMATS[to]}
            converted = linguafranca.convert_request_json(msgspec.json.decode(data), **formats)
            return msgspec.json.encode(converted.value)

        def contender(run, written):
            return Contender(run, lambda body: calls_and_results(body, written))

        contenders = {
            OURS: contender(ours, to),
            JSON_ALONE: contender(lambda: msgspec.json.encode(msgspec.json.decode(data)), api),
            LINGUAFRANCA: contender(peer, to),
        }
        return Race(f"request: {api} to {to}", 1, "request", contenders)

    build.__name__ = f"{api}_to_{to}"
    return build


def parsing(turns, is_prose):
    """Turns of 1 KB. Prose has nothing to unescape or decode, which suits `json.loads` best."""

    def build():
        def message(turn):
            text = "".join(workloads.pieces(400, turn))
            text = re.sub(r"[^\w ,.]", "", text, flags=re.ASCII) if is_prose else text
            return {"role": "assistant" if turn % 2 else "user", "content": text[:1024]}

        body = {"model": workloads.MODEL, "messages": [message(turn) for turn in range(turns)]}
        body |= {"max_tokens": 256, "temperature": 0.7, "stream": True}
        body |= {"stream_options": {"include_usage": True}}
        data = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
        contenders = {
            OURS: Contender(lambda: tw.parse_request(data), lambda request: request.body),
            LOADS: Contender(lambda: json.loads(data)),
        }
        return Race(f"parse_request: {turns} x 1 KB of {kind}", 1, "request", contenders)

    kind = "prose" if is_prose else "escapes"
    build.__name__ = f"parse_{turns}_{kind}"
    return build


RACES = {parsing(turns, is_prose): [LOADS] for turns in (1, 200) for is_prose in (True, False)} | {
    translating(*pair): [JSON_ALONE, LINGUAFRANCA] for pair in permutations(FORMATS, 2)
}


def test_requests(run_entry):
    run_entry()
