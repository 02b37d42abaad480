"""Ask a server the same thing in each way, and reduce the answers to what must be equal.

Streams are merged here by hand, so that tokenwire's own reader is no part of the judgement.
"""

import itertools
import json
import time
import uuid

import httpx
from launch import MODEL

BACKLOG = 1 << 20
WAYS = ("hook", "public")
MIDDLEWARE = ("--middleware", "ways.Ways")
HERMES = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
COUNTERS = tuple(
    f"vllm:{name}"
    for name in [
        "request_success_total",
        "prompt_tokens_total",
        "prompt_tokens_cached_total",
        "generation_tokens_total",
        "request_prompt_tokens_sum",
        "request_generation_tokens_sum",
        "request_max_num_generation_tokens_sum",
        "request_params_n_sum",
        "request_params_max_tokens_sum",
        "time_to_first_token_seconds_count",
        "inter_token_latency_seconds_count",
        "e2e_request_latency_seconds_count",
    ]
)
RANDOM = ("id", "call_id", "signature", "created", "created_at")
client = httpx.Client(timeout=120, trust_env=False, headers={"authorization": "Bearer key"})


def chat(content="Count from one to ten.", **fields):
    return {"messages": [{"role": "user", "content": content}], **fields}


def api_of(body):
    """The tests give every Messages request a `system`, which chat does not have."""
    marks = {"system": "messages", "input": "responses", "messages": "chat"}
    return next((api for key, api in marks.items() if key in body), "completions")


def url_for(server, way, body):
    path = api_of(body).replace("chat", "chat/completions")
    return "/".join(filter(None, [server.url, way, "v1", path]))


def post(server, way, body, **options):
    return client.post(url_for(server, way, body), json={"model": MODEL, **body}, **options)


def streaming(server, way, body):
    return client.stream("POST", url_for(server, way, body), json={**body, "stream": True})


def metrics(server, *prefixes):
    lines = client.get(f"{server.url}/metrics").text.splitlines()
    pairs = (line.rpartition(" ") for line in lines if line.startswith(prefixes))
    return {name: float(value) for name, _, value in pairs if "_created" not in name}


def gained(before, after):
    changes = {name: value - before.get(name, 0) for name, value in after.items()}
    return {name: change for name, change in changes.items() if change}


def probe(server):
    return client.get(f"{server.url}/probe").json()


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def chunks_of(text):
    *frames, done, rest = [frame for frame in text.split("\n\n") if not frame.startswith(":")]
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]


def merge(whole, part):
    """Joins text and lists, and leaves out what is null or empty."""
    for key, value in part.items():
        if key == "tool_calls":
            for call in value or ():
                merge(whole.setdefault(key, {}).setdefault(call["index"], {}), call)
        elif isinstance(value, dict):
            merge(whole.setdefault(key, {}), value)
        elif isinstance(value, str | list) and key not in ("role", "type"):
            if value:
                whole[key] = whole[key] + value if key in whole else value
        elif value is not None:
            whole[key] = value


def merged(chunks):
    whole = {"choices": {}}
    for chunk in chunks:
        choices, usage = chunk.get("choices"), chunk.get("usage")
        for choice in choices or ():
            own = whole["choices"].setdefault(choice["index"], {})
            merge(own, choice)
            if usage:
                own["usage"] = usage
        if "error" in chunk:
            whole["error"] = chunk["error"]
        else:
            skipped = ("choices", "usage") if choices else ("choices",)
            whole |= {k: v for k, v in chunk.items() if k not in skipped and v is not None}
    return whole


def events_of(text):
    """The events of a Messages or Responses stream."""
    *frames, rest = text.split("\n\n")
    assert not rest
    named = [frame.removeprefix("event: ").split("\ndata: ") for frame in frames]
    events = [json.loads(data) for _, data in named]
    assert [name for name, _ in named] == [event["type"] for event in events]
    return events


def merged_message(events):
    message, blocks = {}, {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            merge(blocks[event["index"]], {k: v for k, v in event["delta"].items() if k != "type"})
        elif event["type"] == "message_start":
            # vLLM 0.32 does not yet split this into what was cached and what was not.
            counts = [it for name, it in event["message"]["usage"].items() if "input" in name]
            message = event["message"] | {"first_usage": sum(counts)}
        elif event["type"] == "message_delta":
            # tokenwire adds Anthropic's count of thinking tokens, which vLLM lacks.
            event["usage"].pop("output_tokens_details", None)
            message |= event["delta"] | {"usage": event["usage"]}
        elif event["type"] == "error":
            message["error"] = event["error"]
    return message | {"content": list(blocks.values())}


def merged_response(events):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    texts = {}
    for event in events:
        if event["type"].endswith(".delta"):
            texts[event["output_index"]] = texts.get(event["output_index"], "") + event["delta"]
    first, last = events[0]["response"], events[-1]["response"]
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    for item in [*done, *last["output"]]:
        # vLLM gives a custom call no status.
        if item["type"] == "custom_tool_call":
            assert item.pop("status", "completed") == "completed"
    for response in first, last:
        # tokenwire gives these the values that the API's schema requires, where vLLM has none.
        assert not response.pop("store", None)
        response["text"] = response["text"] or {"format": {"type": "text"}}
        response["top_logprobs"] = response["top_logprobs"] or 0
    return without_blanks({"first": first, "texts": list(texts.values()), "done": done, **last})


def without_blanks(value):
    if isinstance(value, dict):
        return {k: without_blanks(v) for k, v in value.items() if v not in (None, [], {})}
    return [without_blanks(item) for item in value] if isinstance(value, list) else value


class Logprob(float):
    """Its last digits depend on which choices the engine happened to batch together."""

    def __eq__(self, other):
        return isinstance(other, float) and abs(self - other) < 1e-4


def settled(value):
    """Leaves out times and random ids."""
    if isinstance(value, dict):
        return {key: bool(item) if key in RANDOM else settled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [settled(item) for item in value]
    return Logprob(value) if isinstance(value, float) else value


def answer_of(response):
    is_stream = response.headers["content-type"].startswith("text/event-stream")
    if is_stream and response.text.startswith("event: "):
        events = events_of(response.text)
        is_message = response.url.path.endswith("messages")
        answer = merged_message(events) if is_message else merged_response(events)
        order = [kind for kind, _ in itertools.groupby(event["type"] for event in events)]
        return settled(answer) | {"events": order}
    answer = merged(chunks_of(response.text)) if is_stream else response.json()
    if is_stream and not any("finish_reason" in each for each in answer["choices"].values()):
        # vLLM names its build only beside a finish or the usage.
        answer.pop("system_fingerprint", None)
    for choice in () if is_stream else answer.get("choices", ()):
        # tokenwire adds this null of OpenAI's, which vLLM lacks.
        assert (choice["logprobs"] or {}).pop("refusal", None) is None
    return settled(answer)


def observe(server, way, body, repeats=1):
    """All that a client, the engine, an operator and a middleware see of one request."""
    # With a cache of its own, each way makes the model do the very same arithmetic.
    body = {"cache_salt": uuid.uuid4().hex, **body}
    if body.get("stream") and api_of(body) in ("chat", "completions"):
        body.setdefault("stream_options", {"include_usage": True})
    names = (*COUNTERS, "tokenwire:requests", "tokenwire:fallbacks")
    before, known = metrics(server, *names), len(server.events())
    for _ in range(repeats):
        response = post(server, way, body)
    eventually(lambda: probe(server)["left_behind"] == 0)
    counters = gained(before, metrics(server, *names))
    ours = {name: counters.pop(name) for name in list(counters) if name.startswith("tokenwire:")}
    seen = {
        "status": response.status_code,
        "content_type": response.headers["content-type"],
        "answer": answer_of(response),
        "counters": counters,
        "engine": [event["given"] for event in server.events()[known:] if "given" in event],
        "middleware": probe(server)["usage"] if response.is_success else None,
    }
    return seen, ours


def assert_same(server, body, *, fallback=None, repeats=1):
    """Returns vLLM's answer, once both ways have given the same without a quiet fallback."""
    expected, _ = observe(server, "stock", body, repeats)
    api = api_of(body)
    counter = f'tokenwire:requests_total{{api="{api}"}}'
    if fallback:
        counter = f'tokenwire:fallbacks_total{{api="{api}",reason="{fallback}"}}'
    for way in WAYS:
        seen, ours = observe(server, way, body, repeats)
        assert seen == expected, way
        if expected["status"] == 200:
            assert ours == {counter: repeats}
    return expected["answer"]
