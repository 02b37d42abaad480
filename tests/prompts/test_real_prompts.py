"""Real chat templates, with jinja2 as transformers sets it up for the oracle."""

import json
import random
from datetime import datetime

import pytest
from prompts_support import Conversations, chat, real_renderer, with_text_arguments

import tokenwire as tw
from chat_templates import CHAT_TEMPLATES, compiled
from tokenwire._native import Jinja

pytestmark = pytest.mark.parametrize("template", CHAT_TEMPLATES, ids=lambda it: it.name)
NO_PARSERS = {"reasoning_parser": None, "tool_call_parser": None}


def by_jinja2(template, variables):
    """The text, or `None` if the template raises."""
    try:
        return compiled(template.source).render(variables, strftime_now=datetime.now().strftime)
    except Exception:
        return None


def conversations(template, count=12):
    made = Conversations(random.Random(template.name))
    for number in range(count):
        messages, tools = made.make(has_tools=number % 3 > 0)
        yield messages, tools, made.words


def test_variables_are_rendered_as_jinja2_renders_them(template):
    jinja, compared = Jinja(template.source), 0
    for number, (messages, tools, _) in enumerate(conversations(template)):
        given = with_text_arguments(messages) if number % 4 == 1 else messages
        options = {
            "tools": tools or ([] if number % 2 else None),
            "add_generation_prompt": number % 5 > 0,
        }
        variables = template.variables(given, **options)
        if (expected := by_jinja2(template, variables)) is not None:
            assert jinja.render(variables) == expected
            compared += 1
    assert compared or template.family in ("Command R+", "FireFunction 2")


def test_a_request_is_transformers_prompt_or_else_loses_no_text(template):
    renderer, options = real_renderer(template, **NO_PARSERS), json.loads(template.kwargs or "{}")
    for messages, tools, words in conversations(template):
        sent = with_text_arguments(messages)
        try:
            prompt = renderer.render(chat(*sent, tools=tools, chat_template_kwargs=options))
        except tw.InvalidRequestError as error:
            assert error.param == "tools", error
            shown = by_jinja2(template, template.variables(messages[-1:], tools=tools))
            assert "plan_trip" not in (shown or "") or messages[-1]["role"] == "tool"
            continue
        assert [word for word in words if word not in prompt] == []
        forms = [
            template.variables(it, tools=tools, add_generation_prompt=True)
            for it in (messages, sent)
        ]
        expected = [by_jinja2(template, it) for it in forms]
        # A template that pastes its arguments in wants them as JSON, and not as Python's repr.
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        is_pasted = any(str(it["function"]["arguments"]) in (expected[0] or "") for it in calls)
        # Some templates read reasoning only within the content, where the oracle is not given it.
        is_moved = "Hm" in prompt and "Hm" not in (expected[is_pasted] or "")
        expected = expected[is_pasted]
        if expected and all(word in expected for word in words) and not is_moved:
            assert prompt == expected


def texts_of(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_of(each)
    elif isinstance(value, str) and value.startswith("Zw"):
        yield value


def blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


LOOSE_SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "tags": {"type": "array"},
        "mode": {"type": ["string", "null"], "enum": ["a", None]},
        "answers": {"type": "object", "additionalProperties": {"type": "string"}},
        "anything": {},
    },
}
CLAUDE_CODE = {
    "max_tokens": 99,
    "system": blocks("x-anthropic-billing-header: cch=1;", "Zw you edit code", "Zw be brief"),
    "thinking": {"type": "enabled", "budget_tokens": 3000},
    "tools": [
        {"name": "Read", "input_schema": LOOSE_SCHEMA},
        {"name": "Stop", "input_schema": {"type": "object"}},
    ],
    "messages": [
        {"role": "user", "content": blocks("Zw reminder", "Zw first question")},
        {"role": "system", "content": "Zw agents on offer"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm", "signature": "S"},
                *blocks("Zw I will look"),
                {
                    "type": "tool_use",
                    "id": "toolu_1",
                    "name": "Read",
                    "input": {"path": "Zw path one"},
                },
                {
                    "type": "tool_use",
                    "id": "toolu_2",
                    "name": "Read",
                    "input": {"path": "Zw path two"},
                },
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "toolu_1",
                    "content": blocks("Zw result a", "Zw result b"),
                },
                {
                    "type": "tool_result",
                    "tool_use_id": "toolu_2",
                    "content": "Zw failure",
                    "is_error": True,
                },
                *blocks("Zw interruption"),
            ],
        },
        {"role": "assistant", "content": "Zw first answer"},
        {"role": "user", "content": "Zw second question"},
        {
            "role": "assistant",
            "content": [
                *blocks("Zw once more"),
                {"type": "tool_use", "id": "toolu_3", "name": "Stop", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "toolu_3", "content": "Zw last result"}
            ],
        },
    ],
}
CODEX = {
    "instructions": "Zw you are an agent",
    "reasoning": {"effort": "medium"},
    "tools": [
        {"type": "function", "name": "exec", "description": "Runs.", "parameters": LOOSE_SCHEMA},
        {"type": "custom", "name": "apply_patch"},
        {"type": "namespace", "name": "agents", "tools": [{"type": "function", "name": "spawn"}]},
        {"type": "web_search"},
    ],
    "input": [
        {
            "role": "developer",
            "content": [{"type": "input_text", "text": it} for it in ("Zw sandbox", "Zw skills")],
        },
        {"role": "user", "content": "Zw environment"},
        {"role": "user", "content": "Zw task"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"role": "assistant", "phase": "commentary", "content": "Zw commentary"},
        {
            "type": "custom_tool_call",
            "call_id": "call_1",
            "name": "apply_patch",
            "input": "Zw patch",
        },
        {"type": "custom_tool_call_output", "call_id": "call_1", "output": "Zw applied"},
        {"role": "assistant", "content": "Zw done"},
        {"role": "developer", "content": "Zw mode changed"},
        {"role": "user", "content": "Zw next task"},
        {
            "type": "function_call",
            "call_id": "call_2",
            "name": "spawn",
            "namespace": "agents",
            "arguments": "",
        },
        {"type": "function_call_output", "call_id": "call_2", "output": "Zw spawned"},
    ],
}


@pytest.mark.parametrize(
    ("api", "body"), [("messages", CLAUDE_CODE), ("responses", CODEX)], ids=["claude", "codex"]
)
def test_an_agents_request_loses_no_text(template, api, body):
    renderer = real_renderer(template, **NO_PARSERS)
    try:
        prompt = renderer.render(tw.parse_request(body | {"model": "m"}, api=api))
    except tw.InvalidRequestError as error:
        assert error.param == "tools", error
        prompt = renderer.render(tw.parse_request(body | {"model": "m", "tools": []}, api=api))
    assert [text for text in texts_of(body) if text not in prompt] == []
    assert "billing" not in prompt
    assert "'text'" not in prompt
