"""`/v1/messages` and `/v1/responses`, served by engines that know only chat."""

import json

import anthropic
import httpx
import openai
import pytest

import tokenwire as tw
from serve.sdk_support import (
    ASK,
    SCHEMA,
    TOOL_LOOP,
    ask,
    both_apis,
    call,
    check_tool_loop,
    events_of,
    said,
    sdk,
    text_of,
)
from serve.serving_support import BYTES, PATIENCE, both_ways, get, post, post_chat, steps
from support import frame
from tokenwire.protocol import Annotated, BackendOutput, Prologue
from tokenwire.testing import (
    DropConnection,
    HTTPFault,
    MockEngine,
    ScriptedChatEngine,
    ScriptGate,
    script,
)

CHUNKS = script("one two")
WHOLE = tw.aggregate_chunks(CHUNKS)
CHAT_STREAM = tw.convert(WHOLE)
ERROR_CHUNK = {"error": {"message": "no more", "code": 429}}
SDK_ERRORS = (anthropic.APIError, openai.APIError)
LAST_EVENTS = {"messages": "message_stop", "responses": "response.completed"}
ERROR_EVENTS = {"messages": "error", "responses": "response.failed"}


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def other(api):
    return "messages" if api == "responses" else "responses"


@pytest.fixture
def playing(tokenwire_serve):
    """Starts a server that answers each request with these items."""
    return lambda items, **options: tokenwire_serve(
        ScriptedChatEngine([items] * 2), vocabulary=BYTES, **options
    )


@both_apis
@both_ways
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_an_sdk_finishes_a_tool_loop(tokenwire_serve, api, stream, is_async):
    engine = ScriptedChatEngine(TOOL_LOOP)
    check_tool_loop(tokenwire_serve(engine), engine, api, stream, is_async)


@both_apis
@both_ways
def test_the_mock_says_what_it_says_in_chat(tokenwire_serve, api, stream):
    url = tokenwire_serve(MockEngine())
    chat = tw.aggregate(post_chat(url, **({"max_tokens": 64} if api == "messages" else {})).content)
    answer = call(url, api, stream)
    assert said(answer) == chat.choices[0].message.content
    assert answer.usage.input_tokens == chat.usage.prompt_tokens
    assert answer.usage.output_tokens == chat.usage.completion_tokens


@both_apis
@both_ways
def test_calls_are_parsed_from_tokens(playing, api, stream):
    text = '<tool_call>{"name":"f","arguments":{"a":1}}</tool_call>'
    tool = {"name": "f", "input_schema": SCHEMA}
    if api == "responses":
        tool = {"type": "function", "name": "f", "parameters": SCHEMA}
    url = playing(steps(text), tool_call_parser="hermes")
    response = tw.aggregate(ask(url, api, stream=stream, tools=[tool]).content, api=api)
    [made] = response.choices[0].message.tool_calls
    assert (made.function.name, json.loads(made.function.arguments)) == ("f", {"a": 1})


NOTE = Annotated.from_annotation("request_id", "r")
ANSWERS = {
    "steps": [Prologue("Hi", [1]), *steps("one two")],
    "chunks": CHUNKS,
    "chunks without a finish": CHUNKS[:2],
    "whole": [WHOLE],
    "annotated steps": [NOTE, *steps("one")[:-1], NOTE, *steps(" two")],
    "annotated chunks": [NOTE, Annotated(data=CHUNKS[0], event="x", id="1"), NOTE, *CHUNKS[1:]],
    "comments among chunks": [b": a\n\n", CHUNKS[0], b": b", *CHUNKS[1:]],
    "comments among steps": [b": a\n\n", *steps("one")[:-1], b": b", *steps(" two")],
    "a chat recording": [CHAT_STREAM],
    "a chat recording in pieces": cut(CHAT_STREAM, 7),
    "a chat body": [WHOLE.to_json()],
}


@both_apis
@both_ways
@pytest.mark.parametrize("name", ANSWERS)
def test_every_kind_of_item_is_served(playing, api, stream, name):
    url = playing(ANSWERS[name])
    assert said(call(url, api, stream)) == "one two"
    if stream:
        wanted = {"annotations": ["request_id", "formatted_prompt", "token_ids"]}
        output = ask(url, api, stream=True, nvext=wanted).content
        assert events_of(api, output)[-1]["type"] == LAST_EVENTS[api]


@both_apis
@both_ways
@pytest.mark.parametrize("size", [5, 10_000])
def test_a_recording_is_replayed_or_translated(playing, api, stream, size):
    # The extra spaces would not survive a writer.
    recording = tw.convert(WHOLE, api, stream=stream).replace(b'"type":', b'"type":  ')
    url = playing(cut(recording, size))
    assert ask(url, api, stream=stream).content == recording
    assert said(call(url, other(api), stream)) == "one two"


@both_apis
@pytest.mark.parametrize("ending", [b"", b"data: {oops\n\n", b"event: cu"])
def test_a_broken_recording_in_the_clients_api_is_not_mended(playing, api, ending):
    start = b"\n\n".join(tw.convert(WHOLE, api).split(b"\n\n")[:3]) + b"\n\n"
    assert ask(playing([start, ending]), api, stream=True).content == start + ending


@both_apis
@both_ways
@pytest.mark.parametrize("data", [b"<html>", CHAT_STREAM[:20]])
def test_bytes_that_show_no_api_are_sent_as_they_are(playing, api, stream, data):
    assert ask(playing([data]), api, stream=stream).content == data


@both_apis
def test_a_fault_ends_a_recording_in_the_clients_api(playing, api):
    start = b"\n\n".join(tw.convert(WHOLE, api).split(b"\n\n")[:3]) + b"\n\n"
    output = ask(playing([start, HTTPFault(500, "broke")]), api, stream=True).content
    assert output.startswith(start)
    assert events_of(api, output)[-1]["type"] == ERROR_EVENTS[api]


ERROR_BYTES = b"data: %b\n\n" % json.dumps(ERROR_CHUNK).encode()
DYNAMO_ERROR = {"error": {"class": "Internal", "message": "secret"}}
BEGUN = steps("one")[:-1]
FAILURES = {
    "a fault after a prologue": [Prologue("Hi", [1]), HTTPFault(429)],
    "a fault after steps": [*BEGUN, HTTPFault(429)],
    "a fault after chunks": [CHUNKS[0], HTTPFault(429)],
    "a fault after the last chunk": [*CHUNKS, HTTPFault(429)],
    "an exception": [CHUNKS[0], RuntimeError("secret")],
    "an error chunk": [CHUNKS[0], ERROR_CHUNK],
    "an error chunk after steps": [*BEGUN, ERROR_CHUNK],
    "one of Dynamo's errors": [CHUNKS[0], DYNAMO_ERROR],
    "an annotated error": [CHUNKS[0], Annotated.from_error("no more")],
    "a failed step": [*BEGUN, BackendOutput(finish_reason="error: no more")],
    "a finish of error": script("one", finish_reason="error"),
    "steps that never end": BEGUN,
    "a cut recording": [frame(CHUNKS[0]), frame(CHUNKS[1])[:20]],
    "a recorded error": [ERROR_BYTES],
    "two choices": [CHUNKS[0], {"choices": [{"index": 1, "delta": {"content": "b"}}]}],
    "nothing but an annotation": [NOTE],
}
STREAM_FAILURES = {
    "malformed bytes after a chunk": [CHUNKS[0], b"data: {oops\n\n", *CHUNKS[1:]],
    "half a frame after a chunk": [CHUNKS[0], b'data: {"choi'],
    "error bytes after steps": [*BEGUN, ERROR_BYTES, *steps("")],
    "steps after chunks": [CHUNKS[0], *steps("a")],
    "chunks after steps": [*BEGUN, *CHUNKS],
}


@both_apis
@pytest.mark.parametrize("name", FAILURES | STREAM_FAILURES)
def test_a_failed_stream_ends_in_the_clients_own_error(playing, api, name):
    url = playing((FAILURES | STREAM_FAILURES)[name])
    output = ask(url, api, stream=True).content
    kinds = [event["type"] for event in events_of(api, output)]
    assert (kinds[-1], kinds.count("error")) == (ERROR_EVENTS[api], 1)
    assert LAST_EVENTS[api] not in kinds
    assert b"secret" not in output
    with pytest.raises(SDK_ERRORS):
        call(url, api, True)


@both_apis
@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_body_is_an_http_error(playing, api, name):
    response = ask(playing(FAILURES[name]), api)
    assert response.status_code in (429, 500)
    assert ("type" in response.json()) == (api == "messages")
    assert "secret" not in response.json()["error"]["message"]


@both_apis
@pytest.mark.parametrize("begun", [[Prologue("Hi", [1])], BEGUN, CHUNKS[:1]])
def test_a_status_in_a_stream_becomes_a_name_that_clients_know(playing, api, begun):
    output = ask(playing([*begun, HTTPFault(429, "slow down")]), api, stream=True).content
    last = events_of(api, output)[-1]
    if api == "messages":
        assert last["error"] == {"type": "rate_limit_error", "message": "slow down"}
    else:
        assert last["response"]["error"] == {"code": "rate_limit_exceeded", "message": "slow down"}


@both_apis
@both_ways
def test_a_dropped_connection_is_dropped(playing, api, stream):
    with pytest.raises(httpx.RemoteProtocolError):
        ask(playing([CHUNKS[0], DropConnection()]), api, stream=stream)


@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [
        (HTTPFault(400), 400, "invalid_request_error"),
        (HTTPFault(403), 403, "permission_error"),
        (HTTPFault(429), 429, "rate_limit_error"),
        (HTTPFault(502), 502, "api_error"),
        (HTTPFault(503), 503, "overloaded_error"),
        (HTTPFault(504), 504, "timeout_error"),
        (tw.UpstreamError("scripted fault", "overloaded_error"), 529, "overloaded_error"),
    ],
)
def test_messages_has_a_type_for_each_status(playing, fault, status, kind):
    response = ask(playing([fault]), "messages", stream=True)
    error = {"type": kind, "message": "scripted fault"}
    assert (response.status_code, response.json()) == (status, {"type": "error", "error": error})


@both_apis
def test_refusals_are_in_the_clients_form(tokenwire_serve, api):
    limits, key = tw.Limits(request_bytes=300), {"authorization": "Bearer k"}
    url = tokenwire_serve(MockEngine(), model="m", api_key="k", limits=limits)
    path = f"{url}/v1/{api}"
    for response, status, kind, code in [
        (ask(url, api), 401, "authentication_error", "invalid_api_key"),
        (post(path, content=b"{", headers=key), 400, "invalid_request_error", None),
        (ask(url, api, key, model="x" * 400), 413, "request_too_large", "request_too_large"),
        (ask(url, api, key, model="x"), 404, "not_found_error", "model_not_found"),
        (post(f"{path}/count_tokens"), 404, "not_found_error", None),
        (get(path), 405, "invalid_request_error", None),
    ]:
        body = response.json()
        assert response.status_code == status
        if api == "messages":
            assert (body["type"], body["error"]["type"]) == ("error", kind)
        else:
            assert (list(body), body["error"]["code"]) == (["error"], code)


@pytest.mark.parametrize("field", [{"previous_response_id": "r"}, {"background": True}])
def test_what_needs_storage_is_refused_by_name(playing, field):
    response = ask(playing([]), "responses", **field)
    assert (response.status_code, response.json()["error"]["param"]) == (400, *field)


@both_apis
def test_several_choices_are_refused_by_name(playing, api):
    response = ask(playing([]), api, n=2)
    assert (response.status_code, response.json()["error"]["message"][:2]) == (400, "n ")


def test_the_key_may_come_in_either_header(tokenwire_serve):
    url = tokenwire_serve(MockEngine(), model="m", api_key="k")
    for headers, status in [
        ({"x-api-key": "k"}, 200),
        ({"authorization": "Bearer k"}, 200),
        ({"x-api-key": "k", "authorization": "Bearer other"}, 200),
        ({"x-api-key": "other", "authorization": "Bearer k"}, 200),
        ({"x-api-key": "other"}, 401),
        ({"x-api-key": ""}, 401),
    ]:
        assert ask(url, "messages", headers).status_code == status, headers
    with sdk(url, "messages", api_key="k") as client:
        assert [model.id for model in client.models.list()] == ["m"]
        assert client.beta.messages.create(**ASK["messages"]).content


@pytest.mark.parametrize(("path", "status"), [("/", 200), ("/api/hello", 200), ("/other", 404)])
def test_claude_codes_probe_is_answered(playing, path, status):
    assert httpx.head(playing([], api_key="k") + path, trust_env=False).status_code == status


@both_apis
@pytest.mark.parametrize("at", [0, 1], ids=["before output", "within output"])
@pytest.mark.parametrize(
    "items",
    [steps("one two"), CHUNKS, CHAT_STREAM.split(b"data: ")],
    ids=["steps", "chunks", "raw"],
)
def test_a_silent_stream_gets_its_own_keep_alive(playing, api, items, at):
    if isinstance(items[0], bytes):
        items = [b"data: " + each for each in items[1:]]
    gate, marker = ScriptGate(), b"event: ping" if api == "messages" else b"event: keepalive"
    url = playing([Prologue("Hi", [1]), *items[:at], gate, *items[at:]], keep_alive=0.01)
    output, body = b"", ASK[api] | {"stream": True}
    with httpx.stream("POST", f"{url}/v1/{api}", json=body, timeout=PATIENCE) as response:
        for data in response.iter_bytes():
            output += data
            assert len(output) < 20_000
            if output.count(marker) >= 2:
                gate.release()
    assert events_of(api, output)[-1]["type"] == LAST_EVENTS[api]
    assert text_of(api, output) == "one two"
    assert said(call(playing([output]), api, True)) == "one two"


def test_a_recording_is_renumbered_after_a_keep_alive(playing):
    gate, body = ScriptGate(), ASK["responses"] | {"stream": True}
    url = playing([Prologue("Hi", [1]), gate, tw.convert(WHOLE, "responses")], keep_alive=0.01)
    output = b""
    with httpx.stream("POST", f"{url}/v1/responses", json=body, timeout=PATIENCE) as response:
        for data in response.iter_bytes():
            output += data
            gate.release()
    assert events_of("responses", output)[-1]["type"] == "response.completed"
    assert said(call(playing([output]), "responses", True)) == "one two"


@both_apis
@both_ways
def test_the_mock_answers_a_turn_with_a_tool_result(tokenwire_serve, api, stream):
    made = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": "-5"},
    ]
    chat = {"model": "m", "messages": messages, "max_tokens": 16, "stream": stream}
    url = tokenwire_serve(MockEngine())
    answer = post(f"{url}/v1/{api}", content=tw.parse_request(chat).to_json(api))
    assert text_of(api, answer.content) == text_of("chat", post_chat(url, **chat).content)
