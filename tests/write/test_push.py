import math

import numpy as np
import pytest

import tokenwire as tw
from support import generator
from tokenwire import protocol as p


def pushed(gen, *outputs):
    return tw.aggregate([*map(gen.push, outputs), gen.close()])


def test_the_streaming_protocol_from_prologue_to_epilogue():
    gen = generator("ab", output=tw.OutputOptions(formatted_prompt=True), include_usage=True)
    step = p.StreamingCompletionResponse(p.Delta(True, token_ids=[0, 1]))
    items = [("Initialize", p.Prologue("Q:", [0, 0, 0])), ("Step", step), ("Finalize", None)]
    aggregator = tw.DeltaAggregator()
    aggregator.feed(b"".join(gen.push(p.StreamingResponse(*item)) for item in items) + gen.close())
    response = aggregator.finish()
    assert (response.choices[0].message.content, response.choices[0].finish_reason) == (
        "ab",
        "stop",
    )
    assert response.usage == tw.CompletionUsage(3, 2, 5)
    assert aggregator.events == [tw.SSEEvent("formatted_prompt", comments=['"Q:"'])]


def test_an_engines_text_and_spellings_need_no_vocabulary():
    options = {
        "stop": tw.StopConditions(stop=["!"]),
        "output": tw.OutputOptions(2),
        "include_usage": True,
    }
    row = [p.TopTokenLogprob(1, 7, "x", -1.0, [230]), p.TopTokenLogprob(2, 8, None, -2.0)]
    usage = {
        "prompt_tokens": 4,
        "completion_tokens": 99,
        "prompt_tokens_details": {"cached_tokens": 2},
    }
    output = p.BackendOutput(
        [5, 6], ["Hi", "!?"], "Hi!?", None, [-0.5, -1.5], [row, []], completion_usage=usage
    )
    response = pushed(tw.DeltaGenerator("m", api="completions", **options), output)
    [choice] = response.choices
    assert (choice.text, choice.stop_reason, choice.logprobs.text_offset) == ("Hi", "!", [0, 2])
    assert choice.logprobs.top_logprobs == [
        {"bytes:\\xe6": -1, "token_id:8": -2, "Hi": -0.5},
        {"!?": -1.5},
    ]
    assert response.usage == tw.CompletionUsage(4, 2, 6, tw.PromptTokensDetails(2))


def test_text_without_ids_counts_only_for_a_text_only_engine():
    for first, tokens in ((p.BackendOutput(text="a"), 2), (p.BackendOutput([0], text="a"), 1)):
        gen = tw.DeltaGenerator("m", include_usage=True)
        response = pushed(gen, first, p.BackendOutput(text="b"), p.BackendOutput.stop())
        assert (response.choices[0].message.content, response.usage.completion_tokens) == (
            "ab",
            tokens,
        )


def test_chat_logprobs_without_ids_keep_their_spelling():
    top = [p.TopLogprob("Hi", -0.5), p.TopLogprob("?", -2.0, [240, 159])]
    logprobs = p.ChatCompletionLogprobs([p.ChatCompletionTokenLogprob("Hi", -0.5, None, top)])
    gen = generator("ab", output=tw.OutputOptions(2, return_token_ids=True))
    [choice] = pushed(
        gen, p.StreamingCompletionResponse(p.Delta(True, text="Hi"), logprobs)
    ).choices
    assert (choice.logprobs.tokens, choice.token_ids) == (["Hi"], None)
    assert [each.bytes for each in choice.logprobs.content[0].top_logprobs] == [
        [72, 105],
        [240, 159],
    ]


@pytest.mark.parametrize(
    "logprobs",
    [
        p.LogProbs("raw", p.Logits("all", np.log([1, 5, 4]))),
        p.LogProbs("raw", p.Logits("sparse", [(2, math.log(4)), (0, 0.0), (1, math.log(5))])),
        p.LogProbs("normalized", p.Logits("all", np.log([0.1, 0.5, 0.4]).tolist())),
        p.LogProbs(
            "normalized",
            p.Logits("sparse", [(i, math.log(x)) for i, x in enumerate([0.1, 0.5, 0.4])]),
        ),
    ],
)
def test_dense_and_sparse_logits_become_entries(logprobs):
    gen = generator("abc", output=tw.OutputOptions(2))
    [choice] = pushed(gen, p.SequencePositionData(0, logprobs), p.BackendOutput.length()).choices
    assert (choice.logprobs.tokens, choice.logprobs.top_tokens) == (["a"], [["b", "c"]])
    assert np.exp([*choice.logprobs.values, *choice.logprobs.top_values[0]]) == pytest.approx(
        [0.1, 0.5, 0.4]
    )


@pytest.mark.parametrize(
    "failure",
    [p.Delta(err_msg="boom"), p.BackendOutput.error("boom"), tw.Annotated.from_error("boom")],
)
def test_errors_become_error_frames(failure):
    with pytest.raises(tw.UpstreamError, match=r"^boom$") as caught:
        pushed(generator("a"), tw.Annotated.from_data(p.BackendOutput([0])), failure)
    assert caught.value.partial.choices[0].message.content == "a"


WORDS = ["one", " two", b" \xe6\xb0", b"\xb4", " four", "<eos>"]


@pytest.mark.parametrize(
    "stop",
    [
        tw.StopConditions(),
        tw.StopConditions(max_tokens=2),
        tw.StopConditions(stop_token_ids_hidden=[1]),
        tw.StopConditions(stop_token_ids_visible=[1]),
        tw.StopConditions(stop=["tw"]),
        tw.StopConditions(stop=["水"]),
        tw.StopConditions(stop=["one"], min_tokens=3),
    ],
)
@pytest.mark.parametrize("text", ["one two 水 four<eos>", "one two 水 four"])
def test_an_engines_text_stops_where_its_ids_would(stop, text):
    def answer(text):
        gen = generator(WORDS, eos=5, stop=stop, output=tw.OutputOptions(0), include_usage=True)
        return pushed(gen, p.BackendOutput(list(range(6)), text=text, log_probs=[-1.0] * 6))

    assert answer(text) == answer(None)


def test_text_that_its_tokens_do_not_spell_is_kept_whole():
    steps = [p.BackendOutput([0], text=""), p.BackendOutput([1, 5], text="one two")]
    assert pushed(generator(WORDS, eos=5), *steps).choices[0].message.content == "one two"


@pytest.mark.parametrize("fields", [{"id": 7}, {"id": "a\nb"}, {"comment": [1]}])
def test_a_refused_annotated_changes_nothing(fields):
    gen = generator("a")
    with pytest.raises((TypeError, ValueError)):
        gen.push(tw.Annotated(p.BackendOutput([0]), event="note", **fields))
    assert gen.step(0) == generator("a").step(0)


@pytest.mark.parametrize("stream", [True, False])
def test_an_annotated_error_keeps_its_status_but_not_its_diagnostic(stream):
    error = {"error_type": "Unavailable", "class": "Unavailable", "reason": "backend.unavailable"}
    item = tw.Annotated(p.BackendOutput([0]), event="error", error=error | {"message": "secret"})
    gen = generator("a", stream=stream)
    frames = gen.push(item)
    with pytest.raises(tw.UpstreamError) as caught:
        tw.aggregate(frames) if stream else gen.response()
    assert (caught.value.code, caught.value.partial.choices[0].message.content) == (503, "a")
    assert "secret" not in f"{frames} {caught.value.message} {caught.value.body}"


def test_a_list_of_ids_may_be_the_stop_reason():
    writer = generator(["a"])
    frames = writer.push(p.BackendOutput([0], finish_reason="stop", stop_reason=[5, 6]))
    assert tw.aggregate(frames).choices[0].stop_reason == writer.status().stop_reason == [5, 6]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("engine_data", "code", "kind"),
    [
        ({"status_code": 400}, 400, "invalid_request_error"),
        ({"status_code": 503}, 503, "server_error"),
        ({"status_code": None}, None, "server_error"),
        ({}, None, "server_error"),
        (None, None, "server_error"),
    ],
)
def test_a_failed_steps_status_is_the_errors_code(stream, engine_data, code, kind):
    gen = generator("ab", stream=stream)
    frames = gen.push(p.BackendOutput([0], finish_reason="error: no", engine_data=engine_data))
    with pytest.raises(tw.UpstreamError) as raised:
        tw.aggregate(frames) if stream else gen.response()
    error = raised.value
    assert (error.message, error.code, error.type) == ("no", code, kind)
    assert error.partial.choices[0].message.content == "a"
