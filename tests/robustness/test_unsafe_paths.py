"""Seeded property tests that reach each `unsafe` block of the bindings, which no fuzzer does.

Each compares with a result that was made without that block. `make valgrind` runs them under
memcheck, so they are small, and they use exact allocations, past whose ends a read is seen.
"""

import copy
import dataclasses
import gc
import random
import sys

import numpy as np
import pytest

import tokenwire as tw
from support import chunk, chunks_of, frame, generator, random_cut, stream
from tokenwire.sglang import StreamReader

PIECES = ["a", " tea", "é", "🍵", '"', "\\", "\n", "\u2028", "x" * 31, "y" * 700]
INTEGERS = [order + kind + size for order in "<>" for kind in "iu" for size in "1248"]
FLOATS = ["<f4", ">f4", "<f8", ">f8"]


@pytest.fixture(params=range(4))
def rng(request):
    return random.Random(request.param)


def outcome(method, *arguments, **keywords):
    try:
        return method(*arguments, **keywords)
    except (tw.TokenwireError, TypeError, ValueError) as error:
        return type(error), str(error)


def random_delta(rng):
    """Returns a frame, and the delta that it holds as the class's own constructor makes it."""
    text, index = rng.choice(PIECES), rng.randrange(2)
    if rng.random() < 0.8:
        added = {rng.choice(["content", "reasoning_content", "refusal"]): text}
        return frame(chunk(added, index=index)), tw.ChoiceDelta(index, **added)
    wire = {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}
    call = tw.ToolCallDelta(0, function=tw.FunctionDelta(arguments=text))
    return frame(chunk(wire, index=index)), tw.ChoiceDelta(index, tool_calls=[call])


def random_reads(rng):
    events = [random_delta(rng)[0] for _ in range(20)]
    events.insert(rng.randrange(10, 20), b"data: {broken\n\n")
    return random_cut(b"".join(events), rng, 30)


def random_ids(rng):
    ids = [rng.randrange(len(PIECES) + 2) for _ in range(40)]
    return [rng.choice([id, id, [id], [id, id], []]) for id in [*ids, -1, 2**40, 2**63]]


@pytest.mark.parametrize(
    ("make", "method", "keyword", "inputs"),
    [
        (tw.DeltaAggregator, "feed", "data", random_reads),
        (tw.DeltaAggregator, "deltas", "data", random_reads),
        (tw.Relay, "feed", "data", random_reads),
        (lambda: generator(PIECES), "step", "ids", random_ids),
        (lambda: tw.StopMatcher("aé"), "push", "text", lambda rng: rng.choices(PIECES, k=40)),
    ],
)
def test_a_fast_path_does_what_the_call_by_keyword_does(make, method, keyword, inputs, rng):
    short, long = make(), make()
    given = inputs(rng)
    for odd in (None, 1.5, True, object(), "\ud83c", bytearray(b": hi\n")):
        given.insert(rng.randrange(len(given)), odd)
    for item in given:
        expected = outcome(getattr(long, method), **{keyword: item})
        assert outcome(getattr(short, method), item) == expected
    unbound = getattr(type(short), method)
    for arguments in ([short], [short, given[0], given[0]], [object(), given[0]], []):
        with pytest.raises(TypeError):
            unbound(*arguments)


def test_a_fast_path_that_returns_its_argument_keeps_the_count_of_references(rng):
    matcher, text = tw.StopMatcher("never"), f"piece {rng.random()}"
    before = sys.getrefcount(text)
    results = [matcher.push(text) for _ in range(20)]
    assert results == [text] * 20
    del results
    assert sys.getrefcount(text) == before


class LookAlike(tw.ChoiceDelta):
    __slots__ = ()


MISUSES = [
    lambda deltas: None,
    lambda deltas: deltas.clear(),
    lambda deltas: deltas.append(deltas),
    lambda deltas: deltas.__setitem__(0, object()),
    lambda deltas: deltas.__setitem__(0, LookAlike(9)),
    lambda deltas: deltas.__setitem__(0, tw.FunctionDelta()),
    lambda deltas: deltas.__setitem__(0, tw.ChoiceDelta.__new__(tw.ChoiceDelta)),
    lambda deltas: delattr(deltas[0], "content"),
    lambda deltas: setattr(deltas[0], "refusal", deltas),
    lambda deltas: setattr(deltas[0], "tool_calls", deltas[0]),
    lambda deltas: setattr(deltas[0], "__class__", LookAlike),
]


def test_a_delta_is_reused_only_when_nobody_can_tell(rng):
    aggregator, held = tw.DeltaAggregator(), []
    call = {"index": 0, "id": "c", "function": {"name": "f"}}
    for index in range(2):
        aggregator.feed(frame(chunk({"tool_calls": [call]}, index=index)))
    for _ in range(150):
        data, expected = random_delta(rng)
        deltas = aggregator.deltas(data)
        assert deltas == [expected]
        match rng.randrange(6):
            case 0:
                held.append((deltas, [expected]))
            case 1:
                held.append((deltas[0], expected))
            case 2:
                held.append((deltas[0].content, expected.content))
            case _:
                rng.choice(MISUSES)(deltas)
        gc.collect(0)
    del aggregator
    assert [kept for kept, _ in held] == [expected for _, expected in held]


def test_a_finalizer_may_call_the_aggregator_while_its_delta_is_refilled():
    aggregator, data, calls = tw.DeltaAggregator(), frame(chunk({"content": "tea"})), []

    class Meddler:
        def __del__(self):
            gc.collect(0)
            try:
                calls.append(aggregator.deltas(data))
            except RuntimeError:
                calls.append("refused")

    for _ in range(10):
        aggregator.deltas(data)[0].content = Meddler()
    last = [aggregator.deltas(data) for _ in range(2)]
    assert last == [[tw.ChoiceDelta(0, "tea")]] * 2
    assert calls == ["refused"] * 10


def rebuilt(value):
    """The same value from the constructors. Reading a slot that was never filled raises."""
    if isinstance(value, list):
        return [rebuilt(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    names = [field.name for field in dataclasses.fields(value)]
    return type(value)(**{name: rebuilt(getattr(value, name)) for name in names})


def test_records_have_every_field_and_outlive_what_made_them(rng):
    text, count = rng.choice(PIECES), rng.randrange(1000, 2000)
    entry = {"token": text, "logprob": -0.5, "bytes": list(text.encode())}
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": text}}
    said = {"content": text, "tool_calls": [call], "audio": {"transcript": text}}
    usage = {
        "prompt_tokens": count,
        "prompt_tokens_details": {"cached_tokens": count},
        "completion_tokens_details": {"reasoning_tokens": count},
    }
    logprobs = {"content": [entry | {"top_logprobs": [entry]}]}
    wire = stream(chunk(said, finish="stop", logprobs=logprobs, top={"usage": usage, "k": [text]}))
    meta = {"output_token_logprobs": [[-1, count, text]], "output_top_logprobs": [[[-1, 2, None]]]}
    chat = tw.aggregate(wire)
    completion = tw.aggregate(stream({"choices": [{"text": text}]}))
    [token] = chat.choices[0].logprobs.content
    [event] = tw.SSEDecoder().feed(tw.encode_sse(text, id="7", comment="c"))
    [step] = StreamReader().feed(frame({"output_ids": [count], "meta_info": meta}))
    records = [chat, completion, token, event, step, generator(PIECES).status()]
    gc.collect(0)
    assert rebuilt(records) == records == copy.deepcopy(records)
    texts = [chat.choices[0].message.content, completion.choices[0].text, token.token, event.data]
    assert texts == [text] * 4
    assert chat.usage.prompt_tokens_details.cached_tokens == count
    # The last field is one that the reader leaves at its default.
    assert (step.token_ids, step.jailed_text) == ([count], None)


@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses"])
def test_frames_that_are_built_in_place_spell_their_tokens(api, rng):
    tokens = [*PIECES, "", *("z" * rng.randrange(1, 80) for _ in range(10))]
    ids = [rng.randrange(len(tokens)) for _ in range(40)]
    alone, batched, buffered = (generator(tokens, api=api) for _ in range(3))
    # A tuple takes no fast path, so its frames go through the ordinary buffer.
    expected = [buffered.step((id,)) for id in ids]
    assert [alone.step(id) for id in ids] == expected
    assert tw.step_batch([batched] * len(ids), ids) == (expected, [])
    wire = b"".join(expected) + buffered.step([], finish_reason="stop") + buffered.close()
    [choice] = tw.aggregate(wire, api=api).choices
    text = choice.text if api == "completions" else choice.message.content
    assert text == "".join(tokens[id] for id in ids)


def laid_out(values, dtype, rng):
    """An array of these values with any strides and alignment, which ends where its memory does."""
    values, size = np.array(values, dtype), np.dtype(dtype).itemsize
    strides, extent, start = [0] * values.ndim, size, rng.randrange(8)
    offset = start
    for axis in rng.sample(range(values.ndim), values.ndim):
        stride = extent + rng.choice([0, 0, 1, 3, size])
        span = stride * (values.shape[axis] - 1)
        strides[axis] = rng.choice([stride, stride, -stride])
        offset += span if strides[axis] < 0 else 0
        extent += span
    memory = np.zeros(start + extent, np.uint8)
    array = np.ndarray(values.shape, dtype, memory, offset, strides)
    array[...] = values
    array.flags.writeable = rng.random() < 0.5
    return array


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arrays_of_any_layout_are_read_as_their_lists_are(dtype):
    rng = random.Random(dtype)
    tokens, output = [f"<{id}>" for id in range(100)], tw.OutputOptions(logprobs=4)
    for floats in FLOATS * 2:
        height, width = rng.randint(1, 5), rng.randint(1, 4)
        rows = [rng.sample(range(100), width) for _ in range(height)]
        lists = {
            "ids": [rng.randrange(100) for _ in rows],
            "logprobs": [-rng.randrange(64) / 8 for _ in rows],
            "top_ids": rows,
            "top_logprobs": [[-id / 8 for id in row] for row in rows],
        }
        arrays = {
            name: laid_out(values, dtype if name.endswith("ids") else floats, rng)
            for name, values in lists.items()
        }
        expected = generator(tokens, output=output).step(**lists)
        assert generator(tokens, output=output).step(**arrays) == expected
        counts = laid_out([height], dtype, rng)
        batch = tw.step_batch([generator(tokens, output=output)], counts=counts, **arrays)
        assert batch == ([expected], [])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_scalar_empty_and_broadcast_arrays_are_read_within_their_memory(dtype):
    one = laid_out(2, dtype, random.Random(dtype))
    for array in (one, one[None][:0], np.broadcast_to(one, 9), memoryview(one[None])):
        wire = generator(PIECES).step(array)
        text = "".join(each["choices"][0]["delta"].get("content", "") for each in chunks_of(wire))
        assert text == PIECES[2] * np.size(array)
    with pytest.raises(ValueError, match="too many items"):
        generator(PIECES).step(np.broadcast_to(one, 2**40))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_borrowed_logits_are_read_to_their_end_and_no_further(dtype, rng):
    # Vector loops end differently at each width, and the widest is read without the GIL.
    for width in [*rng.sample(range(1, 140), 12), 2**16 + rng.randrange(64)]:
        height, k = rng.randint(1, 2), rng.randint(0, min(width, 20))
        values = np.random.default_rng(width).permutation(height * width) / width
        values = values.reshape(height, width).astype(dtype)
        values[:, -1] = 3
        logits = rng.choice([values, values, laid_out(values, dtype, rng)])
        references = sys.getrefcount(logits)
        ids, logprobs, norms = tw.top_logprobs(logits, k)
        assert sys.getrefcount(logits) == references
        best = np.argsort(-values, kind="stable")[:, :k]
        expected = np.log(np.exp(values.astype(float)).sum(axis=1))
        assert ids.tolist() == best.tolist()
        assert np.allclose(norms, expected, atol=1e-4)
        assert np.allclose(
            logprobs + norms[:, None], np.take_along_axis(values, best, 1), atol=1e-4
        )


@pytest.mark.parametrize(("start", "path"), [('"', None), ('["', 0), ('{"a": "', "a")])
def test_a_growing_string_that_someone_holds_never_changes(start, path, rng):
    partial, whole, held = tw.PartialJSON(), "", []
    partial.feed(start)
    for piece in rng.choices(["a", "some words", "é", "水", "🍵"], [9, 9, 1, 1, 1], k=40):
        partial.feed(piece)
        whole += piece
        text = partial.value if path is None else partial.value[path]
        assert text == whole
        if rng.random() < 0.3:
            assert hash(text) == hash(whole)
        if rng.random() < 0.3:
            held.append((text, whole.encode()))
        del text
    assert all(text.encode() == then for text, then in held)
