"""Bridges on real chat templates, against a fresh render."""

import json
import random

import pytest
from prompts_support import Conversations, call, chat, function, real_renderer, say

import tokenwire as tw
from chat_templates import CHAT_TEMPLATES

TOOL = function(
    path={"type": "string", "description": "A"}, b={"type": "integer", "description": "B"}
)


def text_of(renderer, ids):
    return tw.Detokenizer(renderer.vocabulary, skip_special_tokens=False).push(ids)


def written(template, renderer, messages, answer, **fields):
    """What the template writes for an answer after its prompt, up to the model's end token."""
    prompt = renderer.render(chat(*messages, **fields))
    whole = renderer.render(chat(*messages, answer, add_generation_prompt=False, **fields))
    if not whole.startswith(prompt):
        return None
    text = whole[len(prompt) :]
    ends = [it for it in [template.eos_token, *template.other_stops.split()] if it and it in text]
    return text[: min((text.index(it) + len(it) for it in ends), default=len(text))]


def play(template, rng):
    """Plays a loop. Returns how many bridged prompts were compared."""
    parsers = {"reasoning_parser": template.reasoning_parser or None}
    renderer = real_renderer(
        template, tool_call_parser=template.tool_call_parser or None, **parsers
    )
    made, episode, compared = Conversations(rng), tw.Episode(renderer), 0
    fields = {"tools": [TOOL]} if renderer._templates[1].shows_tools else {}
    messages, row = [say("system", "Be brief"), say("user", made.text())], None
    for step in range(5):
        request = chat(*messages, **fields)
        turn, fresh = episode.begin(request), renderer.render(request)
        if row is not None and fresh.startswith(row):
            assert text_of(renderer, turn.prompt_token_ids) == fresh
            compared += 1
        answer = say("assistant", f"Answer {step}")
        if fields and template.tool_call_parser and rng.random() < 0.7:
            arguments = json.dumps({"path": f"file {step}", "b": step})
            count = rng.choice([1, 2]) if "Llama 3" not in template.family else 1
            answer = say(
                "assistant",
                "",
                tool_calls=[call(f"id{step}0000{it}a", "read", arguments) for it in range(count)],
            )
        if (text := written(template, renderer, messages, answer, **fields)) is None:
            return compared
        ids = renderer.encode(text)
        message = turn.finish(ids, [0.0] * len(ids))
        read = len(message.tool_calls or ()), (message.content or "").strip()
        # The tiny tokenizer lacks some markers, which then stay in the text.
        if read != (len(answer.get("tool_calls", ())), answer["content"]):
            return compared
        row = text_of(renderer, turn.prompt_token_ids) + text
        sent = message.to_param()
        for ours, given in zip(
            sent.get("tool_calls", ()), answer.get("tool_calls", ()), strict=True
        ):
            ours["id"] = given["id"]
        results = [
            say("tool", made.text(), tool_call_id=it["id"]) for it in answer.get("tool_calls", ())
        ]
        messages += [sent, *(results or [say("user", made.text())])]
    assert "history" not in episode.branches
    return compared


@pytest.mark.parametrize("template", CHAT_TEMPLATES, ids=lambda it: it.name)
def test_a_bridged_prompt_is_a_fresh_render_if_the_template_strips_nothing(template):
    rng = random.Random(template.name)
    if not sum(play(template, rng) for _ in range(3)):
        pytest.skip("its past turns never continue its prompt")


def bridges_a_result(template):
    """`None` for a template that does not show tools and write calls that a parser reads."""
    renderer = real_renderer(
        template, reasoning_parser=None, tool_call_parser=template.tool_call_parser or None
    )
    if not (template.tool_call_parser and renderer._templates[1].writes_calls):
        return None
    tools = [TOOL] if renderer._templates[1].shows_tools else None
    question, answer = say("user", "Read it"), say("assistant", "", tool_calls=[call("abcdefgh1")])
    prompt = renderer.render(chat(question, tools=tools))
    whole = renderer.render(chat(question, answer, tools=tools, add_generation_prompt=False))
    shared = next((at for at, it in enumerate(prompt) if it != whole[at : at + 1]), len(prompt))
    shared = shared if shared == len(prompt) else max(whole.rfind(it, 0, shared + 1) for it in "<[")
    episode, ids = tw.Episode(renderer), renderer.encode(whole[shared:])
    # The parsers read calls only if tools are offered, which some templates cannot show.
    renderer.parsing.tools = tools or [{"function": {"name": "read"}}]
    message = episode.begin(chat(question, tools=tools)).finish(ids, [0.0] * len(ids))
    if not message.tool_calls:
        return False
    result = say("tool", "Zq result", tool_call_id=message.tool_calls[0].id)
    turn = episode.begin(chat(question, message.to_param(), result, tools=tools))
    turn.finish([], [])
    return episode.branches == {"start": 1} and "Zq result" in text_of(
        renderer, turn.prompt_token_ids
    )


def test_nearly_all_templates_that_write_calls_bridge_a_result():
    found = {
        it.name: bridges for it in CHAT_TEMPLATES if (bridges := bridges_a_result(it)) is not None
    }
    failed = [name for name, bridges in found.items() if not bridges]
    assert len(found) > 100
    assert len(failed) <= 0.05 * len(found), failed
