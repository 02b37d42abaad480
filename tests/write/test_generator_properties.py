import codecs
import random

import numpy as np
import pytest
from openai import types
from openai.types.chat import ChatCompletionChunk

import tokenwire as tw
from support import chunks_of, generator, random_cut

TOKENS = [
    b"a",
    b"b",
    b"ab",
    b" ",
    b"\n",
    b'"',
    b"\xc3",
    b"\xa9",
    b"\xa9a\xc3",
    b"",
    b"<s>",
    b"</s>",
]
SPECIAL, EOS, WIDTH = [10, 11], 11, 4


class Request:
    def __init__(self, rng):
        stops = [
            "".join(rng.choices("ab é", k=rng.randint(2, 4))) for _ in range(rng.randint(0, 3))
        ]
        self.stop = tw.StopConditions(
            rng.choice([None, rng.randint(1, 20)]),
            rng.choice([0, rng.randint(0, 6)]),
            stops,
            rng.choice([[], [], [4]]),
            rng.random() < 0.5,
            rng.random() < 0.3,
        )
        self.output = tw.OutputOptions(
            rng.choice([None, None, 0, 2, 9]), return_token_ids=rng.random() < 0.2
        )
        self.api, self.interval = rng.choice(["chat", "completions"]), rng.choice([1, 1, 3])
        self.ids = np.array(rng.choices(range(13), [4, 4, 4, 3, *[1] * 7, 0.3, 0.3], k=24))
        numbers = np.random.default_rng(rng.getrandbits(32))
        self.scores = {
            "logprobs": -numbers.random(24, np.float32),
            "top_ids": numbers.integers(-1, 13, (24, WIDTH)),
            "top_logprobs": -numbers.random((24, WIDTH)),
        }

    def generator(self, **options):
        options |= {
            "api": self.api,
            "stop": self.stop,
            "output": self.output,
            "stream_interval": self.interval,
        }
        return generator(
            TOKENS, special=SPECIAL, eos=EOS, prompt=[0], include_usage=True, **options
        )

    def rows(self, positions):
        positions = list(positions)
        return self.ids[positions], {name: array[positions] for name, array in self.scores.items()}

    def frames(self, gen, groups):
        frames = []
        for ids, scores in map(self.rows, groups):
            plain = self.output.logprobs is None and len(ids) == 1
            frames.append(gen.step(int(ids[0])) if plain else gen.step(ids, **scores))
        return [*frames, gen.step([], finish_reason="length"), gen.close()]

    def naive(self):
        """The text, finish reason and token count, searching all the text after each token."""
        stop, decoder, text = self.stop, codecs.getincrementaldecoder("utf-8")("replace"), ""
        for count, id in enumerate(self.ids, 1):
            armed, start = count > stop.min_tokens, len(text)
            if armed and (id in stop.stop_token_ids_hidden or (id == EOS and not stop.ignore_eos)):
                is_kept = stop.include_stop_str_in_output and id < SPECIAL[0]
                return text + decoder.decode(TOKENS[id] if is_kept else b"", True), "stop", count
            text += decoder.decode(TOKENS[id] if id < SPECIAL[0] else b"")
            for end in range(start + 1, len(text) + 1) if armed else ():
                if lengths := [len(each) for each in stop.stop if text[:end].endswith(each)]:
                    return (
                        text[: end if stop.include_stop_str_in_output else end - max(lengths)],
                        "stop",
                        count,
                    )
            if count == stop.max_tokens:
                break
        return text + decoder.decode(b"", True), "length", count


@pytest.mark.parametrize("seed", range(300))
def test_grouping_and_streaming_never_change_the_result(seed):
    rng = random.Random(seed)
    request = Request(rng)
    singly = [[position] for position in range(24)]
    expected = tw.aggregate(request.frames(request.generator(), singly))
    [choice] = expected.choices
    text = choice.text if request.api == "completions" else choice.message.content or ""
    assert (text, choice.finish_reason, expected.usage.completion_tokens) == request.naive()
    if request.output.logprobs is not None:
        count = expected.usage.completion_tokens
        assert choice.logprobs.values.tolist() == request.scores["logprobs"][:count].tolist()

    for groups in (singly, [range(24)], random_cut(range(24), rng)):
        frames = request.frames(request.generator(), groups)
        assert tw.aggregate(frames) == expected
        collecting = request.generator(stream=False)
        assert not any(request.frames(collecting, groups))
        assert collecting.response() == expected
        for chunk in (chunk for each in frames for chunk in chunks_of(each)):
            if request.api == "chat":
                ChatCompletionChunk.model_validate(chunk)
                continue
            # The SDK's type has no place for the null that OpenAI itself streams here.
            for each in chunk["choices"]:
                each["finish_reason"] = each["finish_reason"] or "stop"
            types.Completion.model_validate(chunk)


@pytest.mark.parametrize("layout", ["flat", "flat lists", "per row", "padded ids"])
@pytest.mark.parametrize("seed", range(40))
def test_a_batch_equals_single_steps(seed, layout):
    rng = random.Random(seed)
    requests = [Request(rng) for _ in range(4)]
    batched, single = ([request.generator(n=2) for request in requests] for _ in range(2))
    for _ in range(10):
        owners = rng.choices(range(4), k=rng.randint(1, 6))
        counts = [rng.choice([1, 1, 0, 3]) if seed % 2 else 1 for _ in owners]
        indexes = rng.choices([0, 1], k=len(owners))
        reasons = rng.choices([None, "stop"], [20, 1], k=len(owners))
        rows = [
            requests[o].rows(rng.choices(range(24), k=count))
            for o, count in zip(owners, counts, strict=True)
        ]

        expected, ended = [], []
        for row, (owner, index, (ids, scores)) in enumerate(
            zip(owners, indexes, rows, strict=True)
        ):
            before = single[owner].status(index).finish_reason
            expected.append(
                single[owner].step(ids, index=index, finish_reason=reasons[row], **scores)
            )
            ended += [row] * (before != single[owner].status(index).finish_reason)

        ids = np.concatenate([ids for ids, _ in rows])
        scores = {name: np.concatenate([each[name] for _, each in rows]) for name in rows[0][1]}
        if layout == "flat lists":
            ids, scores = ids.tolist(), {name: array.tolist() for name, array in scores.items()}
        elif layout == "per row":
            wanted = [requests[owner].output.logprobs is not None for owner in owners]
            scores = {
                name: [
                    each[name] if wants else None
                    for wants, (_, each) in zip(wanted, rows, strict=True)
                ]
                for name in scores
            }
        elif layout == "padded ids":
            ids = np.array([[*each, -1, -1, -1][:3] for each, _ in rows])
        arguments = {"counts": counts} if seed % 2 or layout == "padded ids" else {}
        generators = [batched[owner] for owner in owners]
        assert tw.step_batch(
            generators, ids, indexes=indexes, finish_reasons=reasons, **arguments, **scores
        ) == (
            expected,
            ended,
        )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ids", {"ids": [0]}),
        ("row 1: ids", {"ids": [0, -1]}),
        ("ids", {"counts": [1, 2**62]}),
        ("counts", {"counts": [3, -1]}),
        ("row 1: index", {"indexes": [0, 1]}),
        ("logprobs", {"logprobs": np.zeros(3)}),
        ("finish_reason", {"finish_reasons": [None, "done"]}),
        ("stop_reasons", {"stop_reasons": [None]}),
        ("generators", {"generators": [None, None]}),
    ],
)
def test_a_batch_checks_everything_first(name, arguments):
    generators = [generator("a"), generator("a")]
    with pytest.raises((TypeError, ValueError), match=name):
        tw.step_batch(**{"generators": generators, "ids": [0, 0], **arguments})
    assert [gen.status(0).tokens for gen in generators] == [0, 0]


def test_an_empty_batch():
    assert tw.step_batch([], []) == ([], [])


@pytest.mark.parametrize("counts", [[2, 0], [2, 1], [0, 1], [1, 1], [2, 0, 1]])
@pytest.mark.parametrize("own", ["array", "scalars", "floats", "rows"])
@pytest.mark.parametrize("top", ["array", "lists", "rows", "rows or None"])
def test_logprob_layouts_are_told_apart_whatever_the_counts(counts, own, top):
    total, ends = sum(counts), np.cumsum(counts)[:-1]
    values, top_ids = -np.arange(total, dtype=np.float32), np.arange(total * 2).reshape(-1, 2)
    layouts = {
        "array": lambda array: array,
        "scalars": list,
        "floats": np.ndarray.tolist,
        "lists": np.ndarray.tolist,
        "rows": lambda array: np.split(array, ends),
        "rows or None": lambda array: [r if len(r) else None for r in np.split(array, ends)],
    }

    def frames(own, top):
        generators = [generator(TOKENS, output=tw.OutputOptions(2)) for _ in counts]
        scores = {"top_ids": top(top_ids), "top_logprobs": top(-top_ids / 2)}
        return tw.step_batch(generators, [0] * total, counts=counts, logprobs=own(values), **scores)

    assert frames(layouts[own], layouts[top]) == frames(layouts["array"], layouts["array"])
