"""A call whose arguments were cut is not passed on as one to run, even within one API."""

import json

import pytest
from relay_support import every_way, relayed

import tokenwire as tw
from support import chunk, stream


def fragment(arguments, finish=None, index=0, opens=False):
    head = {"id": "c", "function": {"name": "f", "arguments": arguments}} if opens else {}
    call = {"index": 0, "function": {"arguments": arguments}} | head
    return chunk({"tool_calls": [call]}, finish=finish, index=index)


def reasons(body, **options):
    return [it.finish_reason for it in tw.aggregate(relayed(body, **options)[0]).choices]


OPEN = fragment('{"a":', opens=True)


@every_way
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([OPEN, chunk(finish="tool_calls")], ["length"]),
        ([OPEN], ["length"]),
        ([OPEN, fragment('"}', "stop")], ["length"]),
        ([OPEN, fragment("1}", "tool_calls")], ["tool_calls"]),
        ([chunk(finish="stop"), OPEN], ["length"]),
        ([OPEN, chunk(finish="content_filter")], ["content_filter"]),
        ([fragment("", "tool_calls", opens=True)], ["tool_calls"]),
        ([OPEN, chunk(finish="tool_calls"), fragment("1}")], ["tool_calls"]),
        ([OPEN, *[fragment(it, "tool_calls") for it in "123456789012}"]], ["tool_calls"]),
        (
            [OPEN, fragment("{}", "tool_calls", 1, opens=True), chunk(finish="tool_calls")],
            ["length", "tool_calls"],
        ),
        (
            [chunk({"function_call": {"name": "f", "arguments": "{"}}, finish="function_call")],
            ["length"],
        ),
    ],
)
def test_chat_ends_with_length_only_if_the_arguments_stay_open(chunks, expected, options):
    assert reasons(stream(*chunks), **options) == expected
    assert reasons(stream(*chunks), stream=False, **options) == expected


@every_way
@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("finish", ["tool_calls", None])
def test_a_chat_body_ends_with_length_too(finish, streams, options):
    body = tw.aggregate(stream(OPEN, chunk(finish=finish))).to_json()
    assert reasons(body, stream=streams, **options) == ["length"]


def cut_stream(api):
    whole = tw.convert(stream(fragment('{"a":12345}', "tool_calls", opens=True)), api)
    assert tw.convert(whole) == whole
    return whole.replace(b"12345}", b"12")


@every_way
def test_messages_ends_with_max_tokens(options):
    output, _ = relayed(cut_stream("messages"), **options)
    assert b'"stop_reason":"max_tokens"' in output and b'"stop_reason":"tool_use"' not in output


@every_way
def test_responses_ends_incomplete(options):
    output, _ = relayed(cut_stream("responses"), **options)
    *_, done, last, _ = (event.split(b"\ndata: ") for event in output.split(b"\n\n"))
    item, ending = json.loads(done[1])["item"], json.loads(last[1])
    assert (last[0], ending["type"]) == (b"event: response.incomplete", "response.incomplete")
    response = ending["response"]
    assert item["status"] == response["status"] == response["output"][0]["status"] == "incomplete"
