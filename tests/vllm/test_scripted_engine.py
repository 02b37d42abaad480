"""What a model cannot be made to do on demand: reason, fail, hang, be aborted and die."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from comparing import (
    BACKLOG,
    CALL,
    TOOLS,
    WAYS,
    answer_of,
    assert_same,
    chat,
    chunks_of,
    client,
    eventually,
    merged,
    observe,
    post,
    probe,
    streaming,
    url_for,
)
from launch import PREFILLED
from vllm import __version__
from vllm.v1.engine.exceptions import EngineDeadError

from tokenwire.vllm._output_hook import is_checked

# Without it, the way that is called "hook" differs only in writing straight to uvicorn.
HAS_HOOK = is_checked(__version__)
both_forms = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
both_ways = pytest.mark.parametrize("way", WAYS)


def scripted(text="one two three four", fields=None, **script):
    return chat(vllm_xargs={"text": text, **script}, **fields or {})


def completion(text="one two three four", fields=None, **script):
    return {"prompt": "Go", "max_tokens": 4000, "vllm_xargs": {"text": text, **script}} | (
        fields or {}
    )


def aborts(server):
    return [event for event in server.events() if event["event"] == "abort"]


def aborts_so_far(server):
    """The count once those of an earlier test's dropped streams have reached the core."""
    eventually(lambda: probe(server)["left_behind"] == 0)
    post(server, "stock", completion())
    return len(aborts(server))


def load(server):
    return client.get(f"{server.url}/load").json()["server_load"]


THOUGHT = "<think>Let me see.</think>"
# With a stop string, vLLM's count of a stream's reasoning depends on which rows it has merged.
ONE_ROW = {"per_step": 99}
FORCED = {"type": "function", "function": {"name": "weather"}}
TO_PREFILL = {"kv_transfer_params": {"do_remote_decode": True}}
TO_DECODE = {"do_remote_prefill": True, "remote_prefill_cached_tokens": 2}
KINDS = {
    "one call of two": scripted(
        f"{THOUGHT}{CALL}\n{CALL}", {"tools": TOOLS, "parallel_tool_calls": False}
    ),
    "a required call": scripted(THOUGHT + CALL, {"tools": TOOLS, "tool_choice": "required"}),
    "a named call": scripted(THOUGHT + CALL, {"tools": TOOLS, "tool_choice": FORCED}),
    "a null tool_choice": scripted(THOUGHT + "Nine.", {"tools": TOOLS, "tool_choice": None}),
    "hidden reasoning": scripted(THOUGHT + "Nine.", {"include_reasoning": False}),
    "hidden reasoning with logprobs and ids": scripted(
        THOUGHT + "Nine.", {"include_reasoning": False, "logprobs": True, "return_token_ids": True}
    ),
    "a long prompt": scripted(THOUGHT + "Nine.", chat("word " * 2000)),
    "a long prompt's ids": completion(fields={"prompt": "word " * 2000, "return_token_ids": True}),
    "a long prefill of reasoning": scripted(
        "Hm.</think>Nine.",
        {
            "messages": [{"role": "assistant", "content": "<think>" + "word " * 2000}],
            "add_generation_prompt": False,
            "continue_final_message": True,
        },
    ),
    "a prefill for another server": scripted(THOUGHT + "Nine.", TO_PREFILL),
    "a completion's prefill": completion(fields=TO_PREFILL),
    "a prefill by another server": scripted(THOUGHT + "Nine.", {"kv_transfer_params": TO_DECODE}),
    "that server's ids": scripted(
        THOUGHT + "Nine.", {"kv_transfer_params": TO_DECODE | {"prompt_token_ids": [504, 505, 506]}}
    ),
    "reasoning": scripted(THOUGHT + "Nine."),
    "reasoning cut short": scripted(THOUGHT, {"max_tokens": 3}),
    "reasoning with logprobs": scripted(THOUGHT + "Nine.", {"logprobs": True}),
    "reasoning and a call": scripted(THOUGHT + CALL, {"tools": TOOLS}),
    "text and two calls": scripted(f"{THOUGHT}Wait.{CALL}\n{CALL}", {"tools": TOOLS}),
    "a call without tools": scripted(THOUGHT + CALL),
    "a call with tool_choice none": scripted(
        THOUGHT + CALL, {"tools": TOOLS, "tool_choice": "none"}
    ),
    "an end token of the generation settings": completion("one! two"),
    "that end token ignored": completion("one! two", {"ignore_eos": True, "max_tokens": 3}),
    "a special token with thinking off": scripted(
        "A<|im_start|>B", {"chat_template_kwargs": {"enable_thinking": False}}
    ),
    "a special token that the parser does not know": scripted("<think>A<filename>B</think>C"),
    "a special token in a completion": completion("A<|im_start|>B"),
    "a special token kept in a completion": completion(
        "A<|im_start|>B", {"skip_special_tokens": False}
    ),
    "the end token as a stop string": scripted(
        THOUGHT + "Nine.", {"stop": "<|im_end|>"}, **ONE_ROW
    ),
    "stops that end together": completion("Hi\nUser: a", {"stop": ["User:", "\nUser:"]}),
    "those stops in the other order": completion("Hi\nUser: a", {"stop": ["\nUser:", "User:"]}),
    "three stops that end together": scripted(
        THOUGHT + "Hi\nUser: a", {"stop": ["User:", ":", "\nUser:"]}, **ONE_ROW
    ),
    "several tokens a row": completion(fields={"logprobs": 2}, per_step=3),
    "a stop string within a row": completion(fields={"stop": "two", "logprobs": 2}, per_step=3),
    "a stop string in one choice": completion(
        ["a b c d e f", "a x c d e f"], {"n": 2, "stop": "b"}, delay=0.01
    ),
    "many choices of many prompts": completion(["a b", "c d e"], {"n": 8, "prompt": ["Go"] * 8}),
    "sampled outside the top": completion(fields={"logprobs": 2}, rank=9),
    "a logprob of minus infinity": completion(fields={"logprobs": 1}, logprob="-inf"),
    "cached tokens": completion(fields={"prompt": "a b c d"}, cached=2),
    "an abort by the engine": completion(end="abort"),
    "repetition": completion(end="repetition"),
    "an id that the client chose": completion(fields={"request_id": 'a"b'}),
}


@both_forms
@pytest.mark.parametrize("kind", KINDS)
def test_answers_and_counters_are_the_same(server, kind, stream):
    answer = assert_same(server, KINDS[kind] | {"stream": stream})
    assert answer["choices"][0]["finish_reason"]


FALLBACKS = [
    ("echo", scripted(fields={"echo": True})),
    ("prompt_logprobs", completion(fields={"prompt_logprobs": 0})),
    ("return_prompt_text", scripted(fields={"return_prompt_text": True})),
    ("role", scripted(fields={"add_generation_prompt": False})),
    (
        "force_nonempty_content",
        scripted(fields={"chat_template_kwargs": {"force_nonempty_content": True}}),
    ),
    ("stop_in_special_token", scripted(THOUGHT + "A<|im_start|>B", {"stop": "<|im_start|>"})),
    (
        "stop_in_special_token",
        scripted(
            fields={"stop": "<|im_start|>", "kv_transfer_params": {"prompt_token_ids": [504]}}
        ),
    ),
    ("limits", completion(fields={"stop": "x" * 70_000})),
]


@pytest.mark.parametrize(("reason", "body"), FALLBACKS, ids=[reason for reason, _ in FALLBACKS])
def test_what_is_not_reproduced_goes_to_vllm_and_is_counted(server, reason, body):
    assert assert_same(server, body, fallback=reason)["choices"]


def test_a_prefill_returns_the_connectors_parameters(server):
    assert (
        post(server, "hook", completion(fields=TO_PREFILL)).json()["kv_transfer_params"]
        == PREFILLED
    )


@both_ways
@both_forms
def test_a_null_tool_choice_keeps_its_calls(server, way, stream):
    body = scripted(THOUGHT + CALL, {"tools": TOOLS, "stream": stream})
    assert answer_of(post(server, way, body | {"tool_choice": None})) == answer_of(
        post(server, "stock", body)
    )


@both_forms
@pytest.mark.parametrize("fields", [{}, {"skip_special_tokens": False}, {"logprobs": True}])
def test_a_special_token_is_dropped_from_reasoning_but_counted(server, fields, stream):
    body = scripted("<think>A<|im_start|>B</think>C", fields | {"stream": stream})
    expected, _ = observe(server, "stock", body)
    assert expected["answer"]["choices"][0]["delta" if stream else "message"]["reasoning"] == "AB"
    # vLLM leaves the token out of this count, and tokenwire counts all between the markers.
    details = expected["answer"]["usage"]["completion_tokens_details"]
    assert details["reasoning_tokens"] == 2
    details["reasoning_tokens"] = 3
    for way in WAYS:
        assert observe(server, way, body) == (expected, {'tokenwire:requests_total{api="chat"}': 1})


def test_a_special_token_is_dropped_from_content_too(server):
    body = scripted(THOUGHT + "A<|im_start|>B")
    assert assert_same(server, body)["choices"][0]["message"]["content"] == "AB"
    # vLLM's stream keeps it here, since `hermes` has taken over from the parser engine.
    for way in WAYS:
        answer = answer_of(post(server, way, body | {"stream": True}))
        assert answer["choices"][0]["delta"]["content"] == "AB"


@both_forms
@pytest.mark.parametrize("name", ["for_chat", "generate", "DeltaGenerator", "RequestOutputKind"])
def test_an_exception_before_submitting_leaves_the_request_to_vllm(server, name, stream):
    line = "tokenwire left a request to vLLM after"
    body = scripted(THOUGHT + "one two", {"stop": "two", "stream": stream}, **ONE_ROW)
    expected, _ = observe(server, "stock", body)
    logged = server.log().count(line)
    seen, ours = observe(server, f"without-{name}", body)
    assert (seen["status"], seen) == (200, expected)
    assert ours == {'tokenwire:fallbacks_total{api="chat",reason="exception"}': 1}
    assert server.log().count(line) == logged + 1


@pytest.mark.parametrize(
    "body",
    [completion(fields={"prompt": "word " * 9000}), chat(chat_template="{{ 1 }}")],
    ids=["too long", "a template that is not trusted"],
)
def test_a_request_that_vllm_refuses_is_no_fallback(server, body):
    seen, ours = observe(server, "hook", body)
    assert (seen["status"], ours) == (400, {})


@both_ways
def test_requests_of_one_step_keep_their_own_logprobs(server, way):
    def ask(way, count, **script):
        body = completion(f"number {count}", {"logprobs": count or None}, **script)
        return answer_of(post(server, way, body))["choices"]

    alone = [ask("stock", count) for count in range(8)]
    with ThreadPoolExecutor(8) as pool:
        asking = [pool.submit(ask, (way, "stock")[at % 2], at, crowd=8) for at in range(8)]
    assert [each.result() for each in asking] == alone


@both_forms
@pytest.mark.parametrize(
    "fields",
    [
        {"model": "another"},
        {"temperature": -1},
        {"max_tokens": "many"},
        {"prompt": "word " * 9000},
        {"prompt": [99999999]},
        {"logprobs": 21},
        {"logit_bias": {"99999999": 1}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_bad_request_gets_vllms_own_error(server, fields, stream):
    answer = assert_same(server, completion(fields=fields) | {"stream": stream})
    assert 400 <= answer["error"]["code"] < 500


def test_the_log_says_which_way_is_in_use(server):
    way = "the output hook" if HAS_HOOK else "the public generate()"
    assert (
        server.log().count(
            f"tokenwire answers chat, completions, messages, responses through {way}"
        )
        == 1
    )


def test_authentication_and_the_content_type_are_still_checked(server):
    url = url_for(server, "", chat())
    assert client.post(url, json=chat(), headers={"authorization": "Bearer no"}).status_code == 401
    as_text = {"content": json.dumps(chat()), "headers": {"content-type": "text/plain"}}
    assert client.post(url, **as_text).status_code == 400


def test_the_schema_still_describes_the_routes(server):
    route = client.get(f"{server.url}/openapi.json").json()["paths"]["/v1/chat/completions"]["post"]
    assert "ChatCompletionRequest" in json.dumps(route["requestBody"])
    assert "text/event-stream" in route["responses"]["200"]["content"]


def test_a_whole_response_reports_the_load_when_asked(server):
    headers = {"endpoint-load-metrics-format": "TEXT"}
    stock, ours = (post(server, way, completion(), headers=headers) for way in ("stock", "hook"))
    assert ours.headers["endpoint-load-metrics"] == stock.headers["endpoint-load-metrics"]


@both_forms
def test_a_choice_that_fails_is_vllms_own_error(server, stream):
    answer = assert_same(server, completion(end="error", delay=0.05) | {"stream": stream})
    assert answer["error"]["code"] == 500


@both_ways
@both_forms
def test_output_that_cannot_be_written_fails_only_its_own_request(server, way, stream):
    known = aborts_so_far(server)
    with streaming(server, way, completion(delay=0.1)) as neighbour:
        bad = completion(token_ids=[504, -5, 504], end="hang", delay=0.02) | {"stream": stream}
        # Without the output hook, a whole response sees no token until the engine has ended it.
        sees_it_late = not stream and not (way == "hook" and HAS_HOOK)
        bad["max_tokens"] = 3 if sees_it_late else 9
        error = answer_of(post(server, way, bad))["error"]
        assert (error["code"], "must not be negative" in error["message"]) == (500, True)
        eventually(lambda: sees_it_late or len(aborts(server)) == known + 1)
        neighbour.read()
    assert answer_of(neighbour)["choices"][0]["text"] == "one two three four"


@both_ways
def test_a_stop_string_aborts_only_its_own_choice(server, way):
    known = aborts_so_far(server)
    body = completion(["a b c d e f", "a x c d e f"], {"n": 2, "stop": "b"}, delay=0.05)
    choices = post(server, way, body).json()["choices"]
    assert [choice["text"] for choice in choices] == ["a ", "a x c d e f"]
    assert [event["id"][:2] for event in aborts(server)[known:]] == ["0_"]


def test_requests_with_one_id_keep_their_own_answers(server):
    def ask(number):
        body = completion(f"number {number}", {"request_id": "same"}, delay=0.05)
        return post(server, ("hook", "stock")[number % 2], body).json()["choices"][0]["text"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [f"number {number}" for number in range(8)]


@both_ways
def test_a_stream_that_is_dropped_aborts_all_its_choices(server, way):
    known = aborts_so_far(server)
    # An earlier request leaves the load only after its client has had the last byte.
    eventually(lambda: load(server) == 0)
    body = completion(fields={"n": 2, "prompt": ["a", "b"]}, end="hang")
    with streaming(server, way, body) as response:
        lines = response.iter_lines()
        next(line for line in lines if '"index":3' in line)
        assert load(server) == 1
    eventually(lambda: len(aborts(server)) == known + 4)
    eventually(lambda: probe(server)["left_behind"] == 0 and load(server) == 0)


@both_ways
def test_a_whole_response_that_is_given_up_is_aborted(server, way):
    known = aborts_so_far(server)
    with pytest.raises(httpx.ReadTimeout):
        post(server, way, completion(end="hang"), timeout=1)
    eventually(lambda: len(aborts(server)) == known + 1)
    eventually(lambda: probe(server)["left_behind"] == 0)


@pytest.mark.skipif(not HAS_HOOK, reason="the probe finds a stream through the output hook")
def test_vllms_own_middleware_leaves_the_fast_path_to_uvicorn_open(server):
    with streaming(server, "hook", completion(end="hang")):
        eventually(lambda: probe(server)["direct"] == 1)


@both_ways
def test_a_silent_stream_is_kept_alive(server, way):
    with streaming(server, way, completion(end="hang")) as response:
        assert ": keep-alive" in response.iter_lines()


@both_ways
def test_a_client_that_stops_reading_is_cut_off_with_an_error(server, way):
    known = aborts_so_far(server)
    fields = {"logprobs": True, "top_logprobs": 20, "n": 4}
    body = scripted(fields=fields, repeat=600, per_step=20, delay=0.03, end="hang")
    small_window = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)]
    transport = httpx.HTTPTransport(socket_options=small_window)
    with (
        httpx.Client(transport=transport, headers=client.headers, timeout=60) as slow,
        slow.stream("POST", url_for(server, way, body), json=body | {"stream": True}) as response,
    ):
        eventually(lambda: len(aborts(server)) == known + 4, seconds=60)
        response.read()
    answer = merged(chunks_of(response.text))
    assert f"more than {BACKLOG} bytes behind" in answer["error"]["message"]
    assert not any("finish_reason" in choice for choice in answer["choices"].values())


@contextlib.contextmanager
def hanging_streams(server):
    """Yields a function that reads a stream in each way to its end. All have begun by then."""
    with contextlib.ExitStack() as stack:
        begun = []
        for way in ("stock", *WAYS):
            body = completion("one", {"n": 2, "stop": "one more"}, end="hang")
            known = probe(server)["left_behind"]
            begun.append(stack.enter_context(streaming(server, way, body)))
            eventually(lambda: probe(server)["left_behind"] > known)  # noqa: B023
        # The core answers in order, so the streams have their token once this has its own.
        post(server, "stock", completion())
        yield lambda: [answer_of(response) for response in begun if response.read()]


@pytest.mark.parametrize("route", ["pause?mode=abort", "abort_requests"])
def test_an_abort_from_outside_ends_the_stream(server, route):
    eventually(lambda: probe(server)["left_behind"] == 0)
    with hanging_streams(server) as read:
        client.post(f"{server.url}/{route}", json={}).raise_for_status()
        stock, hook, public = read()
    client.post(f"{server.url}/resume").raise_for_status()
    assert stock == hook == public
    assert [(each["text"], each["finish_reason"]) for each in hook["choices"].values()] == [
        ("one", "abort")
    ] * 2


def test_a_dead_engine_ends_the_stream(server):
    """This kills the server, so it comes last."""
    with hanging_streams(server) as read:
        assert post(server, "hook", completion(end="die")).status_code == 500
        stock, hook, public = read()
    assert stock["error"] == hook["error"] == public["error"]
    # Since 0.36, vLLM does not name the engine to a client.
    error = EngineDeadError()
    assert hook["error"]["message"] == getattr(error, "CLIENT_MESSAGE", str(error))
