"""examples/gateway.py, between a real client and a real server."""

import json
import queue
import runpy
import socket
from contextlib import ExitStack

import pytest
from relay_support import received

import tokenwire as tw
from serve.sdk_support import TOOL_LOOP, ask, both_apis, check_tool_loop, events_of
from serve.serving_support import (
    PATIENCE,
    both_ways,
    client,
    open_chat,
    post,
    post_chat,
    read_until,
)
from support import RECORDINGS, ROOT, chunks_of
from tokenwire.testing import DropConnection, HTTPFault, MockEngine, ScriptedChatEngine, script
from tokenwire.testing._serve import Server


@pytest.fixture
def gateway(tokenwire_serve):
    """Starts a gateway in front of an engine or a URL. Gives its URL and a way to take a bill."""
    bills = queue.Queue()
    create = runpy.run_path(str(ROOT / "examples/gateway.py"))["create_gateway"]
    with ExitStack() as stack:

        def start(upstream, **options):
            url = upstream if isinstance(upstream, str) else tokenwire_serve(upstream, **options)
            app = create(url, lambda *bill: bills.put(bill), {"m": "theirs"})
            return stack.enter_context(Server(app)), lambda: bills.get(timeout=PATIENCE)

        yield start
    assert bills.empty(), "a response was billed twice"


@both_ways
def test_the_model_is_renamed_both_ways(gateway, stream):
    engine = ScriptedChatEngine([script("one two", model="theirs")])
    url, bill = gateway(engine)
    response = tw.aggregate(post_chat(url, stream=stream, vendor_field=1).content)
    assert (response.model, response.choices[0].message.content) == ("m", "one two")
    [request] = engine.take_requests()
    assert (request.model, request.body["vendor_field"]) == ("theirs", 1)
    usage, error = bill()
    assert (usage.completion_tokens, error) == (2, None)


@pytest.mark.parametrize("asks", [False, True])
def test_usage_is_always_billed_and_shown_only_if_asked_for(gateway, asks):
    url, bill = gateway(MockEngine())
    options = {"stream_options": {"include_usage": True}} if asks else {}
    chunks = client(url).completions.create(
        model="other", prompt="a", max_tokens=3, stream=True, **options
    )
    assert [each.usage.completion_tokens for each in chunks if each.usage] == [3] * asks
    assert bill()[0].completion_tokens == 3


def test_a_recording_changes_only_in_its_model(gateway):
    recording = (RECORDINGS / "vllm/chat-n3.sse").read_bytes()
    url, bill = gateway(ScriptedChatEngine([[recording]]))
    output = post_chat(url, stream=True, stream_options={"include_usage": True}).content
    response = tw.aggregate(recording)
    assert output == recording.replace(response.model.encode(), b"m")
    assert bill() == (response.usage, None)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(DropConnection(), tw.UpstreamError), (b"data: {oops\n\n", tw.MalformedStreamError)],
    ids=["dropped", "malformed"],
)
def test_a_broken_stream_ends_with_an_error_event(gateway, fault, kind):
    url, bill = gateway(ScriptedChatEngine([[*script("one two")[:2], fault]]))
    output = post_chat(url, stream=True).content
    assert received(output)[0].choices[0].message.content == "one two"
    _, error = bill()
    assert (type(error), str(error)) == (kind, chunks_of(output)[-1]["error"]["message"])


@both_ways
def test_an_http_error_is_passed_on(gateway, stream):
    url, bill = gateway(ScriptedChatEngine([[HTTPFault(429, "slow down", {"retry-after": "7"})]]))
    response = post_chat(url, stream=stream)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "slow down"
    assert bill()[1].code == 429


def test_a_body_that_cannot_be_read_is_a_bad_gateway(gateway):
    async def upstream(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b'{"choices":[{"mess'})

    with Server(upstream) as upstream_url:
        url, bill = gateway(upstream_url)
        assert post_chat(url).status_code == 502
    assert isinstance(bill()[1], tw.TruncatedStreamError)


def test_an_upstream_that_is_down_is_a_bad_gateway(gateway):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url, bill = gateway(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert post_chat(url, stream=True).status_code == 502
    assert isinstance(bill()[1], tw.UpstreamError)


def test_a_bad_request_is_refused_and_not_billed(gateway):
    url, _ = gateway(ScriptedChatEngine([]))
    response = post(f"{url}/v1/chat/completions", json={"model": "m"})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "messages")


def test_a_client_that_leaves_is_billed(gateway):
    url, bill = gateway(MockEngine(itl_ms=60_000))
    running = {"include_usage": True, "continuous_usage_stats": True}
    with open_chat(url, stream=True, stream_options=running) as connection:
        read_until(connection, b'"completion_tokens":1')
    usage, error = bill()
    assert (usage.completion_tokens, type(error)) == (1, tw.TruncatedStreamError)


@both_apis
@both_ways
def test_other_clients_finish_a_tool_loop(gateway, api, stream):
    engine = ScriptedChatEngine(TOOL_LOOP)
    url, bill = gateway(engine, model="theirs", api_key="none")
    check_tool_loop(url, engine, api, stream)
    for played in TOOL_LOOP:
        usage, error = bill()
        assert (usage.completion_tokens, error) == (played[-1]["usage"]["completion_tokens"], None)


@both_apis
def test_other_clients_get_errors_in_their_own_form(gateway, api):
    slow = HTTPFault(429, "slow down", {"retry-after": "7"})
    url, bill = gateway(ScriptedChatEngine([[slow], [b"{"], [script("a")[0], DropConnection()]]))
    responses = [post(f"{url}/v1/{api}", json={}), ask(url, api), ask(url, api)]
    assert [each.status_code for each in responses] == [400, 429, 502]
    assert [each.json().get("type") for each in responses] == [
        "error" if api == "messages" else None
    ] * 3
    assert responses[1].json()["error"]["message"] == "slow down"
    assert responses[1].headers["retry-after"] == "7"
    last = events_of(api, ask(url, api, stream=True).content)[-1]
    assert last["type"] == {"messages": "error", "responses": "response.failed"}[api]
    assert all(bill()[1] for _ in range(3))


def test_what_chat_cannot_carry_is_named(gateway):
    url, bill = gateway(MockEngine())
    response = ask(url, "responses", tools=[{"type": "web_search"}])
    assert json.loads(response.headers["x-dropped-fields"]) == ["tools[0]"]
    assert "x-dropped-fields" not in ask(url, "responses").headers
    assert [bill()[1], bill()[1]] == [None, None]
