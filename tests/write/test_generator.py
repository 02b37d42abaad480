import itertools
import math
import os
import re

import numpy as np
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import tokenwire as tw
from support import DONE, chunks_of, generator

COUNTING = ["one", " two", " three", " four"]


def run(tokens, *steps, finish="length", **options):
    """Steps through `tokens`, or through `steps` of (ids, arguments), and aggregates the stream."""
    gen = generator(tokens, include_usage=True, **options)
    frames = [
        gen.step(ids, **more) for ids, more in steps or [(id, {}) for id in range(len(tokens))]
    ]
    frames += [gen.step([], finish_reason=finish), gen.close()]
    chunks_of(b"".join(frames))
    return tw.aggregate(frames)


def outcome(response):
    [choice] = response.choices
    return (
        choice.message.content,
        choice.finish_reason,
        choice.stop_reason,
        response.usage.completion_tokens,
    )


def test_the_frames_of_a_plain_stream():
    gen = generator(["Hi", "!"], prompt=[1], include_usage=True)
    head = b'data: {"id":"x","object":"chat.completion.chunk","created":1,"model":"m","choices":['
    choice = head + b'{"index":0,"delta":{%s},"logprobs":null,"finish_reason":%s}]'
    choice += b',"usage":null}\n\n'
    assert gen.step(0) == choice % (b'"role":"assistant","content":"Hi"', b"null")
    assert gen.step(1) == choice % (b'"content":"!"', b"null")
    assert not gen.finished
    assert gen.step([], finish_reason="stop") == choice % (b"", b'"stop"')
    assert gen.finished
    assert gen.step(0) == b""
    usage = b'],"usage":{"prompt_tokens":1,"completion_tokens":2,"total_tokens":3}}\n\n'
    assert (gen.close(), gen.close()) == (head + usage + DONE, b"")


@pytest.mark.parametrize(
    ("stop", "texts"),
    [
        ({"stop": ["o th"]}, ["one", " tw", None]),
        ({"stop": ["o th"], "include_stop_str_in_output": True}, ["one", " two", " th"]),
        ({"stop": ["two x"]}, ["one", " ", "two three", " four"]),
        ({"stop": ["two three"], "min_tokens": 2}, ["one", " ", None]),
        ({"stop": [" two"], "min_tokens": 2}, COUNTING),
    ],
)
def test_only_a_possible_stop_is_held(stop, texts):
    gen = generator(COUNTING, stop=tw.StopConditions(**stop))
    chunks = chunks_of(b"".join(map(gen.step, range(4))))
    assert [chunk["choices"][0]["delta"].get("content") for chunk in chunks] == texts


@pytest.mark.parametrize(
    ("stop", "eos", "expected", "cause"),
    [
        ({"max_tokens": 2}, (), ("one two", "length", None, 2), "length"),
        ({"max_tokens": 0}, (), (None, "length", None, 0), "length"),
        ({"max_tokens": 2, "stop": "tw"}, (), ("one ", "stop", "tw", 2), "stop"),
        ({"max_tokens": 2}, 1, ("one", "stop", None, 2), "eos"),
        ({"stop": "ne t"}, [1], ("one", "stop", None, 2), "eos"),
        ({"stop_token_ids_hidden": [1]}, (), ("one", "stop", 1, 2), "stop"),
        ({"stop_token_ids_visible": [1]}, (), ("one two", "stop", 1, 2), "stop"),
        (
            {"ignore_eos": True, "stop_token_ids_hidden": [2]},
            [1],
            ("one two", "stop", 2, 3),
            "stop",
        ),
        ({"ignore_eos": True, "stop": "four"}, [1], ("one two three ", "stop", "four", 4), "stop"),
        ({"min_tokens": 2}, [1, 2], ("one two", "stop", None, 3), "eos"),
    ],
)
def test_stop_conditions(stop, eos, expected, cause):
    options = {"stop": tw.StopConditions(**stop), "eos": eos}
    assert outcome(run(COUNTING, **options)) == expected
    gen = generator(COUNTING, **options)
    gen.step(range(4))
    assert gen.status(0) == tw.ChoiceStatus(cause, *expected[2:])


def test_the_engines_stop_beats_max_tokens_on_the_same_token():
    step = [0, 1], {"finish_reason": "stop", "stop_reason": 7}
    assert outcome(run(COUNTING, step, stop=tw.StopConditions(2))) == ("one two", "stop", 7, 2)
    assert outcome(run(COUNTING, step, stop=tw.StopConditions(1))) == ("one", "length", None, 1)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("cause", ["abort", "cancelled", "repetition", "eos"])
def test_an_abort_can_be_told_from_a_stop(api, stream, cause):
    gen = generator("a", api=api, stream=stream)
    frames = gen.step(0) + gen.step(0, finish_reason=cause) + gen.close()
    [choice] = (tw.aggregate(frames) if stream else gen.response()).choices
    assert (choice.finish_reason, choice.extra) == ("stop" if cause == "eos" else cause, {})
    assert gen.status(0).finish_reason == cause


def test_stop_before_min_tokens_is_plain_text():
    response = run(
        ["A", ".", " B", " C", ".", " D"], stop=tw.StopConditions(min_tokens=3, stop=["."])
    )
    assert outcome(response) == ("A. B C", "stop", ".", 5)


def test_unfinished_character_is_flushed_at_the_end():
    assert outcome(run([b"go", b"!\xf0\x9f"])) == ("go!\ufffd", "length", None, 2)


def test_a_stop_drops_the_unfinished_character_after_it():
    assert outcome(run([b"go!\xf0"], stop=tw.StopConditions(stop=["!"]))) == ("go", "stop", "!", 1)


def test_special_tokens():
    assert outcome(run(["a", "<s>"], special=[1]))[0] == "a"
    assert (
        outcome(run(["a", "<s>"], special=[1], output=tw.OutputOptions(skip_special_tokens=False)))[
            0
        ]
        == "a<s>"
    )


def test_each_choice_gets_its_role_once():
    gen = generator("a", n=2)
    chunks = chunks_of(b"".join(gen.text("a", index=index) for index in (1, 0, 0, 1)))
    roles = [(c["index"], c["delta"].get("role")) for chunk in chunks for c in chunk["choices"]]
    assert roles == [(0, "assistant"), (1, "assistant"), (0, None), (0, None), (1, None)]


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_the_openai_helper_reads_choices_that_start_in_any_order(order):
    gen, state = generator("abc", n=3, prompt=[0]), ChatCompletionStreamState()
    frames = [gen.echo(index=index) + gen.step(index, index=index) for index in order]
    for chunk in chunks_of(b"".join(frames)):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    choices = state.current_completion_snapshot.choices
    assert [choice.message.content for choice in choices] == ["aa", "ab", "ac"]


def test_several_prompts_number_their_choices_and_count_once():
    output = tw.OutputOptions(return_token_ids=True)
    gen = generator(
        "abc", api="completions", prompt=[[0], [1, 1]], n=2, output=output, stream=False
    )
    for index in range(4):
        gen.echo(index=index)
        gen.step(2, index=index, finish_reason="stop")
    response = gen.response()
    assert [(c.text, c.prompt_token_ids, c.token_ids) for c in response.choices] == [
        *[("ac", [0], [2])] * 2,
        *[("bbc", [1, 1], [2])] * 2,
    ]
    assert response.usage == gen.usage == tw.CompletionUsage(3, 4, 7)


def test_stream_interval_sends_the_first_token_at_once():
    gen = generator("a", stream_interval=3, continuous_usage=True)
    chunks = chunks_of(b"".join(gen.step(0) for _ in range(8)) + gen.step(0, finish_reason="stop"))
    assert [
        (c["choices"][0]["delta"]["content"], c["usage"]["completion_tokens"]) for c in chunks
    ] == [
        ("a", 1),
        ("aaa", 4),
        ("aaa", 7),
        ("aa", 9),
    ]


def test_engines_that_detokenize_and_parse():
    stop = tw.StopConditions(stop=["END"])
    gen = tw.DeltaGenerator(
        "m", prompt_tokens=5, stop=stop, reasoning_field="reasoning", include_usage=True
    )
    frames = [
        gen.reasoning("hm", tokens=2),
        gen.tool_call("{", name="f"),
        gen.tool_call("[]", call=1, id="b", name="g"),
        gen.tool_call("}", name="f"),
        gen.text("ok E"),
        gen.text("ND more", tokens=3),
        gen.close(),
    ]
    response = tw.aggregate(frames)
    message = response.choices[0].message
    assert outcome(response) == ("ok ", "tool_calls", "END", 9)
    assert message.to_dict()["reasoning"] == "hm"
    assert [(c.id[:5], c.function.name, c.function.arguments) for c in message.tool_calls] == [
        ("call_", "f", "{}"),
        ("b", "g", "[]"),
    ]
    assert response.usage.completion_tokens_details.reasoning_tokens == 2
    assert b"".join(frames).count(b'"name":"f"') == 1


def test_updates_merge_by_key_and_are_sent_once():
    gen = generator("a", include_usage=True)
    frames = [gen.step(0), gen.step(0)]
    gen.update(
        usage={"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}},
        extra={"v": {"a": 1}},
    )
    gen.update(usage={"prompt_tokens_details": {"audio_tokens": 1}}, extra={"v": {"b": 2}})
    gen.update(index=0, extra={"score": 0.5})
    frames += [gen.step(0), gen.step(0), gen.step(0, finish_reason="stop")]
    gen.update(index=0, extra={"late": True})
    frames.append(gen.close())
    chunks, response = chunks_of(b"".join(frames)), tw.aggregate(frames)
    assert [chunk.get("v") for chunk in chunks] == [None, None, {"a": 1, "b": 2}, *[None] * 4]
    assert response.choices[0].extra == {"score": 0.5, "late": True}
    assert response.usage == tw.CompletionUsage(9, 5, 14, tw.PromptTokensDetails(4, 1))


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda gen: gen.error("boom"), "boom"),
        (lambda gen: gen.step([], finish_reason=tw.FinishReason.error("boom")), "boom"),
        (lambda gen: gen.close(), "before choice 0 had finished"),
    ],
)
def test_a_failure_sends_held_text_then_the_error(end, message):
    gen = generator(["ab"], stop=tw.StopConditions(stop=["bc"]), include_usage=True)
    frames = gen.step(0) + end(gen)
    assert frames.endswith(DONE)
    assert (gen.finished, gen.step(0), gen.close(), gen.error("again")) == (True, b"", b"", b"")
    with pytest.raises(tw.UpstreamError, match=message) as caught:
        tw.aggregate(frames)
    assert outcome(caught.value.partial) == ("ab", None, None, 1)


def test_a_response_that_is_not_whole_raises_with_what_came():
    gen = generator("a", stream=False)
    gen.step([0, 0])
    with pytest.raises(tw.TruncatedStreamError) as caught:
        gen.response()
    assert caught.value.partial.choices[0].message.content == "aa"
    assert gen.error("boom", type="t", code=503) == b""
    with pytest.raises(tw.UpstreamError) as caught:
        gen.response()
    assert (caught.value.message, caught.value.type, caught.value.code) == ("boom", "t", 503)


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize(
    "text",
    [
        "one EN水 two",
        '<think>a</think><tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call> <tool',
    ],
)
def test_a_partial_response_has_the_held_text_and_the_engine_may_go_on(api, text):
    def fed(ids):
        gen = generator(
            [bytes([byte]) for byte in range(256)],
            api=api,
            n=2,
            stream=False,
            prompt=[65],
            stop=tw.StopConditions(stop=["END"]),
            output=tw.OutputOptions(0, return_token_ids=True),
            parsing=tw.ParsingOptions("think", "hermes"),
        )
        gen.step(ids, logprobs=[-1] * len(ids), index=1)
        return gen

    def partial(gen):
        with pytest.raises(tw.StreamError) as caught:
            gen.response()
        return re.sub(r"call_\w+", "", repr(caught.value.partial.to_dict()))

    ids = list(text.encode())
    for cut in range(len(ids) + 1):
        going, closed, whole = fed(ids[:cut]), fed(ids[:cut]), fed(ids)
        closed.close()
        assert partial(going) == partial(closed)
        going.step(ids[cut:], logprobs=[-1] * len(ids[cut:]), index=1)
        assert partial(going) == partial(whole)


def test_no_text_breaks_out_of_its_string_or_frame():
    text = '"}]}\n\ndata: [DONE]\r\n\r\n\\\0\x1f\u2028'
    gen = tw.DeltaGenerator(
        text, vocabulary=tw.Vocabulary.from_bytes([text.encode()]), id=text, system_fingerprint=text
    )
    gen.update(extra={text: text})
    frames = gen.step(0) + gen.step(0) + gen.tool_call(text, id=text, name=text)
    *_, failure = chunks_of(frames := frames + gen.error(text, type=text, code=text, param=text))
    assert set(failure["error"].values()) == {text}
    with pytest.raises(tw.UpstreamError) as caught:
        tw.aggregate(frames)
    partial = caught.value.partial
    assert (partial.model, partial.id, partial.choices[0].message.content) == (text, text, text * 2)


@pytest.mark.parametrize(
    ("kind", "name", "mistake"),
    [
        (ValueError, "ids", lambda g: g.step([0, -1], logprobs=[0, 0])),
        (ValueError, "ids", lambda g: g.step(2**70, logprobs=0)),
        (ValueError, "ids", lambda g: g.step([[0]], logprobs=0)),
        (TypeError, "ids", lambda g: g.step(0.5, logprobs=0)),
        (TypeError, "ids", lambda g: g.step(True, logprobs=0)),
        (TypeError, "ids", lambda g: g.step("a", logprobs=0)),
        (TypeError, "ids", lambda g: g.step(np.zeros(1), logprobs=0)),
        (ValueError, "index", lambda g: g.step(0, logprobs=0, index=1)),
        (ValueError, "index", lambda g: g.step(0, logprobs=0, index=-1)),
        (ValueError, "logprobs", lambda g: g.step(0)),
        (ValueError, "logprobs", lambda g: g.step([0, 0], logprobs=[0])),
        (TypeError, "logprobs", lambda g: g.step(0, logprobs=np.zeros(1, "f2"))),
        (ValueError, "top_logprobs", lambda g: g.step(0, logprobs=0, top_ids=[0])),
        (ValueError, "top_ids", lambda g: g.step(0, logprobs=0, top_ids=[0], top_logprobs=[0, 0])),
        (ValueError, "top_ids", lambda g: g.step(0, logprobs=0, top_ids=[-2], top_logprobs=[0])),
        (ValueError, "finish_reason", lambda g: g.step(0, logprobs=0, finish_reason="done")),
        (TypeError, "stop_reason", lambda g: g.step(0, logprobs=0, stop_reason=1.5)),
        (TypeError, "piece", lambda g: g.text(b"a")),
        (ValueError, "echo", lambda g: g.echo()),
        (ValueError, "extra", lambda g: g.update(usage={"prompt_tokens": 5}, extra={"id": "y"})),
        (ValueError, "usage", lambda g: g.update(usage={"prompt_tokens": -1}, extra={"a": 1})),
        (TypeError, "usage", lambda g: g.update(usage=[1])),
        (TypeError, "output", lambda g: g.push({})),
        (TypeError, "code", lambda g: g.error("x", code=[])),
        (ValueError, "stream=False", lambda g: g.response()),
    ],
)
def test_a_mistake_names_its_argument_and_changes_nothing(kind, name, mistake):
    wronged, untouched = (
        generator("a", output=tw.OutputOptions(1), include_usage=True) for _ in range(2)
    )
    with pytest.raises(kind, match=name):
        mistake(wronged)
    first, second = (
        g.step(0, logprobs=-math.pi, finish_reason="stop") + g.close() for g in (wronged, untouched)
    )
    assert first == second


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ValueError, {"api": "gemini"}),
        (ValueError, {"n": 0}),
        (ValueError, {"stream_interval": 0}),
        (ValueError, {"prompt": [-1]}),
        (ValueError, {"reasoning_field": "content"}),
        (ValueError, {"stop": tw.StopConditions(stop=[""])}),
        (TypeError, {"prompt": "text"}),
        (TypeError, {"stop": ["x"]}),
        (TypeError, {"vocabulary": "gpt2"}),
    ],
)
def test_a_wrong_option_is_named(kind, options):
    with pytest.raises(kind, match=next(iter(options))):
        tw.DeltaGenerator("m", **options)


def test_ids_need_a_vocabulary():
    with pytest.raises(ValueError, match="vocabulary"):
        tw.DeltaGenerator("m").step(0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_ids_stay_unique_after_a_fork():
    before, (reader, writer) = tw.DeltaGenerator("m").id, os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, tw.DeltaGenerator("m").id.encode())
        os._exit(0)
    assert len({before, tw.DeltaGenerator("m").id, os.read(reader, 100).decode()}) == 3
    os.waitpid(child, 0)
    os.close(reader)
    os.close(writer)


def test_ragged_prompts_are_not_padded():
    assert generator("a", prompt=[[0] * 100_000] + [[0]] * 3000).usage.prompt_tokens == 103_000


@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses"])
@pytest.mark.parametrize("with_ids", [False, True])
def test_a_long_response_of_single_steps_equals_its_stream(api, with_ids):
    tokens, output = (
        ["<think>", "</think>", "a", 'é"\n'],
        tw.OutputOptions(return_token_ids=with_ids),
    )
    ids = [0, *[2, 3] * 300, 1, *[3, 2, 2] * 300]
    options = {"api": api, "output": output, "parsing": tw.ParsingOptions("think")}
    streaming = generator(tokens, include_usage=True, **options)
    collecting = generator(tokens, stream=False, **options)
    frames = [streaming.step(id) for id in ids]
    frames += [streaming.step([], finish_reason="stop"), streaming.close()]
    assert not any(collecting.step(id) for id in ids)
    collecting.step([], finish_reason="stop")
    assert collecting.response() == tw.aggregate(frames)


@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses"])
def test_single_steps_past_the_limit_let_the_engine_stop(api):
    gen = generator(["a" * 100], api=api, stream=False, limits=tw.Limits(response_bytes=5000))
    for _ in range(300):
        gen.step(0)
    assert gen.finished
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        gen.response()


def test_a_response_past_its_limit_lets_the_engine_stop():
    gen = generator(["a" * 100], stream=False, limits=tw.Limits(response_bytes=5000))
    gen.step([0] * 300)
    assert gen.finished
    gen.step(0, finish_reason="stop")
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        gen.response()


def test_the_engines_reasoning_count_stands_if_the_parser_saw_none():
    gen = generator(["<think>", "a"], parsing=tw.ParsingOptions("think"))
    gen.update(usage={"completion_tokens_details": {"reasoning_tokens": 9}})
    assert gen.usage.completion_tokens_details.reasoning_tokens == 9
    gen.step([0, 1])
    assert gen.usage.completion_tokens_details.reasoning_tokens == 2


def test_echo_is_ignored_once_the_choice_has_ended():
    gen = generator("a", prompt=[0])
    gen.step([], finish_reason="abort")
    assert gen.echo() == b""
