"""A response's message as the assistant's turn in the next request."""

import pytest
from openai.types.chat import ChatCompletionAssistantMessageParam
from pydantic import TypeAdapter

import tokenwire as tw
from support import chunk, stream

CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CUSTOM = {"id": "d", "type": "custom", "custom": {"name": "g", "input": "text"}}
GEMINI = {"extra_content": {"google": {"thought_signature": "s"}}}
UNSIGNED = {"type": "reasoning.summary", "summary": "Hm", "index": 0}
SIGNED = {
    "type": "reasoning.text",
    "text": "Hm",
    "signature": "s",
    "index": 1,
    "format": "anthropic-claude-v1",
}


def param_of(delta):
    return tw.aggregate(stream(chunk(delta, finish="stop"))).choices[0].message.to_param()


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        (
            {"content": "Hi", "reasoning": "Hm", "annotations": [{"a": 1}], "vendor": 1},
            {"content": "Hi"},
        ),
        ({}, {"content": ""}),
        ({"refusal": "No"}, {"content": "", "refusal": "No"}),
        ({"audio": {"id": "a", "data": "QQ=="}}, {"content": None, "audio": {"id": "a"}}),
        (
            {
                "tool_calls": [
                    {**CALL, "index": 0, "vendor": 1, "function": {"name": "f"}},
                    {**CUSTOM, "index": 1},
                ]
            },
            {"content": None, "tool_calls": [CALL, CUSTOM]},
        ),
        ({"tool_calls": [CALL | GEMINI]}, {"content": None, "tool_calls": [CALL | GEMINI]}),
        *[
            ({key: "Hm", "tool_calls": [CALL]}, {"content": None, key: "Hm", "tool_calls": [CALL]})
            for key in ("reasoning_content", "reasoning")
        ],
        (
            {"reasoning": "Hm", "reasoning_details": [SIGNED], "tool_calls": [CALL]},
            {"content": None, "reasoning_details": [SIGNED], "tool_calls": [CALL]},
        ),
        ({"content": "Hi", "reasoning_details": [UNSIGNED]}, {"content": "Hi"}),
        (
            {"content": "Hi", "reasoning_details": [UNSIGNED, SIGNED]},
            {"content": "Hi", "reasoning_details": [UNSIGNED, SIGNED]},
        ),
    ],
)
def test_a_turn_has_text_calls_and_only_the_reasoning_that_is_needed(delta, expected):
    param = param_of(delta)
    assert param == {"role": "assistant", **expected}
    TypeAdapter(ChatCompletionAssistantMessageParam).validate_python(param)


def test_a_signature_returns_to_its_issuer():
    messages = [
        {"role": "user", "content": "Hi"},
        param_of({"content": "Hi", "reasoning_details": [SIGNED]}),
    ]
    request = tw.parse_request({"model": "m", "messages": messages, "max_tokens": 9})
    thinking = request.to_dict("messages")["messages"][1]["content"][0]
    assert thinking == {"type": "thinking", "thinking": "Hm", "signature": "s"}
