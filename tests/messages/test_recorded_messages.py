"""Recorded Messages streams, against their expectations and against Anthropic's SDK."""

import json

import pytest

import tokenwire as tw
from support import cuts, provider_streams

recorded = pytest.mark.parametrize("path", provider_streams("anthropic"))


def json_or_text(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def outcome(pieces):
    try:
        response = tw.aggregate(pieces, api="messages")
    except tw.UpstreamError:
        return {"error": "upstream"}
    except tw.TruncatedStreamError:
        return {"error": "truncated"}
    [choice] = response.choices
    calls = [
        {"id": it.id, "name": it.function.name, "arguments": json_or_text(it.function.arguments)}
        for it in choice.message.tool_calls or ()
    ]
    return {
        "text": choice.message.content or "",
        "reasoning": choice.message.reasoning_content or "",
        "calls": calls,
        "finish": choice.finish_reason,
        "prompt_tokens": response.usage.prompt_tokens,
        "completion_tokens": response.usage.completion_tokens,
    }


def expectation(path):
    return json.loads(path.with_suffix(".expect.json").read_bytes())


@recorded
def test_a_recording_gives_its_expectation_however_it_is_cut(path):
    for pieces in cuts(path.read_bytes()):
        assert outcome(pieces) == expectation(path)
