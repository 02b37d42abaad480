"""Reasoning that a prefill has begun or ended, and reasoning that no answer follows."""

import pytest
from parse_support import parse, summary

import tokenwire as tw
from support import generator


@pytest.mark.parametrize(
    ("parser", "prompt_end", "is_open"),
    [
        ("qwen3", "assistant\n<think>\nSo far", True),
        ("qwen3", "<|im_start|>assistant\n<think>\n" + "So far. " * 200, True),
        ("qwen3", "Is <think> a tag?<|im_end|>\n<|im_start|>model\n", False),
        ("think", "User: Is <think> a tag?\nAssistant:", False),
        ("minimax_m2", "Done.\n</think>\n\nIt is", False),
        ("minimax_m2", "Is </think> a tag?[e~[\n]~b]ai\n", True),
        ("gpt_oss", "<|start|>assistant<|channel|>analysis<|message|>So far", True),
    ],
)
def test_the_last_marker_of_the_assistants_turn_decides(parser, prompt_end, is_open):
    found = parse("\n nine.", tw.ParsingOptions(parser, prompt_end=prompt_end))
    assert [text and text.strip() for text in found[:2]] == (
        ["nine.", None] if is_open else [None, "nine."]
    )


@pytest.mark.parametrize("prompt_end", ["<think>\nSo far", "</think>\n\nSo far"])
def test_white_space_after_a_prefill_is_text(prompt_end):
    assert "\n nine." in parse("\n nine.", tw.ParsingOptions("qwen3", prompt_end=prompt_end))


def test_a_long_prefill_is_found_among_a_prompts_tokens():
    tokens, options = ["<|turn|>", "<think>", "So "], tw.ParsingOptions("think")
    gen = generator(tokens, prompt=[0, 1, *[2] * 500], parsing=options, stream=False)
    gen.step(2, finish_reason="stop")
    assert summary(gen.response().choices[0].message)[:2] == ("So ", None)


@pytest.mark.parametrize(
    ("text", "is_shown", "expected"),
    [
        ("Four.", True, ("Four.", "Four.")),
        ("Four.\n</think>\n\n", True, ("Four.", "Four.")),
        ("Hm.</think>Four.", True, ("Hm.", "Four.")),
        ('Hm.<tool_call>{"name": "f", "arguments": {}}</tool_call>', True, ("Hm.", None)),
        ("Four.", False, (None, None)),
    ],
)
def test_force_nonempty_content_sends_reasoning_in_place_of_no_answer(text, is_shown, expected):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    body["tools"] = [{"type": "function", "function": {"name": "f"}}]
    body |= {
        "chat_template_kwargs": {"force_nonempty_content": True},
        "include_reasoning": is_shown,
    }
    for pieces in ([text], text):
        options = tw.ParsingOptions("nemotron_v3", "hermes")
        gen = tw.parse_request(body).response_generator(parsing=options)
        frames = [*map(gen.text, pieces), gen.text("", finish_reason="stop"), gen.close()]
        assert summary(tw.aggregate(frames).choices[0].message)[:2] == expected
