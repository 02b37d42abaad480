"""Mistakes that other translators have made in responses, each on a small input of our own."""

import json

import pytest
from translation_support import (
    CLIENT_ERRORS,
    WRITTEN,
    Answer,
    block_targets,
    call_chunk,
    call_item,
    events_of,
    every_target,
    gemini_events,
    message_item,
    messages_events,
    named,
    responses_events,
    sdk_answer,
    sdk_body,
    text_block,
    thinking_block,
    tool_block,
    translated,
    translated_body,
)

import tokenwire as tw
from support import chunk, frame, stream

CALLED = chunk(finish="tool_calls")
TWO_CALLS = [("a", "f", {"x": 1}), ("b", "g", {"y": 2})]
TEXT_AND_CALLS = {
    "chat": [
        *map(frame, [chunk({"content": "Hi"}), call_chunk(0, '{"x":1}', "a", "f")]),
        stream(call_chunk(1, '{"y":2}', "b", "g"), CALLED),
    ],
    "messages": messages_events(
        text_block("Hi"),
        tool_block("a", "f", '{"x":1}'),
        tool_block("b", "g", '{"y":2}'),
        stop="tool_use",
    ),
    "responses": responses_events(
        message_item("Hi"), call_item("a", "f", '{"x":1}'), call_item("b", "g", '{"y":2}')
    ),
    "gemini": gemini_events(
        {"text": "Hi"},
        *({"functionCall": {"id": id, "name": name, "args": args}} for id, name, args in TWO_CALLS),
    ),
}
ERRORS = {
    "chat": frame({"error": {"message": "too busy", "type": "server_error"}}),
    "messages": named("error", error={"type": "overloaded_error", "message": "too busy"}),
    "responses": named("error", code="server_error", message="too busy", param=None),
    "gemini": b'{\n"error": {"code": 503, "message": "too busy", "status": "UNAVAILABLE"}\n}\n',
}
every_direction = pytest.mark.parametrize(
    ("api", "to"), [(api, to) for api in TEXT_AND_CALLS for to in WRITTEN if api != to]
)


def types_of(output):
    return [event.get("type") for event in events_of(output)]


def check_failed(output, to, message=None):
    assert not {"message_delta", "message_stop", "response.completed"} & {*types_of(output)}
    with pytest.raises(CLIENT_ERRORS):
        sdk_body(to, output)
    with pytest.raises(tw.UpstreamError, match=message) as raised:
        tw.aggregate(output, api=to)
    return raised.value.partial


def blocks_of(output):
    """The type of each Messages block and of its deltas, checked to come in turn."""
    blocks, is_open = [], False
    for event in events_of(output):
        if event["type"] == "content_block_start":
            assert not is_open
            blocks.append([event["content_block"]["type"]])
        elif event["type"].startswith("content_block"):
            assert is_open
            blocks[-1] += [event["delta"]["type"]] if "delta" in event else []
        else:
            continue
        assert event["index"] == len(blocks) - 1
        is_open = event["type"] != "content_block_stop"
    assert not is_open
    return blocks


@pytest.mark.parametrize("to", ["chat", "messages"])
def test_a_failed_response_does_not_end_its_turn(to):
    error = {"code": "server_error", "message": "it broke"}
    events = responses_events(message_item("Hi"), status="failed", error=error)
    check_failed(translated(events, to), to, "it broke")


@every_direction
def test_a_cut_upstream_is_not_closed_as_a_good_answer(api, to):
    events = TEXT_AND_CALLS[api]
    for count in range(len(events) - (api == "messages")):
        check_failed(translated(events[:count], to), to)
        check_failed(translated([*events[:count], events[count][:40]], to), to)


@every_direction
def test_an_error_is_not_assistant_text(api, to):
    events = TEXT_AND_CALLS[api][: {"messages": 3, "responses": 4}.get(api, 1)]
    output = translated([*events, ERRORS[api]], to)
    assert check_failed(output, to, "too busy").choices[0].message.content == "Hi"
    assert types_of(output)[-1] == {"messages": "error", "responses": "response.failed"}.get(to)


@block_targets
def test_arguments_beside_the_name_are_kept(to):
    body = stream(call_chunk(0, '{"x":', "a", "f"), call_chunk(0, "1}"), CALLED)
    assert sdk_answer(to, translated(body, to)).calls == TWO_CALLS[:1]


@block_targets
def test_a_second_call_gets_its_own_block_at_once(to):
    relay = tw.Relay(to)
    outputs = [relay.feed(event) for event in TEXT_AND_CALLS["chat"][:2]]
    outputs.append(relay.feed(frame(call_chunk(1, '{"y":', "b", "g"))))
    assert rb"{\"y\":" in outputs[-1]
    outputs.append(relay.feed(stream(call_chunk(1, "2}"), CALLED)))
    assert sdk_answer(to, b"".join(outputs)) == Answer("Hi", TWO_CALLS)


def test_interleaved_calls_have_no_delta_after_their_stop():
    heads = [call_chunk(0, '{"x"', "a", "f"), call_chunk(1, '{"y"', "b", "g")]
    body = stream(*heads, call_chunk(1, ":2}"), call_chunk(0, ":1}"), CALLED)
    output = translated(body, "messages")
    assert [block[0] for block in blocks_of(output)] == ["tool_use", "tool_use"]
    assert sdk_answer("messages", output).calls == TWO_CALLS


@pytest.mark.parametrize("api", ["messages", "responses", "gemini"])
def test_parallel_calls_are_numbered_from_zero(api):
    choices = [
        it
        for event in events_of(translated(TEXT_AND_CALLS[api], "chat"))
        for it in event["choices"]
    ]
    calls = [call for choice in choices for call in choice["delta"].get("tool_calls", ())]
    assert [(call["index"], call["id"]) for call in calls if "id" in call] == [(0, "a"), (1, "b")]


@every_direction
def test_text_and_calls_are_one_answer(api, to):
    output = translated(TEXT_AND_CALLS[api], to)
    assert sdk_answer(to, output) == Answer("Hi", TWO_CALLS)
    assert [it.finish_reason for it in tw.aggregate(output, api=to).choices] == ["tool_calls"]


def test_thinking_never_goes_into_a_text_block():
    deltas = [{"content": "a"}, {"reasoning": "b", "content": "c"}]
    output = translated(stream(*map(chunk, deltas), chunk(finish="stop")), "messages")
    text, thinking = ["text", "text_delta"], ["thinking", "thinking_delta", "signature_delta"]
    assert blocks_of(output) == [text, thinking, text]


@block_targets
def test_reasoning_beside_a_call_leaves_its_arguments_alone(to):
    thought = chunk({"reasoning_content": "hm"})
    body = stream(thought, call_chunk(0, '{"x"', "a", "f"), thought, call_chunk(0, ":1}"), CALLED)
    output = translated(body, to)
    assert sdk_answer(to, output) == Answer("", TWO_CALLS[:1])
    assert tw.aggregate(output, api=to).choices[0].message.reasoning_content == "hmhm"


def test_thinking_is_one_block_with_a_signature():
    body = stream(*(chunk({"reasoning_content": it}) for it in "abc"), chunk(finish="stop"))
    [block] = sdk_body("messages", translated(body, "messages"))["content"]
    assert block["thinking"] == "abc"
    assert block["signature"]


def test_thinking_with_only_a_signature_is_kept():
    in_chat = translated(messages_events(thinking_block("", "c2ln"), text_block("Hi")), "chat")
    thinking, _ = translated_body(in_chat, "messages")["content"]
    assert thinking == {"type": "thinking", "thinking": "", "signature": "c2ln"}


@pytest.mark.parametrize("to", ["chat", "responses"])
def test_a_later_count_replaces_a_larger_one(to):
    first = {"input_tokens": 100, "output_tokens": 1}
    last = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    events = messages_events(text_block("Hi"), first_usage=first, last_usage=last)
    usage = tw.aggregate(translated(events, to), api=to).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (100, 5, 105)


@every_direction
def test_cached_tokens_are_counted_once(api, to):
    usages = {
        "chat": {
            "prompt_tokens": 100,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 90},
        },
        "messages": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5},
        "responses": {
            "input_tokens": 100,
            "output_tokens": 5,
            "input_tokens_details": {"cached_tokens": 90},
        },
        "gemini": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 90,
            "candidatesTokenCount": 3,
            "thoughtsTokenCount": 2,
        },
    }
    usage = usages[api]
    events = {
        "chat": stream(chunk({"content": "Hi"}, finish="stop", top={"usage": usage})),
        "messages": messages_events(text_block("Hi"), last_usage=usage),
        "responses": responses_events(message_item("Hi"), usage=usage),
        "gemini": gemini_events({"text": "Hi"}, usage=usage),
    }[api]
    for body in (sdk_body(to, translated(events, to)), translated_body(events, to)):
        for key, count in usages[to].items():
            written = body["usage"][key]
            assert count.items() <= written.items() if isinstance(count, dict) else written == count


@pytest.mark.parametrize("api", ["chat", "messages", "gemini"])
def test_an_item_is_added_before_its_deltas(api):
    open_items = {}
    for number, event in enumerate(events_of(translated(TEXT_AND_CALLS[api], "responses"))):
        assert event["sequence_number"] == number
        if event["type"] == "response.output_item.added":
            open_items[event["output_index"]] = event["item"]["id"]
        elif event["type"] == "response.output_item.done":
            assert open_items.pop(event["output_index"]) == event["item"]["id"]
        elif "item_id" in event:
            assert open_items[event["output_index"]] == event["item_id"]
    assert not open_items


def test_a_made_up_call_id_is_the_same_in_every_event():
    part = {"functionCall": {"name": "f", "args": {}}}
    *events, last = events_of(translated(gemini_events(part, part), "responses"))
    done = [it["item"] for it in events if it["type"] == "response.output_item.done"]
    added = [it["item"] for it in events if it["type"] == "response.output_item.added"]
    assert done == last["response"]["output"]
    assert [it["call_id"] for it in added] == [it["call_id"] for it in done]
    assert len({it["call_id"] for it in done}) == 2


@pytest.mark.parametrize(
    "events",
    [
        stream(chunk({"content": "Hi"}), call_chunk(0, '{"x', "a", "f"), chunk(finish="length")),
        messages_events(text_block("Hi"), tool_block("a", "f", '{"x'), stop="max_tokens"),
        messages_events(text_block("Hi"), text_block("the"), stop="max_tokens"),
        gemini_events({"text": "Hi"}, finish="MAX_TOKENS"),
    ],
    ids=["chat", "messages-call", "messages-text", "gemini"],
)
def test_a_cut_item_is_not_completed(events):
    *_, done, last = events_of(translated(events, "responses"))
    assert (done["item"]["status"], last["type"]) == ("incomplete", "response.incomplete")
    assert all(item["status"] == "completed" for item in last["response"]["output"][:-1])


def converted_for(tools, body):
    body_of_request = {"model": "m", "input": "Hi", "tools": tools, "stream": True}
    relay = tw.parse_request(body_of_request, api="responses").relay()
    [item] = sdk_body("responses", relay.feed(body) + relay.close())["output"]
    return item


def test_a_custom_tool_comes_back_as_a_custom_call():
    pieces = map(call_chunk, [0] * 99, json.dumps({"input": 'a "b"\n🍵'}))
    tools = [{"type": "custom", "name": "patch"}]
    item = converted_for(tools, stream(call_chunk(0, "", "a", "patch"), *pieces, CALLED))
    assert (item["type"], item["input"]) == ("custom_tool_call", 'a "b"\n🍵')


def test_a_flattened_name_gets_its_namespace_back():
    tools = [
        {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}
    ]
    item = converted_for(tools, stream(call_chunk(0, "{}", "a", "files__read"), CALLED))
    assert (item["namespace"], item["name"]) == ("files", "read")


@block_targets
def test_a_call_id_reaches_the_client_unchanged(to):
    body = stream(call_chunk(0, "{}", "functions.f:0", "f"), CALLED)
    assert sdk_answer(to, translated(body, to)).calls == [("functions.f:0", "f", {})]


@every_target
def test_a_call_without_arguments_has_an_empty_object(to):
    source = messages_events(tool_block("a", "f", ""), stop="tool_use")
    if to == "messages":
        source = stream(call_chunk(0, "", "a", "f"), CALLED)
    [call] = tw.aggregate(translated(source, to), api=to).choices[0].message.tool_calls
    assert call.function.arguments == "{}"
