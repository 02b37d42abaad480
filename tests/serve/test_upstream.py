"""`Upstream`, between a real client and real servers."""

import asyncio
import json
import socket
import threading
from contextlib import suppress

import pytest

import tokenwire as tw
from serve.sdk_support import TOOL_LOOP, both_apis, check_tool_loop, events_of
from serve.serving_support import (
    CHAT,
    PATIENCE,
    both_ways,
    client,
    get,
    open_chat,
    post,
    post_chat,
    read_until,
)
from serve.upstream_support import APIS, DROP, HANG, Canned, Stage, events, send
from support import RECORDINGS
from tokenwire.asgi import Upstream, create_app
from tokenwire.testing import HTTPFault, MockEngine, ScriptedChatEngine, script

WORDS = script("one two three", model="theirs", prompt_tokens=7)
each_client = pytest.mark.parametrize("api", APIS)
each_upstream = pytest.mark.parametrize("theirs", APIS)


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


def text(response):
    return tw.aggregate(response.content).choices[0].message.content


def counts(bill):
    return bill.usage.prompt_tokens, bill.usage.completion_tokens, bill.estimated, bill.error


@each_client
@each_upstream
@both_ways
def test_any_client_is_served_from_any_upstream(stage, api, theirs, stream):
    upstream = Canned(*events(WORDS, theirs))
    response = send(stage.gateway(upstream, api=theirs), api, stream=stream)
    answer = tw.aggregate(response.content, api=api)
    assert (answer.model, answer.choices[0].message.content) == ("m", "one two three")
    assert ("event-stream" in response.headers["content-type"]) == stream
    [(path, _, body)] = upstream.requests
    assert tw.parse_request(body, api=theirs).model == "theirs"
    assert path == {"chat": "/v1/chat/completions"}.get(theirs, f"/v1/{theirs}")
    bill = stage.bill()
    assert (bill.model, bill.api, bill.status, *counts(bill)) == ("m", api, 200, 7, 3, False, None)


@both_apis
@both_ways
def test_an_sdk_finishes_a_tool_loop(stage, api, stream):
    engine = ScriptedChatEngine(TOOL_LOOP)
    check_tool_loop(stage.gateway(engine), engine, api, stream)
    for played in TOOL_LOOP:
        assert stage.bill().usage.completion_tokens == played[-1]["usage"]["completion_tokens"]


def test_a_recording_changes_only_in_its_model(stage):
    recording = (RECORDINGS / "vllm/chat-n3.sse").read_bytes()
    url = stage.gateway(Canned(recording))
    output = post_chat(url, stream=True, stream_options={"include_usage": True}).content
    response = tw.aggregate(recording)
    assert output == recording.replace(response.model.encode(), b"m")
    assert stage.bill().usage == response.usage


@pytest.mark.parametrize(
    "options", [..., None, {}, {"include_usage": False}, {"include_usage": True}]
)
def test_usage_is_always_billed_and_shown_only_if_asked_for(stage, options):
    url, fields = stage.gateway(MockEngine()), {} if options is ... else {"stream_options": options}
    chunks = client(url).completions.create(
        model="m", prompt="a", max_tokens=3, stream=True, **fields
    )
    shown = [3] * (options == {"include_usage": True})
    assert [each.usage.completion_tokens for each in chunks if each.usage] == shown
    chat = tw.aggregate(post_chat(url, stream=True, max_tokens=3, **fields).content)
    assert bool(chat.usage) == bool(shown)
    assert [counts(stage.bill())[1:] for _ in range(2)] == [(3, False, None)] * 2


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1"),
        ("/", "/v1"),
        ("/v1/", "/v1"),
        ("/a", "/a/v1"),
        ("/paas/v4", "/paas/v4"),
        ("/v1beta/openai/", "/v1beta/openai"),
    ],
)
def test_a_url_may_have_its_version(stage, base, path):
    upstream = Canned(*events(WORDS))
    post_chat(stage.gateway(stage.url(upstream) + base))
    assert (upstream.requests[0][0], stage.bill().error) == (f"{path}/chat/completions", None)


def test_a_mapping_routes_by_name(stage):
    upstream = Upstream(stage.url(Canned(*events(WORDS))))
    engines = {"far": upstream, "near": ScriptedChatEngine([script("here")]), "ids": MockEngine()}
    url = stage.url(create_app(engines, on_usage=stage.bills.put))
    assert [text(post_chat(url, model=name)) for name in ("far", "near")] == [
        "one two three",
        "here",
    ]
    post_chat(url, model="ids", max_tokens=4, stream=True)
    assert [counts(stage.bill())[1:] for _ in engines] == [(n, False, None) for n in (3, 1, 4)]
    assert [card.id for card in client(url).models.list()] == list(engines)
    assert post_chat(url, model="other").status_code == stage.bill().status == 404
    with pytest.raises(ValueError, match="neither model"):
        create_app(engines, model="far")


def test_without_a_name_the_upstreams_own_models_are_served(stage):
    url = stage.gateway(None, MockEngine(), model=None, app={"model": None})
    assert [card.id for card in client(url).models.list()] == ["mock"]
    assert tw.aggregate(post_chat(url, model="any", max_tokens=1).content).model == "any"
    assert stage.bill().model == "any"


@each_client
@both_ways
def test_an_engine_can_wrap_an_upstream(stage, api, stream):
    class Wrapper(Upstream):
        def generate(self, request):
            request.messages[0]["content"] = "Edited"
            return super().generate(request)

    upstream = Canned(*events(WORDS))
    url = stage.url(create_app(Wrapper(stage.url(upstream)), on_usage=stage.bills.put))
    assert text(send(url, api, stream=stream)) == "one two three"
    assert upstream.requests[0][2]["messages"][0]["content"] == "Edited"
    assert stage.bill().error is None


@both_ways
@pytest.mark.parametrize("ending", ["usage", "none"])
def test_stops_that_the_upstream_cannot_take_are_applied(stage, stream, ending):
    played = events(WORDS, "responses")
    upstream = Canned(*played) if ending == "usage" else Canned(*played[:-1], HANG)
    url = stage.gateway(upstream, api="responses")
    response = send(url, "messages", stream=stream, stop_sequences=[" tw"])
    [choice] = tw.aggregate(response.content).choices
    assert (choice.message.content, choice.finish_reason) == ("one", "stop")
    assert "x-dropped-fields" not in response.headers
    assert counts(stage.bill())[2:] == (ending == "none", None)


def test_dropped_settings_are_named_safely(stage, caplog):
    url = stage.gateway(Canned(*events(WORDS)))
    odd = {"a\r\nb: é" + "x" * 500: 1} | {f"field{number}": 1 for number in range(99)}
    paths = json.loads(send(url, "responses", **odd).headers["x-dropped-fields"])
    assert (paths[0], len(paths)) == ("a?r?nb???" + "x" * 51, 20)
    assert f"Dropped {paths[0]}," in caplog.text
    response = send(url, "responses", stream=True, tools=[{"type": "web_search"}])
    assert json.loads(response.headers["x-dropped-fields"]) == ["tools[0]"]
    assert "x-dropped-fields" not in send(url, "responses").headers
    assert [stage.bill().error for _ in range(3)] == [None] * 3


@pytest.mark.parametrize(
    ("api", "server", "is_marked"),
    [
        ("chat", None, True),
        ("responses", "anthropic", True),
        ("messages", None, False),
        ("chat", "vllm", False),
    ],
)
def test_the_prompt_is_marked_for_anthropics_cache(stage, api, server, is_marked):
    upstream = Canned(*events(WORDS, "messages"))
    send(stage.gateway(upstream, api="messages", server=server), api)
    assert upstream.requests[0][2].get("cache_control") == (
        {"type": "ephemeral"} if is_marked else None
    )
    stage.bill()


@each_client
def test_anthropics_headers_go_only_with_the_body_that_they_describe(stage, api):
    upstream = Canned(*events(WORDS, "messages"))
    given = {"anthropic-version": "2026-10-21", "anthropic-beta": "a-1, oauth-2025-04-20,b"}
    send(stage.gateway(upstream, api="messages", server="anthropic", api_key="k"), api, given)
    headers = upstream.requests[0][1]
    expected = ["2026-10-21", "a-1,b"] if api == "messages" else ["2023-06-01", None]
    assert [headers.get(name) for name in given] == expected
    assert (headers["x-api-key"], headers.get("authorization")) == ("k", None)
    stage.bill()


def test_tokens_are_counted_by_the_upstream_or_estimated(stage):
    body = {"model": "m", "messages": [{"role": "user", "content": "word " * 80}]}
    counting = Canned(b'{"input_tokens": 9}')
    for upstream, api, count in [
        (counting, "messages", 9),
        (Canned(status=404), "messages", 101),
        (None, "chat", 101),
    ]:
        url = stage.gateway(upstream, api=api)
        assert post(f"{url}/v1/messages/count_tokens", json=body).json() == {"input_tokens": count}
    [(path, _, sent)] = counting.requests
    assert (path, sent) == ("/v1/messages/count_tokens", body | {"model": "theirs"})


def test_a_websocket_is_refused_with_426(stage):
    headers = {"connection": "upgrade", "upgrade": "websocket"}
    assert get(f"{stage.gateway(None)}/v1/responses", headers=headers).status_code == 426


@each_client
@each_upstream
def test_a_silent_stream_is_kept_alive(stage, api, theirs):
    first, *rest = events(WORDS, theirs)
    url = stage.gateway(Canned(0.15, first, 0.15, *rest), api=theirs, app={"keep_alive": 0.04})
    response = send(url, api, stream=True)
    assert {"chat": b": keep-alive", "messages": b"ping", "responses": b"keepalive"}[
        api
    ] in response.content
    assert api == "chat" or events_of(api, response.content)
    assert (text(response), stage.bill().error) == ("one two three", None)


# Errors


@each_client
@both_ways
def test_an_http_error_reaches_the_client_in_its_own_form(stage, api, stream):
    headers = {"retry-after": "7", "x-ratelimit-remaining-tokens": "0", "x-host": "inner"}
    url = stage.gateway(ScriptedChatEngine([[HTTPFault(429, "slow down", headers)]]))
    response = send(url, api, stream=stream)
    assert (response.status_code, response.json()["error"]["message"]) == (429, "slow down")
    assert response.json().get("type") == ("error" if api == "messages" else None)
    assert [response.headers.get(name) for name in headers] == ["7", "0", None]
    assert counts(stage.bill()) == (0, 0, False, "upstream_status_429")


def test_a_refused_request_is_not_sent_and_is_billed_for_nothing(stage):
    url = stage.gateway(None, api="messages", app={"limits": tw.Limits(request_bytes=200)})
    for path, body, status, model in [
        ("chat/completions", {"model": "m"}, 400, ""),
        ("chat/completions", CHAT | {"n": 2}, 400, "m"),
        ("chat/completions", CHAT | {"model": "other"}, 404, "other"),
        ("chat/completions", CHAT | {"user": "a" * 200}, 413, ""),
        ("completions", {"model": "m", "prompt": "a"}, 400, "m"),
    ]:
        assert post(f"{url}/v1/{path}", json=body).status_code == status
        bill = stage.bill()
        assert (bill.status, bill.model, bill.api) == (status, model, path.partition("/")[0])
        assert counts(bill) == (0, 0, False, "refused")
    assert post_chat(url, n=2).json()["error"]["param"] == "n"
    stage.bill()


def test_stored_state_passes_to_an_upstream_of_the_same_api(stage):
    upstream = Canned(*events(WORDS, "responses"))
    send(stage.gateway(upstream, api="responses"), "responses", previous_response_id="resp_1")
    assert upstream.requests[0][2]["previous_response_id"] == "resp_1"
    assert send(stage.gateway(None), "responses", previous_response_id="resp_1").status_code == 400
    assert [stage.bill().error for _ in range(2)] == [None, "refused"]


@each_client
@pytest.mark.parametrize(
    ("fault", "reason"),
    [(DROP, "broke"), (b"", "broke"), (b"data: {oops\n\n", "broke"), (HANG, "timeout")],
    ids=["dropped", "cut", "malformed", "silent"],
)
def test_a_break_after_the_first_token_is_an_error_event(stage, api, fault, reason):
    spare = Canned(*events(WORDS))
    url = stage.gateway(Canned(*events(WORDS)[:2], fault), spare, timeout=0.5)
    with pytest.raises(tw.UpstreamError) as caught:
        text(send(url, api, stream=True))
    assert caught.value.partial.choices[0].message.content == "one two"
    assert (counts(stage.bill())[1:], spare.requests) == ((2, True, f"upstream_{reason}"), [])


@pytest.mark.parametrize("upstream", [None, Canned(b'{"choices":[{"mess'), Canned(b"<html>")])
def test_no_answer_is_a_bad_gateway(stage, upstream):
    assert post_chat(stage.gateway(upstream)).status_code == stage.bill().status == 502


# Failing over

ROLE = b'data: {"id":"first","choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}\n\n'
OVERLOADED = b'data: {"error":{"type":"overloaded_error","message":"Overloaded"}}\n\n'
FAILING = {
    "refused": None,
    "no status": Canned(HANG, status=None),
    "429": Canned(status=429),
    "503": Canned(b"busy", status=503),
    "empty": Canned(),
    "silent": Canned(ROLE, HANG),
    "dropped": Canned(ROLE, DROP),
    "error event": Canned(ROLE, OVERLOADED),
}


@pytest.mark.parametrize("fault", FAILING)
@pytest.mark.parametrize(
    ("api", "stream"), [("chat", True), ("responses", True), ("messages", False)]
)
def test_a_failure_before_the_first_token_moves_on(stage, fault, api, stream):
    url = stage.gateway(FAILING[fault], Canned(*events(WORDS)), timeout=0.5)
    response = send(url, api, stream=stream)
    assert text(response) == "one two three"
    assert b"first" not in response.content
    bill = stage.bill()
    assert (*counts(bill), bill.failovers) == (7, 3, False, None, 1)


@pytest.mark.parametrize("status", [400, 401, 404])
def test_a_refusal_does_not_move_on(stage, status):
    spare = Canned(*events(WORDS))
    response = post_chat(stage.gateway(Canned(status=status), spare))
    assert (response.status_code, stage.bill().status, spare.requests) == (status, status, [])


def test_a_dead_pooled_connection_costs_no_request(stage):
    body = tw.convert(b"".join(events(WORDS)), stream=False)
    listener = stage.enter_context(socket.create_server(("127.0.0.1", 0)))

    def answer_once_on_each_connection():
        for is_last in (False, True):
            with listener.accept()[0] as connection:
                read_until(connection, b"}]}")
                connection.sendall(
                    b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
                )
                assert is_last or connection.recv(1 << 16)

    threading.Thread(target=answer_once_on_each_connection, daemon=True).start()
    url = stage.gateway(f"http://127.0.0.1:{listener.getsockname()[1]}")
    assert [(text(post_chat(url)), stage.bill().error) for _ in range(2)] == [
        ("one two three", None)
    ] * 2


# Bills


@each_upstream
def test_a_client_that_leaves_ends_the_request_and_is_billed(stage, theirs):
    played = events(script("abc " * 40, prompt_tokens=7), theirs)
    upstream = Canned(*played[:-7], b"", HANG)
    with open_chat(stage.gateway(upstream, api=theirs), stream=True) as connection:
        read_until(connection, b"abc")
    assert upstream.hung_up.wait(PATIENCE)
    bill = stage.bill()
    assert (bill.status, bill.estimated, bill.error) == (200, True, "client_left")
    assert 1 <= bill.usage.completion_tokens <= 40


def test_a_client_that_leaves_before_the_status_is_billed_for_its_prompt(stage):
    upstream = Canned(HANG, status=None)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 99_996}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "abc " * 50}, image]}]
    with open_chat(stage.gateway(upstream), messages=messages):
        while not upstream.requests:
            upstream.hung_up.wait(0.01)
    assert upstream.hung_up.wait(PATIENCE)
    bill = stage.bill()
    assert (bill.status, *counts(bill)) == (499, 1051, 0, True, "client_left")


def test_a_client_that_leaves_within_its_body_is_billed_for_nothing(stage):
    url = stage.gateway(None)
    with open_chat(url, cut=1):
        assert get(f"{url}/health").status_code == 200
    bill = stage.bill()
    assert (bill.status, *counts(bill)) == (499, 0, 0, False, "client_left")


@pytest.mark.parametrize("more_body", [True, False], ids=["uploading", "waiting"])
def test_a_server_that_stops_answers_and_bills_what_is_open(stage, more_body):
    app = create_app(Upstream(stage.url(Canned(HANG, status=None))), on_usage=stage.bills.put)
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    message = {"type": "http.request", "body": json.dumps(CHAT).encode(), "more_body": more_body}

    async def stop():
        incoming, sent = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait(message)
        task = asyncio.create_task(app(scope, incoming.get, sent.put))
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), sent.get_nowait()["status"]

    assert asyncio.run(stop()) == (True, 503)
    bill = stage.bill()
    assert (bill.status, bill.error) == (503, "cancelled")


def test_a_server_that_never_accepts_is_not_billed_for(stage, monkeypatch):
    monkeypatch.setattr("tokenwire.asgi._servers._CONNECT_SECONDS", 0.1)
    address = stage.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
    # The backlog fills, after which the system ignores attempts to connect.
    with suppress(OSError):
        for _ in range(256):
            stage.enter_context(socket.create_connection(address, 0.1))
    assert post_chat(stage.gateway(f"http://127.0.0.1:{address[1]}")).status_code == 504
    assert counts(stage.bill()) == (0, 0, False, "upstream_unreachable")


def test_a_client_that_leaves_at_the_finish_is_billed_exactly(stage):
    *answer, usage, done = events(WORDS)
    with open_chat(stage.gateway(Canned(*answer, 0.2, usage, done)), stream=True) as connection:
        read_until(connection, b'"stop"')
    assert counts(stage.bill()) == (7, 3, False, None)


def test_reasoning_that_was_counted_apart_is_billed(stage):
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 45, "reasoning_tokens": 40}
    choice = {"index": 0, "message": {"content": "a"}, "finish_reason": "stop"}
    post_chat(stage.gateway(Canned(json.dumps({"choices": [choice], "usage": usage}).encode())))
    assert counts(stage.bill()) == (3, 42, False, None)


def test_an_answer_without_usage_is_estimated(stage):
    post_chat(stage.gateway(Canned(*events(WORDS[:-1]))), stream=True)
    bill = stage.bill()
    assert counts(bill) == (2, 4, True, None)
    assert json.loads(bill.to_json())["usage"]["total_tokens"] == 6


def test_a_hook_may_be_async_and_may_fail(stage, caplog):
    async def hook(bill):
        stage.bills.put(bill)
        raise OSError

    with Stage() as inner:
        url = inner.gateway(Canned(*events(WORDS)), app={"on_usage": hook})
        assert (text(post_chat(url)), stage.bill().error) == ("one two three", None)
    assert "could not be billed" in caplog.text


def test_metrics_count_the_bills(stage):
    url = stage.gateway(None, Canned(*events(WORDS)), app={"metrics": True, "any_model": True})
    for model in ("m", "made up", 5):
        post_chat(url, model=model, stream=True)
    shown = get(f"{url}/metrics").text
    for line in (
        'requests_total{api="chat",error="",model="m",status="200"} 1.0',
        'requests_total{api="chat",error="refused",model="",status="400"} 1.0',
        'tokens_total{kind="completion",model="m"} 3.0',
        'failovers_total{model="m"} 1.0',
        'first_event_seconds_count{model="m"} 1.0',
    ):
        assert f"tokenwire_{line}" in shown
    assert "made up" not in shown
    assert [stage.bill().status for _ in range(3)] == [200, 200, 400]


# Safety


@each_upstream
@pytest.mark.parametrize("key", [None, "theirs-key"])
def test_only_the_upstreams_own_key_goes_to_it(stage, theirs, key, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "ours-env")
    upstream = Canned(*events(WORDS, theirs), headers={"set-cookie": "a=ours-cookie"})
    address = stage.url(upstream).replace("127.0.0.1", "localhost")
    url = stage.gateway(address, api=theirs, api_key=key, app={"api_key": "ours"})
    assert send(url, "messages").status_code == stage.bill().status == 401
    for _ in range(2):
        send(
            url, "messages", {"authorization": "Bearer ours", "x-api-key": "ours", "cookie": "ours"}
        )
        stage.bill()
    assert "ours" not in str(upstream.requests)
    assert upstream.requests[0][1].get("authorization") == (key and f"Bearer {key}")


@each_client
@both_ways
@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_an_error_shows_no_key_address_or_prompt(stage, api, stream, status, caplog):
    upstream, prompt = Canned(status=status), 'my "private"\nwords'
    address = stage.url(upstream)
    message = f"bad: Bearer%20sk-secret at {address} for {prompt!r}"
    report = json.dumps({"error": {"message": message}})
    upstream.pieces = [tw.encode_sse(report) if status == 200 else report.encode()]
    fields = {"input" if api == "responses" else "messages": [{"role": "user", "content": prompt}]}
    response = send(stage.gateway(address, api_key="sk-secret"), api, stream=stream, **fields)
    assert ("bad: " in response.text) == (status != 401)
    shown = response.text + caplog.text + stage.bill().to_json().decode()
    assert [it for it in ("sk-secret", "127.0.0.1", "private") if it in shown] == []


def test_a_refused_connection_shows_no_address(stage, caplog):
    shown = post_chat(stage.gateway(None)).text + caplog.text + stage.bill().error
    assert "Upstream 1 of 1 failed: upstream_unreachable" in shown
    assert "127.0.0.1" not in shown


def test_a_redirect_is_not_followed(stage):
    elsewhere = Canned(*events(WORDS))
    location = {"location": f"{stage.url(elsewhere)}/v1/chat/completions"}
    response = post_chat(stage.gateway(Canned(status=307, headers=location)))
    assert (response.status_code, response.headers.get("location")) == (502, None)
    assert (stage.bill().error, elsewhere.requests) == ("upstream_status_307", [])


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": []},
        {"url": "localhost:8000"},
        {"url": "http://localhost:secret"},
        {"url": "http://user:secret@localhost"},
        {"api": "gemini"},
        {"server": "unknown"},
        {"api_key": "a\nsecret"},
        {"timeout": 0},
    ],
)
def test_a_wrong_argument_is_refused_without_its_secret(arguments):
    with pytest.raises(ValueError) as caught:
        Upstream(**{"url": "http://localhost"} | arguments)
    assert "secret" not in str(caught.value)
