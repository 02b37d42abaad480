"""Recorded and made-up streams of the Responses API, however they are cut."""

import json

import openai
import pytest
from open_responses import check_events
from responses_support import body_of, checked, events_of, sdk_final

import tokenwire as tw
from support import RECORDINGS, cuts, provider_streams

ERRORS = {"upstream": tw.UpstreamError, "truncated": tw.TruncatedStreamError}


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def summary(response):
    body = response.to_dict()
    choice, usage = body["choices"][0], body.get("usage") or {}
    calls, message = [], choice["message"]
    for call in message.get("tool_calls") or ():
        tool = call[call["type"]]
        arguments = tool["input"] if "input" in tool else parsed(tool["arguments"] or "{}")
        calls.append({"id": call["id"], "name": tool["name"], "arguments": arguments})
    return {
        "text": message["content"] or "",
        "refusal": message.get("refusal"),
        "reasoning": message.get("reasoning_content") or message.get("reasoning") or "",
        "calls": calls,
        "finish": choice["finish_reason"],
        "prompt_tokens": usage.get("prompt_tokens"),
        "completion_tokens": usage.get("completion_tokens"),
    }


@pytest.mark.parametrize("path", provider_streams("responses"))
def test_a_recording_gives_its_expectation(path):
    expected = json.loads(path.with_suffix(".expect.json").read_bytes())
    for pieces in cuts(path.read_bytes()):
        if "error" in expected:
            with pytest.raises(ERRORS[expected["error"]]):
                tw.aggregate(pieces, api="responses")
        else:
            found = summary(tw.aggregate(pieces, api="auto"))
            assert {key: found[key] for key in expected} == expected


def said(response):
    found = summary(response)
    return {key: found[key] for key in ("text", "refusal", "reasoning", "calls")}


def read(source):
    """The response, or None if the stream fails."""
    try:
        return tw.aggregate(source, api="auto")
    except tw.StreamError:
        return None


@pytest.mark.parametrize("path", provider_streams("chat", "anthropic", "gemini", "responses"))
def test_any_recording_is_written_strictly(path):
    source = path.read_bytes()
    if path.parent.name == "responses":
        source = tw.convert(source, "chat")
    original, written = read(source), tw.convert(source, "responses")
    final = checked(written)
    check_events(events_of(written))
    if original is None or len(original.choices) > 1:
        assert final["status"] == "failed"
        return
    expected, found = said(original), said(read(written))
    for wanted, call in zip(expected["calls"], found["calls"], strict=True):
        wanted["id"] = wanted["id"] or call["id"]
    assert found == expected


@pytest.mark.parametrize("path", provider_streams("responses"))
def test_a_recording_that_is_rewritten_loses_nothing(path):
    source, stop = path.read_bytes(), tw.StopConditions(stop=["<never>"])
    written = tw.convert(source, stop=stop)
    final = events_of(written)[-1]["response"]
    if read(source) is None:
        assert final["status"] == "failed"
        return
    body = body_of(source)
    assert summary(read(written)) == summary(read(source))
    assert {**final, "id": ""} == {**body, "id": ""}
    streamed_again = tw.convert(json.dumps(body).encode())
    assert events_of(streamed_again)[-1]["response"] == body
    assert said(read(streamed_again)) == said(read(json.dumps(body).encode()))
    if body["status"] == "completed":
        assert sdk_final(written).output_text == sdk_final(streamed_again).output_text


def done_items(source):
    lines = (line for line in source.splitlines() if line.startswith(b"data: {"))
    events = (json.loads(line.removeprefix(b"data: ")) for line in lines)
    done = (it for it in events if it["type"] == "response.output_item.done")
    return [it["item"] for it in sorted(done, key=lambda it: it["output_index"])]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(it) for key, it in value.items() if it is not None}
    return [without_nulls(it) for it in value] if isinstance(value, list) else value


@pytest.mark.parametrize("path", provider_streams("responses"))
def test_the_body_is_the_final_response_of_the_sdk(path):
    try:
        final = sdk_final(path.read_bytes())
    except (openai.APIError, RuntimeError, IndexError, AssertionError):
        pytest.skip("the SDK cannot read this stream")
    expected, body = final.to_dict(warnings=False), body_of(path.read_bytes())
    # ChatGPT's backend leaves the last event's output empty.
    expected["output"] = expected["output"] or done_items(path.read_bytes())
    assert without_nulls(body) == without_nulls(expected)


@pytest.mark.parametrize("name", ["text", "length", "logprobs"])
def test_a_stream_of_vllm_says_what_its_last_event_does(name):
    path = RECORDINGS / f"vllm-dialects/responses_{name}.sse"
    last = json.loads(path.read_bytes().rpartition(b"data: ")[2])["response"]
    for pieces in [*cuts(path.read_bytes()), json.dumps(last).encode()]:
        found = summary(read(pieces))
        assert found["text"] == last["output"][0]["content"][0]["text"]
        assert found["finish"] == ("length" if last["status"] == "incomplete" else "stop")
        assert found["completion_tokens"] == last["usage"]["output_tokens"]
