import pytest

import tokenwire as tw
from support import chunks_of, generator
from tokenwire.protocol import BackendOutput


def usage(prompt, completion, total, reasoning=None):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    details = {"completion_tokens_details": {"reasoning_tokens": reasoning}}
    return counts if reasoning is None else counts | details


# xAI and Gemini count reasoning outside completion_tokens.
GIVEN = usage(291, 26, 513, 196)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("way", ["update first", "update last", "last step", "after the end"])
def test_given_usage_is_sent_as_given(stream, way):
    gen = generator("a", stream=stream, include_usage=True, prompt=[0])
    gen.update(usage=GIVEN if way == "update first" else None)
    last = BackendOutput([0], finish_reason="stop")
    last.completion_usage = GIVEN if way == "last step" else None
    frames = gen.reasoning("a long thought") + gen.push(last)
    gen.update(usage=GIVEN if way == "update last" else None)
    frames += gen.push(BackendOutput(completion_usage=GIVEN if way == "after the end" else None))
    frames += gen.close()
    assert (tw.aggregate(frames) if stream else gen.response()).usage.to_dict() == GIVEN


def test_a_given_total_goes_with_the_counts_beside_it():
    gen = generator("a")
    gen.update(usage=usage(1, 2, 9))
    gen.update(usage={"completion_tokens": 5})
    assert gen.usage.to_dict() == usage(1, 5, 6)


def test_continuous_usage_has_the_engines_counts_until_they_are_out_of_date():
    gen = generator("a", continuous_usage=True)
    frames = gen.push(BackendOutput([0], completion_usage=usage(3, 7, 11))) + gen.step(0)
    assert [chunk["usage"] for chunk in chunks_of(frames)] == [usage(3, 7, 11), usage(3, 2, 5)]


@pytest.mark.parametrize("stop", [{"max_tokens": 2}, {"stop": "b"}, {"stop_token_ids_hidden": [1]}])
@pytest.mark.parametrize("cut", range(4))
@pytest.mark.parametrize("text", [False, True])
def test_tokens_past_our_own_stop_are_not_billed(stop, cut, text):
    gen, ids = generator("abcd", stop=tw.StopConditions(**stop)), [0, 1, 2, 3]
    gen.step(ids[:cut])
    gen.push(
        BackendOutput(
            ids[cut:],
            text="abcd"[cut:] if text else None,
            finish_reason="length",
            completion_usage=usage(3, 4, 7),
        )
    )
    assert gen.usage.to_dict() == usage(3, 2, 5)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([usage(3, 5, 9, 1), usage(3, 7, 12, 2)], usage(3, 12, 18, 3)),
        ([usage(3, 1, 4), usage(3, 2, 5)], usage(3, 2, 5)),
    ],
    ids=["each choice's own", "the sum so far"],
)
def test_the_engines_counts_add_up_over_choices(counts, expected):
    gen = generator("a", n=2)
    for index, given in enumerate(counts):
        gen.push(BackendOutput([0], finish_reason="stop", index=index, completion_usage=given))
    assert gen.usage.to_dict() == expected


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("include_usage", [True, False])
def test_earlier_chunks_have_null_usage(api, include_usage):
    gen = generator('a"', api=api, n=2, include_usage=include_usage)
    frames = [gen.step(id, index=1) for id in (0, 0, 1)]
    if api == "chat":
        frames += [gen.reasoning("r"), gen.reasoning("s"), gen.tool_call("{"), gen.tool_call("}")]
    gen.step([], finish_reason="stop")
    gen.update(extra={"late": 1})
    *chunks, _ = chunks_of(b"".join(frames) + gen.error("boom"))
    assert {chunk.get("usage", "absent") for chunk in chunks} == {
        None if include_usage else "absent"
    }
