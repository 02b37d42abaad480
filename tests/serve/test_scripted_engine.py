import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from serving_support import CHAT, WatchedEngine, both_ways, get, open_chat, post_chat, read_until

import tokenwire as tw
from support import RECORDINGS
from tokenwire.protocol import BackendOutput
from tokenwire.testing import DropConnection, HTTPFault, ScriptedChatEngine, script, serve

REQUEST = tw.parse_request(CHAT)


def drain(items):
    async def collect():
        return [item async for item in items]

    return asyncio.run(collect())


def test_scripts_are_taken_in_order_at_the_call():
    note = tw.Annotated.from_error("scripted")
    engine = ScriptedChatEngine([[{"n": 1}], [{"n": 2}, note]])
    assert isinstance(engine, tw.Engine)
    first, second = engine.generate(REQUEST), engine.generate(REQUEST)
    assert engine.remaining_scripts() == 0
    assert drain(second) == [tw.Annotated({"n": 2}), note]
    assert drain(first) == [tw.Annotated({"n": 1})]
    with pytest.raises(tw.UpstreamError, match="unexpected request"):
        engine.generate(REQUEST)
    assert engine.take_requests() == [REQUEST] * 3
    assert engine.take_requests() == []


def test_a_script_takes_the_arguments_of_a_call_in_pieces():
    pieces = ['{"city": ', '"Oslo, in Norway"', "}"]
    _, *chunks, _, _ = script(tool_calls=[("weather", pieces)])
    calls = [chunk["choices"][0]["delta"]["tool_calls"][0] for chunk in chunks]
    assert [call["function"]["arguments"] for call in calls] == pieces


def test_concurrent_requests_pair_with_scripts_in_recorded_order():
    engine = ScriptedChatEngine([[number] for number in range(200)])
    with ThreadPoolExecutor(8) as pool:
        streams = list(pool.map(engine.generate, range(200)))
    assert [drain(streams[each])[0].data for each in engine.take_requests()] == list(range(200))


def test_one_script_in_place_of_a_list_is_explained():
    with pytest.raises(TypeError, match=r"pass \[script"):
        ScriptedChatEngine(script("Hi"))


@pytest.mark.parametrize("split_at", [0, 2])
def test_a_gate_holds_the_tail_until_another_thread_releases_it(split_at):
    engine, gate = ScriptedChatEngine.with_gated_tail([0, 1, 2], split_at)

    async def scenario():
        items = engine.generate(REQUEST)
        head = [await anext(items) for _ in range(split_at)]
        waiting = asyncio.ensure_future(anext(items))
        for _ in range(10):
            await asyncio.sleep(0)
        assert not waiting.done()
        threading.Thread(target=gate.release).start()
        return [*head, await waiting, *[item async for item in items]]

    assert [item.data for item in asyncio.run(scenario())] == [0, 1, 2]


def test_a_gate_may_be_released_early_and_twice():
    engine, gate = ScriptedChatEngine.with_gated_tail([0, 1], 1)
    gate.release()
    gate.release()
    del gate
    assert len(drain(engine.generate(REQUEST))) == 2


def test_a_discarded_gate_fails_the_stream():
    engine = ScriptedChatEngine.with_gated_tail([0, 1], 1)[0]
    with pytest.raises(tw.UpstreamError, match="discarded"):
        drain(engine.generate(REQUEST))


def test_a_gated_stream_can_be_cancelled():
    engine, gate = ScriptedChatEngine.with_gated_tail([0], 0)

    async def scenario():
        await asyncio.wait_for(anext(engine.generate(REQUEST)), 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(scenario())
    gate.release()


@pytest.mark.parametrize("split_at", [-1, 2])
def test_a_bad_split(split_at):
    with pytest.raises(ValueError, match="split_at"):
        ScriptedChatEngine.with_gated_tail([0, 1], split_at)


@pytest.mark.parametrize("content", [None, "", " two  words\n", ["a", "b"]])
def test_a_script_adds_up_to_its_parts(content):
    response = tw.aggregate_chunks(script(content, prompt_tokens=3, finish_reason="length"))
    [choice] = response.choices
    assert (choice.message.content or "", choice.finish_reason) == (
        "".join(content or ""),
        "length",
    )
    assert response.usage.total_tokens == 3 + response.usage.completion_tokens


def test_the_usage_chunk_is_sent_only_when_asked_for(tokenwire_serve):
    url = tokenwire_serve(ScriptedChatEngine([script("Hi")] * 2))
    assert b"usage" not in post_chat(url, stream=True).content
    assert b"usage" in post_chat(url, stream=True, stream_options={"include_usage": True}).content


@both_ways
def test_raw_bytes_are_sent_untouched(tokenwire_serve, stream):
    recording = (RECORDINGS / "vllm" / "chat-n3.sse").read_bytes()[:-50]
    url = tokenwire_serve(ScriptedChatEngine([[recording[:99], recording[99:]]]))
    assert post_chat(url, stream=stream).content == recording


def test_raw_bytes_between_chunks(tokenwire_serve):
    first, *rest = script("one two")
    url = tokenwire_serve(ScriptedChatEngine([[first, b"data: {oops\n\n", *rest]]))
    body = post_chat(url, stream=True).content
    assert body.index(b"one") < body.index(b"{oops") < body.index(b"two") < body.index(b"[DONE]")


@both_ways
@pytest.mark.parametrize("before", [0, 1])
def test_a_dropped_connection(tokenwire_serve, caplog, stream, before):
    url = tokenwire_serve(ScriptedChatEngine([[*script("Hi")[:before], DropConnection()]]))
    with pytest.raises(httpx.RemoteProtocolError):
        post_chat(url, stream=stream)
    assert not caplog.records


def test_a_late_fault_is_an_error_frame(tokenwire_serve):
    url = tokenwire_serve(ScriptedChatEngine([[script("Hi")[0], HTTPFault(503, "gone")]]))
    with pytest.raises(tw.UpstreamError, match="gone") as caught:
        tw.aggregate(post_chat(url, stream=True).content)
    assert caught.value.code == 503


@pytest.mark.parametrize("arguments", [(200,), (429, "", {"a": "b\r\nc: d"}), (429, "", {"a": 1})])
def test_a_bad_fault(arguments):
    with pytest.raises(ValueError, match="must"):
        HTTPFault(*arguments)


def test_leaving_serve_ends_open_streams_and_frees_everything(caplog):
    engine, threads = WatchedEngine([BackendOutput([97])]), set(threading.enumerate())
    with serve(engine) as url:
        connection = open_chat(url, stream=True)
        read_until(connection, b"data:")
    connection.close()
    assert url.startswith("http://127.0.0.1:")
    assert engine.closed.is_set() and set(threading.enumerate()) <= threads
    assert not caplog.records
    with pytest.raises(httpx.ConnectError):
        get(url)


@pytest.mark.parametrize(
    "use",
    [
        "import tokenwire.asgi",
        "from tokenwire.testing import *; serve(MockEngine())",
        "from tokenwire._cli import main; sys.exit(main(['mock']))",
    ],
)
def test_without_the_extra_the_error_says_how_to_install_it(use):
    code = f"import sys; sys.modules['starlette'] = None; {use}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install 'tokenwire[serve]'" in result.stderr.splitlines()[-1]
