"""A generator says in Messages and Responses what it says in chat."""

import random

import pytest
from translation_support import (
    CLIENT_ERRORS,
    answer_in,
    block_targets,
    check_events,
    check_types,
    parsed,
    sdk_body,
)

import tokenwire as tw
from support import generator, random_cut, strict_json

CALL = '<tool_call>{"name": "f", "arguments": {"city": "\\"Oslo\\" 🍵"}}</tool_call>'
OUTPUTS = {
    "text": ('Tea\n"é" 🍵 <b>', "stop"),
    "nothing": ("", "stop"),
    "stop string": ("<think>Hm.</think>Four.\nUser: and", "length"),
    "almost a stop": ("Four.\nUs", "length"),
    "calls": (f"<think>Hm.</think>Let me see.{CALL}\n{CALL}", "stop"),
    "cut reasoning": ("<think>Hm", "length"),
}
BYTES = [bytes([byte]) for byte in range(256)]


def new_generator(api, **options):
    stop, parsing = tw.StopConditions(stop=["\nUser:"]), tw.ParsingOptions("think", "hermes")
    options |= {"stop": stop, "parsing": parsing, "prompt_tokens": 7, "include_usage": True}
    return generator(BYTES, api=api, **options)


def written(writer, steps, finish):
    frames = [*map(writer.step, steps), writer.step([], finish_reason=finish), writer.close()]
    return b"".join(frames)


def facts(response):
    [choice], usage = response.choices, response.usage
    calls = [
        (it.function.name, parsed(it.function.arguments)) for it in choice.message.tool_calls or ()
    ]
    texts = choice.message.content or "", choice.message.reasoning_content or ""
    return *texts, calls, choice.finish_reason, usage.prompt_tokens, usage.completion_tokens


def said(api, body):
    answer = answer_in(api, body)
    assert len({id for id, *_ in answer.calls if id}) == len(answer.calls)
    return answer.text, [call[1:] for call in answer.calls]


@block_targets
@pytest.mark.parametrize("name", OUTPUTS)
def test_parsers_and_stops_give_chats_answer(name, to):
    text, finish = OUTPUTS[name]
    ids = list(text.encode())
    in_chat = tw.aggregate(written(new_generator("chat"), ids, finish))
    expected = said("chat", in_chat.to_dict())
    for steps in (ids, [ids], random_cut(ids, random.Random(0), 9)):
        for interval in (1, 4):
            output = written(new_generator(to, stream_interval=interval), steps, finish)
            check_events(to, output)
            assert facts(tw.aggregate(output, api=to)) == facts(in_chat)
            assert said(to, sdk_body(to, output)) == expected

    unstreamed = new_generator(to, stream=False)
    body = written(unstreamed, ids, finish)
    assert facts(unstreamed.response()) == facts(tw.aggregate(body, api=to)) == facts(in_chat)
    check_types(to, strict_json(body), is_body=True)


def test_messages_names_the_stop_string():
    output = written(new_generator("messages"), list(b"Four.\nUser: and"), "length")
    message = sdk_body("messages", output)
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "\nUser:")


@block_targets
@pytest.mark.parametrize("text", ["", "Four.\nUs"])
@pytest.mark.parametrize("end", [lambda it: it.error("it broke"), lambda it: it.close()])
def test_an_unfinished_answer_fails_after_its_held_text(to, text, end):
    writer = new_generator(to)
    output = b"".join([*map(writer.step, text.encode()), end(writer), writer.close()])
    check_events(to, output)
    with pytest.raises(CLIENT_ERRORS):
        sdk_body(to, output)
    with pytest.raises(tw.UpstreamError) as raised:
        tw.aggregate(output, api=to)
    assert "".join(it.message.content or "" for it in raised.value.partial.choices) == text


@block_targets
def test_several_choices_are_refused(to):
    with pytest.raises(ValueError, match="one choice"):
        new_generator(to, n=2)


@block_targets
def test_an_unstreamed_failure_sends_nothing_and_keeps_its_held_text(to):
    writer = new_generator(to, stream=False)
    assert writer.step(list(b"<think>Hm.</think>Us\nUs")) + writer.error("it broke") == b""
    with pytest.raises(tw.UpstreamError) as raised:
        writer.response()
    assert raised.value.partial.choices[0].message.content == "Us\nUs"
