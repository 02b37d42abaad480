"""What a Responses upstream says in a way that chat and Messages cannot take as it comes."""

import json

import openai
import pytest
from responses_support import (
    CREATED,
    added,
    body_of,
    call,
    checked,
    choice_of,
    completed,
    delta,
    done,
    message,
    response,
)

import tokenwire as tw
from support import every_cut

NEVER = tw.StopConditions(stop=["<never>"])
every_target = pytest.mark.parametrize("to", ["chat", "messages", "responses"])


def message_of(source, to):
    return tw.aggregate(tw.convert(source, to, stop=NEVER)).choices[0].message


@every_target
@pytest.mark.parametrize(("late", "expected"), [('{"a":1}', '{"a":1}'), ("", "{}"), (None, "{}")])
def test_arguments_that_come_only_in_the_last_event(late, expected, to):
    other = call('{"b":2}', "call_2")
    source = CREATED + added(call()) + done(call()) + added(other, 1) + done(other, 1)
    source += completed() if late is None else completed(call(late), other)
    for pieces in every_cut(source):
        calls = message_of(pieces, to).tool_calls
        assert [it.function.arguments for it in calls] == [expected, '{"b":2}']


def test_a_custom_input_that_comes_only_in_the_last_event():
    bare = {"type": "custom_tool_call", "id": "c", "call_id": "c", "name": "f", "input": ""}
    source = CREATED + added(bare) + done(bare) + completed(bare | {"input": "ls"})
    assert body_of(source, to="messages")["content"][0]["input"] == {"input": "ls"}


def forms(*items):
    """The same answer with deltas, with whole items, and as a body."""
    with_deltas = whole = CREATED
    for index, item in enumerate(items):
        with_deltas += added(item | {"content": []}, index)
        with_deltas += b"".join(delta(it, index) for it in item["content"][0]["text"])
        with_deltas += done(item, index)
        whole += done(item, index)
    return (
        with_deltas + completed(*items),
        whole + completed(),
        json.dumps(response(*items)).encode(),
    )


def phased(*texts):
    phases = ["commentary"] * (len(texts) - 1) + ["final_answer"]
    pairs = enumerate(zip(texts, phases, strict=True))
    return [message(text, id=f"msg_{n}", phase=phase) for n, (text, phase) in pairs]


@every_target
@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_a_blank_line_follows_commentary(ending, to):
    for source in forms(*phased("a" + ending, "b", "c")):
        assert choice_of(source)["message"]["content"] == "a\n\nb\n\nc"
        for pieces in every_cut(source):
            assert message_of(pieces, to).content == "a\n\nb\n\nc"


def test_a_client_of_responses_gets_its_messages_without_that_line():
    items = phased("a", "b")
    for source in forms(*items):
        frames = tw.convert(source, stop=tw.StopConditions(stop=["\n"]))
        assert checked(frames)["output"] == items


def test_messages_without_a_phase_are_joined():
    for source in forms(message("Hel"), message("lo", id="msg_2")):
        assert choice_of(source)["message"]["content"] == "Hello"


def test_a_citation_after_commentary_points_at_its_text():
    first, last = phased("a", "bc")
    cited = {"type": "url_citation", "url": "u", "title": "t", "start_index": 1, "end_index": 2}
    last["content"][0]["annotations"] = [cited]
    for source in forms(first, last):
        found = choice_of(source)["message"]
        span = found["annotations"][0]["url_citation"]
        assert found["content"][span["start_index"] : span["end_index"]] == "c"


def test_moderation_takes_the_shape_of_each_api():
    scores = {"categories": {}, "category_scores": {}, "category_applied_input_types": {}}
    result = {"type": "moderation_result", "model": "x", "flagged": True, **scores}
    moderation = {"input": result, "output": {"type": "error", "code": "c", "message": "m"}}
    source = CREATED + completed(message("a"), moderation=moderation)
    chat = openai.types.chat.ChatCompletion.model_validate(body_of(source, to="chat"))
    assert chat.moderation.input.results[0].to_dict() == result
    assert body_of(tw.convert(source, "chat"), to="responses")["moderation"] == moderation
    assert checked(tw.convert(source, stop=NEVER))["moderation"] == moderation
