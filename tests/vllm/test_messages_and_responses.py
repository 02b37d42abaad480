"""The two APIs that coding agents speak, against vLLM's own routes."""

import pytest
from comparing import CALL, PARAMETERS, WAYS, answer_of, assert_same, events_of, observe, post

both_forms = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
both_ways = pytest.mark.parametrize("way", WAYS)

THOUGHT = "<think>Let me see.</think>"
QUESTION = {"role": "user", "content": "Is it cold?"}
PREFILL = {"kv_transfer_params": {"do_remote_decode": True}}


def message(text, fields=None, **script):
    body = {"system": "Be brief.", "messages": [QUESTION], "max_tokens": 200}
    return body | {"vllm_xargs": {"text": text, **script}} | (fields or {})


def response(text, fields=None, **script):
    return {"input": [QUESTION], "vllm_xargs": {"text": text, **script}} | (fields or {})


def call(name, arguments):
    return f'{THOUGHT}<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def choosing(**choice):
    return {"tools": [{"name": "weather", "input_schema": PARAMETERS}], "tool_choice": choice}


FUNCTION = {"type": "function", "name": "weather", "parameters": PARAMETERS}
FUNCTIONS = {"tools": [FUNCTION]}
TWO_CALLS = f"{THOUGHT}Wait.{CALL}\n{CALL}"
KINDS = {
    "message": message(THOUGHT + "Nine."),
    "message that is empty": message(""),
    "message cut short": message(THOUGHT + "one two three", {"max_tokens": 8}),
    "message with a stop": message(THOUGHT + "one two three", {"stop_sequences": ["two"]}),
    "message with two calls": message(TWO_CALLS, choosing(type="auto")),
    "message with one call of two": message(
        TWO_CALLS, choosing(type="auto", disable_parallel_tool_use=True)
    ),
    "message with any call": message(THOUGHT + CALL, choosing(type="any")),
    "message with a named call": message(THOUGHT + CALL, choosing(type="tool", name="weather")),
    "message with no call allowed": message(THOUGHT + CALL, choosing(type="none")),
    "message without thinking": message("Nine.", {"thinking": {"type": "disabled"}}),
    "message with cached tokens": message(THOUGHT + "Nine.", cached=4),
    "message with a prefill": message(THOUGHT + "Nine.", PREFILL),
    "response": response(THOUGHT + "Nine."),
    "response that repeats its request": response(
        THOUGHT + "Nine.",
        {
            "instructions": "Be brief.",
            "metadata": {"a": "b"},
            "temperature": 0.5,
            "user": "u",
            "max_output_tokens": 99,
        },
    ),
    "response with what Codex sends": response(
        THOUGHT + CALL,
        {
            "tools": [FUNCTION, {"type": "web_search"}],
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": "high", "summary": "auto"},
            "text": {"verbosity": "low"},
            "parallel_tool_calls": False,
            "prompt_cache_key": "k",
            "store": False,
        },
    ),
    "response with a stop": response(THOUGHT + "one two three", {"stop": "two"}, per_step=99),
    "response with two calls": response(TWO_CALLS, FUNCTIONS),
    "response with one call of two": response(
        TWO_CALLS, FUNCTIONS | {"parallel_tool_calls": False}
    ),
    "response with a required call": response(
        THOUGHT + CALL, FUNCTIONS | {"tool_choice": "required"}
    ),
    "response with a named call": response(
        THOUGHT + CALL, FUNCTIONS | {"tool_choice": {"type": "function", "name": "weather"}}
    ),
    "response with a custom call": response(
        call("patch", '{"input": "a\\nb"}'), {"tools": [{"type": "custom", "name": "patch"}]}
    ),
    "response with a call in a namespace": response(
        call("sky__weather", '{"city": "Oslo"}'),
        {
            "tools": [
                {"type": "namespace", "name": "sky", "description": "Sky.", "tools": [FUNCTION]}
            ]
        },
    ),
    "response with a search for tools": response(
        call("tool_search", '{"city": "Oslo"}'),
        {
            "tools": [
                FUNCTION,
                {"type": "tool_search", "execution": "client", "parameters": PARAMETERS},
            ]
        },
    ),
    "response with hidden reasoning": response(THOUGHT + "Nine.", {"include_reasoning": False}),
    "response with cached tokens": response(THOUGHT + "Nine.", cached=4),
    "response with a prefill": response(THOUGHT + "Nine.", PREFILL),
}


@both_forms
@pytest.mark.parametrize("kind", KINDS)
def test_prompts_answers_and_counters_are_the_same(server, kind, stream):
    assert assert_same(server, KINDS[kind] | {"stream": stream})["usage"]["output_tokens"]


@both_forms
@pytest.mark.parametrize("make", [message, response])
def test_vllm_takes_our_answer_back_as_it_takes_its_own(server, make, stream):
    first = make(THOUGHT + CALL, choosing(type="auto") if make is message else FUNCTIONS)

    def next_turn(way):
        if make is message:
            blocks = post(server, way, first).json()["content"]
            result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": "Yes."}
            turns = [
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": [result]},
            ]
            return first | {"messages": [QUESTION, *turns]}
        answer = post(server, way, first | {"stream": stream})
        items = (events_of(answer.text)[-1]["response"] if stream else answer.json())["output"]
        result = {"type": "function_call_output", "call_id": items[-1]["call_id"], "output": "Yes."}
        return first | {"input": [QUESTION, *items, result]}

    stock, ours = (
        observe(server, way, next_turn(way) | {"stream": stream})[0] for way in ("stock", "hook")
    )
    assert (ours["status"], ours) == (200, stock)


@both_ways
@both_forms
def test_a_response_that_is_cut_short_is_incomplete(server, way, stream):
    body = response(THOUGHT + "one two three", {"max_output_tokens": 8, "stream": stream})
    stock, ours = (answer_of(post(server, it, body)) for it in ("stock", way))
    # vLLM 0.32 calls the last item and the last event completed.
    stock["output"][-1]["status"] = "incomplete"
    for name in ("status", "incomplete_details", "output", "usage"):
        assert ours[name] == stock[name]
    assert not stream or ours["events"][-1] == "response.incomplete"


@both_ways
@both_forms
@pytest.mark.parametrize("make", [message, response])
def test_an_abort_never_looks_like_success(server, way, make, stream):
    body = make(THOUGHT + "one", {"stream": stream}, end="abort")
    # uvicorn closes the connection after an exception, so it must not be used again.
    failed = post(server, way, body, headers={"connection": "close"})
    assert "abort" in answer_of(failed)["error"]["message"]


@both_ways
def test_a_message_starts_with_its_cached_tokens(server, way):
    body = message(THOUGHT + "Nine.", {"stream": True}, cached=4)
    start, *_, end, _ = events_of(post(server, way, body).text)
    assert start["message"]["usage"]["cache_read_input_tokens"] == 4
    assert start["message"]["usage"]["input_tokens"] == end["usage"]["input_tokens"]


@pytest.mark.parametrize("make", [message, response])
def test_a_choice_that_fails_is_an_error(server, make):
    body = make(THOUGHT + "one", end="error", delay=0.02)
    assert assert_same(server, body)["error"]["message"] == "Internal server error"
    for way in WAYS:
        events = events_of(post(server, way, body | {"stream": True}).text)
        [error] = [event["error"] for event in events if event["type"] == "error"]
        assert error["message"] == "Internal server error"
        assert events[-1]["type"] in ("error", "response.failed")


@both_forms
@pytest.mark.parametrize("make", [message, response])
@pytest.mark.parametrize("wrong", ["model", "temperature", "length", "template"])
def test_a_bad_request_gets_vllms_own_error(server, make, wrong, stream):
    text = {"length": "word " * 9000, "template": "Refuse this."}.get(wrong, "Hi")
    fields = {"messages" if make is message else "input": [{"role": "user", "content": text}]}
    fields |= {"model": {"model": "another"}, "temperature": {"temperature": -1}}.get(wrong, {})
    body = make("one", fields | {"stream": stream})
    assert assert_same(server, body)["error"]["message"]
    assert observe(server, "hook", body)[1] == {}


FALLBACKS = {
    "logprobs": {"include": ["message.output_text.logprobs"]},
    "built_in_tools": {"tools": [{"type": "web_search_preview"}]},
    "enable_response_messages": {"enable_response_messages": True},
    "previous_response_id": {"previous_response_id": "resp_1"},
    "background": {"background": True},
    # This is found out only once the request has been rendered.
    "stop_in_special_token": {
        "stop": "<|im_start|>",
        "input": [{"role": "user", "content": [{"type": "input_text", "text": "Is it cold?"}]}],
    },
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_what_needs_vllm_goes_to_it_and_is_counted(server, reason):
    body = response(THOUGHT + "Nine.", FALLBACKS[reason])
    counted = {f'tokenwire:fallbacks_total{{api="responses",reason="{reason}"}}': 1}
    assert observe(server, "hook", body) == (observe(server, "stock", body)[0], counted)
