"""An upstream's answer reaches the client, whose next request reaches that upstream whole."""

import json
from itertools import product

import pytest
from requests_support import APIS, HELLO, chat_call, request
from test_returned_reasoning import CALL, USE, reasoning, thinking

import tokenwire as tw
from support import chunk, stream

USAGE = {"input_tokens": 1, "output_tokens": 2}
SIGNED_CALL = chat_call("a", extra_content={"google": {"thought_signature": "SEAL"}})


def chat_answer(call, **delta):
    usage = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
    return stream(
        chunk({"role": "assistant", **delta}),
        chunk({"tool_calls": [{"index": 0, **call}]}),
        chunk(finish="tool_calls"),
        chunk() | {"choices": [], "usage": usage},
    )


# For each API, an answer whose reasoning is sealed. Chat's is from Gemini's endpoint.
ANSWERS = {
    "chat": chat_answer(SIGNED_CALL, reasoning_content="Hm"),
    "messages": json.dumps(
        {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": USAGE}
        | {"content": [thinking("SEAL"), USE], "stop_reason": "tool_use"}
    ).encode(),
    "responses": json.dumps(
        {"id": "resp_1", "object": "response", "status": "completed", "model": "m"}
        | {"created_at": 1, "usage": USAGE, "output": [reasoning("SEAL"), CALL]}
    ).encode(),
}


def relayed(parsed, answer, **options):
    relay = parsed.relay(**options)
    return relay.feed(answer) + relay.close()


def turn_of(api, answer):
    """What a client appends to its conversation."""
    body = json.loads(answer)
    if api == "messages":
        return [{"role": "assistant", "content": body["content"]}]
    return body["output"] if api == "responses" else [body["choices"][0]["message"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("client", "issuer"), list(product(APIS, APIS)))
def test_a_seal_goes_to_any_client_and_returns_to_its_issuer_alone(client, issuer, stream):
    answer = relayed(request(client, stream=stream), ANSWERS[issuer])
    if stream:
        answer = tw.convert(answer, api=client, stream=False)
    following = request(client, HELLO, *turn_of(client, answer))
    written = following.to_dict(issuer)
    if issuer == "messages":
        assert written["messages"][1]["content"] == [thinking("SEAL"), USE]
    elif issuer == "responses":
        assert written["input"][1:] == [reasoning("SEAL"), CALL]
    else:
        message = written["messages"][1]
        assert (message["tool_calls"], message["reasoning_content"]) == ([SIGNED_CALL], "Hm")
    for other in {"messages", "responses"} - {issuer}:
        assert b"SEAL" not in following.to_json(other)
    assert not any(b"tokenwire1" in following.to_json(api) for api in APIS)


def test_a_call_gets_its_namespace_and_its_kind_back():
    inner = [{"type": "function", "name": "f"}, {"type": "custom", "name": "patch"}]
    parsed = request("responses", tools=[{"type": "namespace", "name": "n", "tools": inner}])
    function, custom = (tool["function"]["name"] for tool in parsed.body["tools"])
    for call, expected in (
        (chat_call("a", function), {"type": "function_call", "name": "f", "arguments": "{}"}),
        (
            chat_call("a", custom, '{"input":"x"}'),
            {"type": "custom_tool_call", "name": "patch", "input": "x"},
        ),
    ):
        [item] = turn_of("responses", relayed(parsed, chat_answer(call)))
        assert item.items() >= (expected | {"namespace": "n", "call_id": "a"}).items()
        following = request("responses", HELLO, item, tools=parsed.to_dict("responses")["tools"])
        assert following.messages[1]["tool_calls"] == [call]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("arguments", "text"),
    [('{"input": "a\\n\\ud83c\\udf75"}', "a\n🍵"), ('{"x":1,"input":"b"}', "b")],
)
def test_a_chat_client_gets_its_custom_call_back_from_messages(arguments, text, streamed):
    tools = [{"type": "custom", "custom": {"name": "f"}}, {"function": {"name": "g"}}]
    parsed = request("chat", tools=tools, stream=streamed)
    other = chat_call("b", "g", '{"input":"c"}')
    for size in range(1, len(arguments) + 1):
        pieces = [{"arguments": arguments[at : at + size]} for at in range(0, len(arguments), size)]
        calls = [
            {"index": 0, **chat_call("a", "f", "")},
            *({"index": 0, "function": piece} for piece in pieces),
            {"index": 1, **other},
        ]
        chunks = [chunk({"tool_calls": [call]}) for call in calls]
        upstream = tw.convert(stream(*chunks, chunk(finish="tool_calls")), "messages")
        answer = relayed(parsed, upstream)
        [message] = turn_of("chat", tw.convert(answer, stream=False) if streamed else answer)
        custom = {"id": "a", "type": "custom", "custom": {"name": "f", "input": text}}
        assert message["tool_calls"] == [custom, other]


@pytest.mark.parametrize("upstream", APIS)
@pytest.mark.parametrize("wanted", [False, True])
def test_a_chat_client_gets_usage_only_if_it_asked(upstream, wanted):
    parsed = request("chat", stream=True, stream_options={"include_usage": wanted})
    assert (b"prompt_tokens" in relayed(parsed, ANSWERS[upstream])) == wanted


def test_options_replace_what_the_request_asked_for():
    answer = relayed(request("messages", stream=True), ANSWERS["chat"], stream=False, model="ours")
    assert json.loads(answer).items() >= {"type": "message", "model": "ours"}.items()
