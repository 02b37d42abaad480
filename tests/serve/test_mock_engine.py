import asyncio
import json
import signal
import socket
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from serving_support import CHAT, PATIENCE, get, open_chat, post, post_chat, read_until

import tokenwire as tw
from tokenwire.sglang import LogprobOptions, ResponseMetadata, StreamReader
from tokenwire.testing import MockEngine, _mock, serve

COMMAND = [sys.executable, "-m", "tokenwire", "mock"]


@pytest.fixture(scope="module")
def url():
    with serve(MockEngine()) as url:
        yield url


def complete(url, prompt="Go", **fields):
    return post(f"{url}/v1/completions", json={"model": "mock", "prompt": prompt, **fields}).json()


def test_answers_follow_from_the_prompt_and_the_seed(url, tokenwire_serve):
    other = tokenwire_serve(MockEngine())
    assert complete(url)["choices"] == complete(other)["choices"]
    assert complete(url)["choices"] != complete(url, seed=1)["choices"]
    assert complete(url)["choices"] != complete(url, "Stay")["choices"]


@pytest.mark.parametrize(
    ("fields", "tokens", "finish"),
    [({}, 16, "stop"), ({"min_tokens": 20}, 20, "stop"), ({"max_tokens": 300}, 300, "length")],
)
def test_length(url, fields, tokens, finish):
    response = complete(url, **fields)
    assert response["usage"]["completion_tokens"] == tokens
    assert response["choices"][0]["finish_reason"] == finish


@pytest.mark.parametrize("param", ["max_tokens", "max_completion_tokens", "min_tokens"])
def test_the_context_is_bounded(url, param):
    response = post_chat(url, stream=True, **{param: 10**9})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_any_prompt_has_tokens(url):
    prompt = "The rivers,\n\t你好 🙂\x00"
    ids = complete(url, prompt, return_token_ids=True)["choices"][0]["prompt_token_ids"]
    assert tw.Detokenizer(MockEngine().vocabulary).push(ids) == prompt


def test_late_wake_ups_do_not_add_up(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    async def oversleep(seconds):
        clock.now += seconds + 0.003

    monkeypatch.setattr(_mock, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(_mock, "asyncio", SimpleNamespace(sleep=oversleep))

    async def times():
        request = tw.parse_request(CHAT | {"max_tokens": 50})
        return [clock.now async for _ in MockEngine(ttft_ms=100, itl_ms=10).generate(request)]

    due = [0.103 + 0.01 * position for position in range(50)]
    assert asyncio.run(times()) == pytest.approx([0, *due])


def generate(url, sampling, **fields):
    body = {"input_ids": [10, 11, 12], "sampling_params": sampling, **fields}
    return post(f"{url}/generate", json=body)


def test_generate_has_the_mockers_logprobs(url):
    options = {"return_logprob": True, "top_logprobs_num": 2, "logprob_start_len": 1}
    reply = generate(url, {"max_new_tokens": 3}, rid="r", **options).json()
    metadata = ResponseMetadata("r", [10, 11, 12], LogprobOptions(**options))
    expected = metadata.meta_info(reply["output_ids"], 3, {"type": "length", "length": 3})
    assert reply["meta_info"] == expected | {"cached_tokens": 0, "output_token_logprobs_length": 3}
    assert reply["text"] == complete(url, [10, 11, 12], max_tokens=3)["choices"][0]["text"]


@pytest.mark.parametrize("incremental", [False, True])
def test_generate_streams_what_it_would_answer_whole(tokenwire_serve, incremental):
    url = tokenwire_serve(MockEngine(), incremental=incremental)
    stop = generate(url, {"max_new_tokens": 9}).json()["text"][-12:-3]
    sampling = {"max_new_tokens": 9, "n": 2, "stop": stop}
    whole = generate(url, sampling).json()
    assert whole[0]["meta_info"]["finish_reason"] == {"type": "stop", "matched": stop}
    reader = StreamReader(cumulative=not incremental)
    outputs = reader.feed(generate(url, sampling, stream=True).content) + reader.flush()
    for index, reply in enumerate(whole):
        own = [output for output in outputs if output.index == index]
        assert "".join(output.text or "" for output in own) == reply["text"]
        assert [id for output in own for id in output.token_ids] == reply["output_ids"]


@pytest.mark.parametrize(("fewest", "length"), [(0, 1), (1, 2), (3, 4)])
def test_generate_has_no_stop_id_within_min_new_tokens(url, fewest, length):
    ids = generate(url, {"max_new_tokens": 6}).json()["output_ids"]
    sampling = {"max_new_tokens": 6, "min_new_tokens": fewest, "stop_token_ids": ids}
    assert generate(url, sampling).json()["output_ids"] == ids[:length]


def test_generate_has_stop_strings_within_min_new_tokens(url):
    text = generate(url, {"max_new_tokens": 3}).json()["text"]
    reply = generate(url, {"min_new_tokens": 9, "stop": text, "no_stop_trim": True}).json()
    assert (reply["text"], len(reply["output_ids"])) == (text, 3)


@pytest.mark.parametrize(
    ("sampling", "fields", "param"),
    [
        ({"max_new_tokens": -1}, {}, "max_new_tokens"),
        ({}, {"input_ids": None}, "text"),
        ({}, {"input_ids": []}, "input_ids"),
        ({}, {"top_logprobs_num": 21}, "top_logprobs_num"),
        ([], {}, "sampling_params"),
        ([{}], {"input_ids": [[1], [2]]}, "sampling_params"),
        ([{}, 3], {"input_ids": [[1], [2]]}, "sampling_params[1]"),
        ([{}, {"n": 2}], {"input_ids": [[1], [2]]}, "n"),
        ([{}, {"max_new_tokens": -1}], {"input_ids": [[1], [2]]}, "max_new_tokens"),
        ({}, {"rid": ["x"]}, "rid"),
    ],
)
def test_generate_names_a_bad_field(url, sampling, fields, param):
    response = generate(url, sampling, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("n", [1, 2])
def test_generate_takes_a_value_for_each_prompt(url, n):
    lists = {
        "text": ["a", "bc", "d"],
        "rid": ["x", "y", "z"],
        "return_logprob": [True, False, True],
        "top_logprobs_num": [2, 0, 1],
        "logprob_start_len": [0, -1, -1],
        "sampling_params": [
            {"max_new_tokens": 1, "n": n},
            {"max_new_tokens": 9, "sampling_seed": 5, "n": n},
            {"stop": " the", "n": n},
        ],
    }
    alone = []
    for values in zip(*lists.values(), strict=True):
        reply = post(f"{url}/generate", json=dict(zip(lists, values, strict=True))).json()
        alone += reply if n > 1 else [reply]
    assert post(f"{url}/generate", json=lists).json() == alone
    outputs = StreamReader().feed(post(f"{url}/generate", json=lists | {"stream": True}).content)
    texts = ["".join(each.text for each in outputs if each.index == at) for at in range(3 * n)]
    assert texts == [reply["text"] for reply in alone]


def test_generate_numbers_the_one_rid_of_a_batch(url):
    replies = generate(url, {}, input_ids=[[1], [2]], rid="r").json()
    assert [reply["meta_info"]["id"] for reply in replies] == ["r_0", "r_1"]


@pytest.mark.parametrize(
    ("sampling", "tokens", "finish"), [({}, 128, "length"), ({"max_new_tokens": None}, 16, "stop")]
)
def test_generate_has_no_limit_only_for_a_null(url, sampling, tokens, finish):
    info = generate(url, sampling).json()["meta_info"]
    assert (info["completion_tokens"], info["finish_reason"]["type"]) == (tokens, finish)


def test_a_long_prompts_logprobs_take_little_memory():
    body = {"model": "m", "prompt": "~" * 5000, "echo": True, "logprobs": 20, "n": 4}
    engine, items = MockEngine(), []

    async def run():
        async for item in engine.generate(tw.parse_request(body, api="completions")):
            items.append(item)

    tracemalloc.start()
    try:
        asyncio.run(run())
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    assert len(items[1].engine_data["input_top_logprobs"]) == 5000


def test_prompt_logprobs_answer_to_the_limits(tokenwire_serve):
    url = tokenwire_serve(MockEngine(), limits=tw.Limits(response_bytes=100_000))
    assert complete(url, "~" * 100, echo=True, logprobs=1)["choices"]
    assert complete(url, "~" * 100, echo=True, logprobs=1, n=4)["error"]["param"] == "logprobs"
    assert complete(url, "~" * 100, prompt_logprobs=20)["error"]["param"] == "prompt_logprobs"
    scored = {"return_logprob": True, "top_logprobs_num": 20, "logprob_start_len": 0}
    refused = generate(url, {}, input_ids=[1] * 100, **scored).json()
    assert refused["error"]["param"] == "logprob_start_len"


@contextmanager
def command(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    interrupt = signal.SIGINT
    if sys.platform == "win32":
        # Windows cannot send SIGINT to a child. Ctrl+Break reaches a process group of its own.
        interrupt = signal.CTRL_BREAK_EVENT
        pipes["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    with subprocess.Popen([*COMMAND, "--port", "0", *arguments], **pipes) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            try:
                process.send_signal(interrupt)
                assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]
            finally:
                # Leaving `Popen` waits for the process, for ever if it ignored the signal.
                process.kill()


@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_command_serves(url, workers):
    with command("--workers", workers, "--ttft-ms", "1", "--itl-ms", "0.5") as own:
        assert own.startswith("http://127.0.0.1:")
        assert get(f"{own}/v1/models").json()["data"][0]["id"] == "mock"
        assert complete(own)["choices"] == complete(url)["choices"]
        assert len(generate(own, {"max_new_tokens": 2}).json()["output_ids"]) == 2


@pytest.mark.parametrize("workers", ["1", "2"])
def test_the_command_stops_quietly_with_a_stream_open(workers):
    with ExitStack() as later, command("--workers", workers, "--itl-ms", "60000") as own:
        read_until(later.enter_context(open_chat(own, model="mock", stream=True)), b"data:")


def test_the_command_takes_a_tokenizer(tmp_path):
    letters = {letter: id for id, letter in enumerate("Ġabcdefghijklmnopqrstuvwxyz")}
    model = {"type": "BPE", "vocab": letters, "merges": []}
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"model": model, "decoder": {"type": "ByteLevel"}}))
    with command("--tokenizer", str(path)) as own:
        assert len(complete(own, max_tokens=7)["choices"][0]["text"]) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ttft-ms", "nan"], "must be a number from 0"),
        (["--workers", "0"], "must be an integer from 1"),
        (["--tokenizer", "missing.json"], "cannot read the tokenizer missing.json"),
        ([], "cannot listen on 127.0.0.1"),
    ],
)
def test_the_command_explains_what_is_wrong(arguments, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = [*COMMAND, "--port", str(taken.getsockname()[1]), *arguments]
        result = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr
