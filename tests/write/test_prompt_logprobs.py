import math

import pytest

import tokenwire as tw
from support import chunks_of, generator

ONE = tw.OutputOptions(prompt_logprobs=1)


def entry(logprob, rank, token):
    return {"logprob": logprob, "rank": rank, "decoded_token": token}


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("first", [0, 1], ids=["with the first row", "without it"])
@pytest.mark.parametrize("moment", range(4))
def test_the_field_stands_where_vllm_puts_it(api, stream, first, moment):
    gen = generator("abc", api=api, stream=stream, prompt=[0, 1, 2, 0], output=ONE)
    frames = b""
    for turn in range(4):
        if turn == moment:
            gen.prompt_logprobs(
                [None, -1, -2, -math.inf][first:],
                top_ids=[None, [1, 0], [0, 2], [2]][first:],
                top_logprobs=[None, [-1, -3], [-0.5, -2], [0]][first:],
            )
        frames += gen.step(0, finish_reason="stop" if turn == 2 else None)
    frames += gen.close()
    body = (tw.aggregate(frames) if stream else gen.response()).to_dict()
    holder, other = (body, body["choices"][0])[:: 1 if api == "chat" else -1]
    assert other.get("prompt_logprobs") is None
    assert holder["prompt_logprobs"] == [
        None,
        {"1": entry(-1, 1, "b")},
        {"2": entry(-2, 2, "c"), "0": entry(-0.5, 1, "a")},
        {"0": entry(-9999, None, "a"), "2": entry(0, 1, "c")},
    ]
    assert frames.count(b"prompt_logprobs") == stream


def test_each_prompt_has_its_own_and_needs_no_vocabulary():
    gen = tw.DeltaGenerator("m", api="completions", prompt=[[5], [6, 7]], output=ONE)
    gen.prompt_logprobs([])
    gen.prompt_logprobs([-4], ranks=[70], index=1)
    chunks = chunks_of(gen.text("a") + gen.text("b", index=1))
    assert [chunk["choices"][0]["prompt_logprobs"] for chunk in chunks] == [
        [None],
        [None, {"7": entry(-4, 70, None)}],
    ]


def test_nothing_is_written_unless_it_was_asked_for():
    gen = generator("a", prompt=[0, 0])
    gen.prompt_logprobs([-1])
    assert b"prompt_logprobs" not in gen.step(0)


@pytest.mark.parametrize(
    ("prompt", "arguments", "message"),
    [
        ([], {}, "with a prompt"),
        ([0, 0, 0], {}, "each of 3 ids"),
        ([0, 0], {"ranks": [1, 2]}, "ranks"),
        ([0, 0], {"index": 1}, "index"),
    ],
)
def test_a_mistake_is_named(prompt, arguments, message):
    with pytest.raises(ValueError, match=message):
        generator("a", prompt=prompt, output=ONE).prompt_logprobs([-1], **arguments)
