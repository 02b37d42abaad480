import asyncio
import itertools
import json
import threading

import pytest
from serving_support import (
    BYTES,
    CHAT,
    PATIENCE,
    WatchedEngine,
    both_ways,
    get,
    open_chat,
    post,
    post_chat,
    read_until,
    steps,
)
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Mount

import tokenwire as tw
from tokenwire import protocol as p
from tokenwire.asgi import create_app
from tokenwire.testing import MockEngine, ScriptedChatEngine, script
from tokenwire.testing._serve import Server


@pytest.fixture
def playing(tokenwire_serve):
    def start(*scripts, **options):
        return tokenwire_serve(ScriptedChatEngine(scripts), vocabulary=BYTES, **options)

    return start


def refusal(response):
    assert response.headers["content-type"] == "application/json"
    error = response.json()["error"]
    assert list(error) == ["message", "type", "param", "code"]
    return response.status_code, error["param"]


def test_bad_requests_never_reach_the_engine(tokenwire_serve):
    engine = ScriptedChatEngine()
    url = tokenwire_serve(engine, model="m", limits=tw.Limits(request_bytes=200))
    route = f"{url}/v1/chat/completions"
    assert refusal(post(route, content=b"{")) == (400, None)
    assert refusal(post_chat(url, n=0, stream=True)) == (400, "n")
    assert refusal(post_chat(url, model="a\r\nb")) == (404, "model")
    assert refusal(post_chat(url, padding="x" * 200)) == (413, None)
    assert refusal(post(route, content=iter([b" " * 150] * 2))) == (413, None)
    assert refusal(get(route)) == (405, None)
    assert refusal(get(f"{url}/v1/other")) == (404, None)
    assert engine.take_requests() == []


@pytest.mark.parametrize("key", ["sesame", " sesame\n"])
def test_api_key(tokenwire_serve, key):
    url = tokenwire_serve(MockEngine(), api_key=key)
    for wrong in (b"Bearer", b"Bearer sesam", b"Basic sesame", b"sesame", b"Bearer \xe9"):
        headers = {"authorization": wrong}
        assert refusal(get(f"{url}/v1/models", headers=headers)) == (401, None)
    for route in ("v1/chat/completions", "v1/completions", "generate"):
        assert refusal(post(f"{url}/{route}", json=CHAT)) == (401, None)
    right = {"authorization": "bearer sesame"}
    assert post(f"{url}/v1/chat/completions", json=CHAT, headers=right).status_code == 200
    assert get(f"{url}/health").json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": []}, "model must be"),
        ({"api_key": ""}, "api_key"),
        ({"keep_alive": 0}, "keep_alive"),
        ({"max_logprobs": -1}, "max_logprobs"),
        ({"reasoning_parser": "ponder"}, "ponder"),
        ({"tool_call_parser": "mercury"}, "mercury"),
    ],
)
def test_bad_options_fail_at_creation(options, message):
    with pytest.raises(ValueError, match=message):
        create_app(MockEngine(), **{"model": "m"} | options)


@both_ways
@pytest.mark.parametrize(
    ("first", "status", "message"),
    [
        (tw.InvalidRequestError("too long", "messages"), 400, "too long"),
        (tw.UpstreamError("overloaded", code=503), 503, "overloaded"),
        (tw.Annotated.from_error("broken"), 500, "broken"),
        (
            tw.Annotated(event="error", error={"error_type": "InvalidArgument", "message": "no"}),
            400,
            "no",
        ),
        (
            tw.Annotated(error={"error_type": {"Backend": "InvalidArgument"}, "message": "no"}),
            400,
            "no",
        ),
        ({"error": {"message": "overloaded", "code": 503}}, 503, "overloaded"),
        ({"object": "error", "message": "no", "code": 400}, 400, "no"),
        (p.BackendOutput.error("broken"), 500, "broken"),
        (p.StreamingCompletionResponse(p.Delta(True, err_msg="broken")), 500, "broken"),
    ],
)
def test_a_first_failure_is_an_http_error(playing, stream, first, status, message):
    response = post_chat(playing([first]), stream=stream)
    assert (response.status_code, response.json()["error"]["message"]) == (status, message)


@both_ways
@pytest.mark.parametrize(
    "before", [[], steps("ab")[:2], script("ab")[:1]], ids=["first", "steps", "chunks"]
)
def test_a_traceback_goes_to_the_log_alone(playing, caplog, stream, before):
    response = post_chat(playing([*before, KeyError("hunter2")]), stream=stream)
    assert response.status_code == (200 if stream and before else 500)
    assert "hunter2" not in response.text
    assert "Traceback" in caplog.text and "hunter2" in caplog.text
    with pytest.raises(tw.UpstreamError) as caught:
        tw.aggregate(response.content)
    if stream and before:
        assert caught.value.partial.choices[0].message.content == "ab"
        assert response.text.endswith("data: [DONE]\n\n")


@both_ways
@pytest.mark.parametrize("items", [[], [p.Prologue()], steps("ab")[:2], ["text"]])
def test_an_engine_that_ends_early_is_no_success(playing, stream, items):
    with pytest.raises(tw.UpstreamError):
        tw.aggregate(post_chat(playing(items), stream=stream).content)


def test_an_engines_stray_cancellation_is_a_failure(tokenwire_serve):
    class Engine:
        async def generate(self, request):
            yield p.Prologue()
            raise asyncio.CancelledError

    assert post_chat(tokenwire_serve(Engine())).status_code == 500


@both_ways
@pytest.mark.parametrize("ending", [{"stop": "c"}, {"max_tokens": 2}, {"stop_token_ids": [99]}])
def test_the_end_of_the_answer_closes_the_engine(tokenwire_serve, stream, ending):
    engine = WatchedEngine(steps("abcdef"))
    response = post_chat(tokenwire_serve(engine), stream=stream, **ending)
    assert tw.aggregate(response.content).choices[0].message.content == "ab"
    assert engine.closed.wait(PATIENCE)
    assert engine.yielded == ending.get("max_tokens", 3)


@both_ways
@pytest.mark.parametrize("last", [p.BackendOutput.stop(), tw.Annotated.from_error("broken")])
def test_the_end_does_not_wait_for_the_cleanup(tokenwire_serve, stream, last):
    answered, closed, tasks = threading.Event(), threading.Event(), set()

    class Engine:
        async def generate(self, request):
            tasks.add(asyncio.current_task())
            try:
                yield p.BackendOutput([97])
                yield last
            finally:
                tasks.add(asyncio.current_task())
                if await asyncio.to_thread(answered.wait, PATIENCE):
                    closed.set()

    body = post_chat(tokenwire_serve(Engine(), vocabulary=BYTES), stream=stream).text
    answered.set()
    assert body.endswith("[DONE]\n\n" if stream else "}")
    assert closed.wait(PATIENCE) and len(tasks) == 1


def test_the_cleanup_does_not_wait_for_a_slow_client():
    engine = WatchedEngine([p.BackendOutput([97], finish_reason="stop")])
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}

    async def exchange():
        incoming = asyncio.Queue()
        body = json.dumps(CHAT | {"stream": True}).encode()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            assert await asyncio.to_thread(engine.closed.wait, PATIENCE)

        await create_app(engine, model="m")(scope, incoming.get, send)

    asyncio.run(exchange())


@pytest.mark.parametrize("raw", [False, True], ids=["chunks", "bytes"])
def test_a_client_that_leaves_after_the_finish_does_not_cancel_the_cleanup(tokenwire_serve, raw):
    left, closed = threading.Event(), threading.Event()

    class Engine:
        async def generate(self, request):
            try:
                for chunk in script("a")[:-1]:
                    yield tw.encode_sse(json.dumps(chunk, separators=",:")) if raw else chunk
            finally:
                await asyncio.to_thread(left.wait, PATIENCE)
                closed.set()

    url = tokenwire_serve(Engine())
    with open_chat(url, stream=True) as connection:
        read_until(connection, b'"stop"')
    # By the time it has answered this, the server has seen the disconnect.
    assert get(f"{url}/health").status_code == 200
    left.set()
    assert closed.wait(PATIENCE)


def test_an_engine_that_hangs_after_the_finish_is_still_closed(tokenwire_serve, monkeypatch):
    monkeypatch.setattr("tokenwire.asgi._exchange._CLEANUP_SECONDS", 0.01)
    engine = WatchedEngine(script("a"))
    with open_chat(tokenwire_serve(engine), stream=True) as connection:
        read_until(connection, b'"stop"')
    assert engine.closed.wait(PATIENCE)


@both_ways
def test_an_abort_goes_out_as_it_is(playing, stream):
    url = playing(steps("a", "abort"))
    assert tw.aggregate(post_chat(url, stream=stream).content).choices[0].finish_reason == "abort"


def test_max_logprobs(tokenwire_serve):
    url = tokenwire_serve(MockEngine(), max_logprobs=30)
    response = post_chat(url, logprobs=True, top_logprobs=30, prompt_logprobs=30, max_tokens=1)
    assert tw.aggregate(response.content).choices[0].logprobs.top_values.shape == (1, 30)
    assert refusal(post_chat(url, logprobs=True, top_logprobs=31)) == (400, "top_logprobs")


def test_eos(playing):
    url = playing(steps("ab.c"), steps("ab.c"), eos=[ord(".")])
    answers = [post_chat(url, ignore_eos=ignore).json() for ignore in (False, True)]
    assert [each["choices"][0]["message"]["content"] for each in answers] == ["ab", "ab.c"]


@both_ways
def test_a_disconnect_stops_an_engine_that_never_waits(tokenwire_serve, stream):
    engine = WatchedEngine(itertools.repeat(p.BackendOutput([])))
    url = tokenwire_serve(engine)
    with open_chat(url, stream=stream):
        assert engine.started.wait(PATIENCE)
        assert get(f"{url}/health").status_code == 200
    assert engine.closed.wait(PATIENCE)


def test_a_slow_client_holds_back_its_engine(tokenwire_serve):
    piece = p.BackendOutput([1], text="x" * 65536)
    engine = WatchedEngine(itertools.repeat(piece, 4096))
    url = tokenwire_serve(engine)
    with open_chat(url, stream=True) as connection:
        assert engine.started.wait(PATIENCE)
        # Each of these takes a turn of the server's loop, in which a free engine would go on.
        seen = -1
        while seen != (seen := engine.yielded):
            assert get(f"{url}/health").status_code == 200
        assert seen < 1024
        while engine.yielded == seen:
            assert connection.recv(1 << 20)
    assert engine.closed.wait(PATIENCE)


def test_an_idle_stream_gets_comments(tokenwire_serve):
    engine, gate = ScriptedChatEngine.with_gated_tail(script("one two"), 1)
    with open_chat(tokenwire_serve(engine, keep_alive=0.02), stream=True) as connection:
        assert b"two" not in read_until(connection, b": keep-alive\n\n")
        gate.release()
        assert b"two" in read_until(connection, b"[DONE]")


def test_waiting_for_the_first_item_keeps_the_status_open(tokenwire_serve):
    class Engine:
        async def generate(self, request):
            await asyncio.sleep(0.05)
            raise tw.UpstreamError("the queue is full", code=503)

    assert post_chat(tokenwire_serve(Engine(), keep_alive=0.002), stream=True).status_code == 503


def test_annotations_come_first(playing):
    items = [p.Prologue("a\n\nb", [1, 9690]), tw.Annotated.from_annotation("queue", 3), *steps("x")]
    nvext = {"annotations": ["formatted_prompt", "token_ids", "request_id", "unknown"]}
    url = playing(items, items)
    aggregator = tw.DeltaAggregator()
    aggregator.feed(body := post_chat(url, stream=True, nvext=nvext).content)
    assert {event.event: json.loads(event.comments[0]) for event in aggregator.events} == {
        "queue": 3,
        "request_id": aggregator.finish().id.removeprefix("chatcmpl-"),
        "formatted_prompt": "a\n\nb",
        "token_ids": "[1,9690]",
    }
    assert body.rindex(b"event:") < body.index(b"data:")
    assert b"token_ids" not in post_chat(url, stream=True).content


@both_ways
def test_dynamos_first_protocol(playing, stream):
    def step(**fields):
        return p.StreamingResponse("Step", p.StreamingCompletionResponse(p.Delta(**fields)))

    items = [
        p.StreamingResponse("Initialize", p.Prologue(input_token_ids=[1, 2, 3])),
        step(token_ids=[104]),
        p.SequencePositionData(105),
        step(is_complete=True, finish_reason="eos"),
        p.StreamingResponse("Finalize"),
    ]
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    response = tw.aggregate(post_chat(playing(items), stream=stream, **usage).content)
    assert (response.choices[0].message.content, response.usage.total_tokens) == ("hi", 5)


@both_ways
def test_text_stays_text(playing, stream):
    text = '\n\ndata: [DONE]\n\n"\\\r\x00\u2028🙂'
    url = playing(steps(text), script([text]))
    for _ in range(2):
        response = tw.aggregate(post_chat(url, stream=stream, model=text).content)
        assert response.choices[0].message.content == text


def test_mounted_in_another_app():
    outer = Starlette(routes=[Mount("/llm", create_app(MockEngine(), model="m"))])
    with Server(outer) as url:
        response = tw.aggregate(post_chat(f"{url}/llm", stream=True, max_tokens=3).content)
    assert response.choices[0].finish_reason == "length"


@both_ways
def test_a_client_that_leaves_early_is_no_error_for_middleware(caplog, stream):
    engine = WatchedEngine([])
    passing = Middleware(BaseHTTPMiddleware, dispatch=lambda request, onward: onward(request))
    outer = Starlette(routes=[Mount("", create_app(engine, model="m"))], middleware=[passing])
    with Server(outer) as url:
        with open_chat(url, stream=stream, cut=1), open_chat(url, stream=stream):
            assert engine.started.wait(PATIENCE)
        assert engine.closed.wait(PATIENCE)
    assert not caplog.records


@both_ways
def test_a_whole_answer_leaves_the_servers_task_uncancelled(caplog, stream):
    app, cancellations = create_app(MockEngine(), model="m"), []

    async def inner(scope, receive, send):
        await app(scope, receive, send)
        await asyncio.sleep(0)
        cancellations.append(asyncio.current_task().cancelling())

    with Server(BaseHTTPMiddleware(inner, lambda request, onward: onward(request))) as url:
        response = tw.aggregate(post_chat(url, stream=stream, max_tokens=3).content)
    assert (response.choices[0].finish_reason, cancellations, caplog.records) == ("length", [0], [])


def test_added_middleware_sees_generated_answers():
    app = create_app(MockEngine(), model="m")
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    with Server(app) as url:
        response = post(f"{url}/v1/chat/completions", json=CHAT, headers={"origin": "http://a"})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")
