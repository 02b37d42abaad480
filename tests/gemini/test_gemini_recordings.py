"""Recorded and made-up streams of Gemini and Vertex."""

import json
import re

import pytest
from gemini_support import agreed_outcome, as_array, as_sse, check_deltas

import tokenwire as tw
from support import provider_streams

ERRORS = {"upstream": tw.UpstreamError, "truncated": tw.TruncatedStreamError}


def summary(response):
    [choice], usage = response.choices, response.usage
    return {
        "text": choice.message.content or "",
        "reasoning": choice.message.reasoning_content or "",
        "calls": [
            {
                "id": call.id or None,
                "name": call.function.name,
                "arguments": json.loads(call.function.arguments),
            }
            for call in choice.message.tool_calls or ()
        ],
        "finish": choice.finish_reason,
        "prompt_tokens": usage and usage.prompt_tokens,
        "completion_tokens": usage and usage.completion_tokens,
    }


@pytest.mark.parametrize("path", provider_streams("gemini"))
def test_a_recording_gives_its_expectation_in_every_form(path):
    body, expected = path.read_bytes(), json.loads(path.with_suffix(".expect.json").read_bytes())
    events = re.split(rb"\r?\n\r?\n", body.strip())
    chunks = [json.loads(event.removeprefix(b"data:")) for event in events]
    error, response = agreed_outcome(body, as_sse(chunks), as_array(chunks))
    assert error is ERRORS.get(expected.get("error"))
    if error is None:
        assert summary(response) == expected
        check_deltas(body, response)
