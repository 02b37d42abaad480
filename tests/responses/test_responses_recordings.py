"""Real streams of the Responses API, however they are cut."""

import json

import pytest
from support import cuts, provider_streams

import tokenwire as tw

ERRORS = {"upstream": tw.UpstreamError, "truncated": tw.TruncatedStreamError}


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def summary(response):
    body = response.to_dict()
    choice, usage = body["choices"][0], body.get("usage") or {}
    calls = []
    for call in choice["message"].get("tool_calls") or ():
        tool = call[call["type"]]
        arguments = tool["input"] if "input" in tool else parsed(tool["arguments"])
        calls.append({"id": call["id"], "name": tool["name"], "arguments": arguments})
    return {
        "text": choice["message"]["content"] or "",
        "refusal": choice["message"].get("refusal"),
        "reasoning": choice["message"].get("reasoning_content") or "",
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
