"""`stack_rollouts`, against the numbers that the answers were made from."""

import json
import pickle
import random
import subprocess
import sys
import tracemalloc

import httpx
import numpy as np
import pytest

import tokenwire as tw
from support import ROOT, stream
from tokenwire.protocol import BackendOutput
from tokenwire.testing import serve

FORMS = ["chat", "completions", "sglang"]
PROMPT, PROMPT_VALUES = [7, 8, 9], [None, -1.5, -0.25]
IDS, VALUES = [5, 6, 2], [-0.5, -2.0, -0.125]


def answer(form, ids=IDS, values=VALUES, finish="stop", prompt=True, **more):
    if form == "sglang":
        meta = {
            "finish_reason": finish and {"type": finish},
            "completion_tokens": len(ids),
            "output_token_logprobs": [[v, id, None] for v, id in zip(values, ids, strict=False)],
        }
        if prompt:
            pairs = zip(PROMPT_VALUES, PROMPT, strict=True)
            meta["input_token_logprobs"] = [[value, id, None] for value, id in pairs]
        return {"text": "é" * len(ids), "output_ids": ids, "meta_info": meta | more}
    maps = [
        {id: {"logprob": value, "rank": 2, "decoded_token": "p"}, 1: {"logprob": -0.1, "rank": 1}}
        for id, value in zip(PROMPT[1:], PROMPT_VALUES[1:], strict=True)
    ]
    of_prompt = {"prompt_logprobs": [None, *maps], "prompt_token_ids": PROMPT} if prompt else {}
    choice = {"index": 0, "finish_reason": finish, "token_ids": ids, **more}
    if form == "chat":
        content = [{"token": "a", "logprob": v, "bytes": [97], "top_logprobs": []} for v in values]
        choice |= {"message": {"content": "a" * len(ids)}, "logprobs": {"content": content}}
        return {"object": "chat.completion", "choices": [choice], **of_prompt}
    logprobs = {"tokens": ["a"] * len(values), "token_logprobs": values}
    return {"choices": [choice | {"text": "a" * len(ids), "logprobs": logprobs} | of_prompt]}


def body(value, **options):
    return json.dumps(value, **{"separators": (",", ":")} | options).encode()


def fed(data, **options):
    aggregator = tw.DeltaAggregator(api="auto", **options)
    aggregator.feed(data)
    return aggregator


def plain(batch):
    """The batch as lists, with `None` for NaN."""
    values = [getattr(batch, name) for name in batch.__slots__]
    return [np.where(v != v, None, v).tolist() if isinstance(v, np.ndarray) else v for v in values]


SPELLINGS = {
    "compact": body,
    "sorted": lambda value: body(json.loads(body(value)), sort_keys=True, indent=1),
    "bytearray": lambda value: bytearray(body(value)),
    "stream": stream,
    "response": lambda value: httpx.Response(200, content=stream(value)),
    "aggregator": lambda value: fed(body(value)),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("form", FORMS)
def test_answers_become_padded_arrays(form, spell):
    answers = [
        answer(form, weight_version="3"),
        answer(form, [4], [-1.0], "abort", prompt=False),
        answer(form, [], [], "length"),
    ]
    batch = tw.stack_rollouts(map(spell, answers), pad_id=-100)
    assert plain(batch)[:7] == [
        [IDS, [4, -100, -100], [-100] * 3],
        [VALUES, [-1, 0, 0], [0] * 3],
        [3, 1, 0],
        [PROMPT, [-100] * 3, PROMPT],
        [PROMPT_VALUES, [0] * 3, PROMPT_VALUES],
        [3, 0, 3],
        ["stop", "abort", "length"],
    ]
    assert [extra.get("weight_version") for extra in batch.extra] == ["3", None, None]
    assert not any("logprobs" in key or "ids" in key for key in batch.extra[0])
    assert (batch.token_ids.dtype, batch.logprobs.dtype, len(batch)) == (np.int64, np.float32, 3)
    assert plain(pickle.loads(pickle.dumps(batch))) == plain(batch)


def test_what_no_server_sent_is_none():
    batch = tw.stack_rollouts([body(answer("chat", [1], [-0.1], prompt=False))], dtype=np.float64)
    assert plain(batch)[:8] == [[[1]], [[-0.1]], [1], None, None, None, ["stop"], [{}]]
    assert plain(batch)[8:] == [[[True]], [[tw.TurnSpan(0, 1, "stop", {})]], [0]]
    only_ids = body(answer("chat") | {"prompt_logprobs": None})
    assert plain(tw.stack_rollouts([only_ids]))[3:6] == [[PROMPT], None, [3]]
    mixed = tw.stack_rollouts([only_ids, body(answer("chat"))])
    assert plain(mixed)[4] == [[None] * 3, PROMPT_VALUES]
    assert tw.stack_rollouts([]).token_ids.shape == (0, 0)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_each_choice_is_a_row_in_order(order):
    choices = [answer("chat", [n], [-n])["choices"][0] | {"index": n} for n in order]
    batch = [answer("sglang", [n], [-n]) for n in (2, 3)]
    stacked = tw.stack_rollouts([body(answer("chat") | {"choices": choices}), body(batch)])
    assert stacked.token_ids.tolist() == [[0], [1], [2], [3]] == (-stacked.logprobs).tolist()
    assert plain(stacked)[3:5] == [[PROMPT] * 4, [PROMPT_VALUES] * 4]


@pytest.mark.parametrize("spell", [body, stream])
def test_other_places_for_ids_and_prompts(spell):
    spelled, keyed, echoed = answer("completions"), answer("chat"), answer("completions")
    spelled["choices"][0] |= {"token_ids": None}
    spelled["choices"][0]["logprobs"]["tokens"] = [f"token_id:{id}" for id in IDS]
    [choice] = keyed["choices"]
    for entry, id in zip(choice["logprobs"]["content"], choice.pop("token_ids"), strict=True):
        entry["token_id"] = id
    echo = {"tokens": ["a"] * 6, "token_logprobs": PROMPT_VALUES + VALUES}
    echoed["choices"][0] |= {"logprobs": echo, "prompt_logprobs": None}
    sglang_chat = answer("chat")
    sglang_chat["choices"][0] |= {"token_ids": None, "response_token_ids": IDS}
    assert tw.stack_rollouts([spell(sglang_chat)]).extra == [{}]
    for each in (spelled, keyed, echoed, sglang_chat):
        expected = [[IDS], [VALUES], [3], [PROMPT], [PROMPT_VALUES]]
        assert plain(tw.stack_rollouts([spell(each)]))[:5] == expected
    longer = answer("sglang") | {"prompt_token_ids": [1, *PROMPT]}
    batch = tw.stack_rollouts([spell(longer)])
    assert plain(batch)[3:5] == [[[1, *PROMPT]], [[None, *PROMPT_VALUES]]]


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_generators_stream_and_its_abort(api):
    vocabulary = tw.Vocabulary.from_bytes([b"a"] * 10)
    output = tw.OutputOptions(logprobs=0, return_token_ids=True)
    gen = tw.DeltaGenerator("m", api=api, vocabulary=vocabulary, prompt=PROMPT, output=output)
    data = b"".join(gen.step(id, logprobs=value) for id, value in zip(IDS, VALUES, strict=True))
    data += gen.step([], finish_reason="abort") + gen.close()
    expected = [[IDS], [VALUES], [3], [PROMPT], None, [3], ["abort"]]
    assert plain(tw.stack_rollouts([data]))[:7] == expected


@pytest.mark.parametrize("alternatives", ['{"a":-1.}', '{"a":01}', '{"\\x":-1}', '{"a":-1,}'])
def test_alternatives_that_are_skipped_are_still_checked(alternatives):
    def with_second(text):
        listed = b'"top_logprobs":[{"a":-0.5},%b,null],"tokens"' % text.encode()
        return body(answer("completions")).replace(b'"tokens"', listed)

    assert tw.stack_rollouts([with_second('{"a":-2,"b":-3}')]).token_ids.tolist() == [IDS]
    with pytest.raises(tw.MalformedStreamError):
        tw.stack_rollouts([with_second(alternatives)])


def counted(total, *lengths):
    choices = [
        answer("chat", IDS[:length], VALUES[:length])["choices"][0] | {"index": index}
        for index, length in enumerate(lengths)
    ]
    return {"choices": choices, "usage": {"prompt_tokens": 3, "completion_tokens": total}}


@pytest.mark.parametrize(
    ("total", "lengths"), [(3, [3]), (2, [3]), (0, [3]), (5, [3, 2]), (2, [3, 2])]
)
def test_a_usage_that_shows_no_hole(total, lengths):
    assert tw.stack_rollouts([body(counted(total, *lengths))]).lengths.tolist() == lengths


MISFITS = [
    (counted(4, 3), "3 token ids, but the server counted 4"),
    (counted(4.0, 3), "3 token ids, but the server counted 4"),
    (answer("chat") | {"usage": {"prompt_tokens": 3, "total_tokens": 9}}, "counted 6"),
    (
        answer("chat")
        | {"usage": {"prompt_tokens": 3, "completion_tokens": 3, "reasoning_tokens": 40}},
        "counted 43",
    ),
    (counted(4, 0), "0 token ids, but the server counted 4"),
    (counted(6, 3, 2), "5 token ids, but the server counted 6"),
    (counted(4, 3, 3), "6 token ids, but the server counted 4"),
    (answer("chat", values=PROMPT_VALUES) | {"usage": {"completion_tokens": 1}}, "counted 1"),
    (answer("sglang", output_token_sampling_mask=[[5]]), "1 of output_token_sampling_mask"),
    *[(answer(form, values=VALUES[:2]), "logprobs") for form in FORMS],
    *[(answer(form, values=[]), "no logprobs") for form in FORMS],
    (answer("chat", ids=IDS[:2]), "2 token ids and 3 logprobs"),
    (answer("chat", ids=[]), "no token ids"),
    (answer("chat", ids=[5, -1, 2]), "token_ids"),
    ({"choices": [{"text": "a", "finish_reason": "stop"}]}, "no token ids and no logprobs"),
    ({"object": "chat.completion", "choices": []}, "no choices"),
    (answer("chat") | {"prompt_token_ids": PROMPT[:2]}, "2 token ids but 3 logprobs"),
    (answer("chat") | {"prompt_token_ids": [7, 8, 3]}, "lacks the prompt's token"),
    (answer("sglang") | {"output_ids": [5, 9, 2]}, "token 1 has the id 9"),
    (answer("sglang") | {"output_ids": IDS[:2]}, "2 token ids and 3 logprobs"),
    (answer("sglang") | {"prompt_token_ids": [1, 2, 3]}, "end of prompt_token_ids"),
    (answer("sglang", completion_tokens=4), "the server counted 4"),
]


@pytest.mark.parametrize(("value", "message"), MISFITS)
def test_lists_that_do_not_line_up_raise(value, message):
    for spell in (body, stream):
        with pytest.raises(tw.MalformedStreamError, match=f"^source 1: .*{message}"):
            tw.stack_rollouts([body(answer("chat")), spell(value)])


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_answer_raises_and_names_its_source(form):
    whole = body(answer(form))
    cut = [whole[:end] for end in range(len(whole))]
    cut += [spell(answer(form, finish=None)) for spell in (body, stream)]
    for data in cut:
        for source in (data, fed(data)):
            with pytest.raises(tw.TruncatedStreamError, match=r"^source 1: "):
                tw.stack_rollouts([whole, source])


def test_a_failure_keeps_its_details():
    data = stream(answer("completions", finish=None), {"error": {"message": "boom", "code": 500}})
    recorded = fed(data, errors="record")
    for source in (data, recorded, recorded):
        with pytest.raises(tw.UpstreamError, match=r"^source 0: boom$") as raised:
            tw.stack_rollouts([source])
        assert (raised.value.code, raised.value.partial.choices[0].token_ids) == (500, IDS)


@pytest.mark.parametrize("form", FORMS)
def test_damaged_bodies_read_as_an_aggregator_reads_them(form):
    def outcome(source):
        try:
            return plain(tw.stack_rollouts([source]))
        except tw.StreamError as error:
            return type(error), str(error)

    rng, whole = random.Random(0), body(answer(form))
    for _ in range(600):
        data = bytearray(whole)
        at = rng.randrange(len(data))
        data[at : at + rng.randint(0, 2)] = rng.choice([b"", b"1", b"-", b" ", b",", b'"', b"]"])
        aggregator = tw.DeltaAggregator(api="auto", errors="record")
        aggregator.feed(data)
        assert outcome(data) == outcome(aggregator), data


@pytest.mark.parametrize(
    ("kind", "message", "sources", "options"),
    [
        (TypeError, "in a list", b"{}", {}),
        (TypeError, "in a list", httpx.Response(200), {}),
        (tw.UpstreamError, "source 0: .*status 502", [httpx.Response(502)], {}),
        (TypeError, "source 0 must be", [{}], {}),
        (TypeError, "dtype", [], {"dtype": np.int32}),
        (TypeError, "pad_id", [], {"pad_id": 0.5}),
        (ValueError, "pad_id", [], {"pad_id": 2**63}),
        (ValueError, "api must be", [b"{}"], {"api": "vllm"}),
        (tw.MalformedStreamError, "SGLang", [body(answer("sglang"))], {"api": "chat"}),
        (tw.MalformedStreamError, "sglang", [fed(body(answer("sglang")))], {"api": "chat"}),
        (
            tw.LimitExceededError,
            "source 0: response_bytes",
            [body(answer("chat"))],
            {"limits": tw.Limits(response_bytes=100)},
        ),
    ],
)
def test_bad_arguments(kind, message, sources, options):
    with pytest.raises(kind, match=message):
        tw.stack_rollouts(sources, **options)


@pytest.mark.parametrize("form", FORMS)
def test_bodies_from_an_iterator_take_at_most_32_bytes_a_token(form):
    """This counts all that outlives a source: Rust keeps nothing from one to the next."""
    rows, longest = 128, 2000
    bodies = [body(answer(form, [100_000] * n, [-0.5] * n)) for n in (longest, 100, longest // 2)]
    tracemalloc.start()
    try:
        batch = tw.stack_rollouts(bytes(bytearray(bodies[row % 3])) for row in range(rows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert batch.token_ids.nbytes + batch.logprobs.nbytes < peak <= 32 * batch.lengths.sum()


@pytest.mark.parametrize("form", ["chat", "completions"])
def test_logprobs_take_the_choices_ids_where_they_line_up(form):
    [choice] = tw.aggregate(body(answer(form))).choices
    assert choice.logprobs.token_ids.tolist() == IDS
    assert pickle.loads(pickle.dumps(choice)).logprobs.token_ids.tolist() == IDS
    assert "token_id" not in json.dumps(choice.to_dict()["logprobs"])
    assert tw.aggregate(body(answer(form, IDS[:2]))).choices[0].logprobs.token_ids is None


def test_the_example_collects_rollouts_from_the_mock():
    command = [sys.executable, ROOT / "examples/rollouts.py"]
    assert subprocess.check_output(command, text=True, timeout=60).startswith("12 rollouts")


@pytest.mark.parametrize("streams", [True, False])
def test_the_app_passes_on_each_choices_latest_weight_version(streams):
    class Engine:
        vocabulary = tw.Vocabulary.from_bytes([b"a", b"b"])

        async def generate(self, request):
            for version in (None, "1", "2", None):
                for index in (0, 1):
                    data = version and {"weight_version": f"{version}.{index}", "private": 1}
                    yield BackendOutput([0], log_probs=[-0.5], index=index, engine_data=data)

    ask = {"model": "mock", "prompt": [1], "n": 2, "max_tokens": 4, "stream": streams}
    with serve(Engine()) as url:
        ask |= {"logprobs": 0, "return_token_ids": True}
        batch = tw.stack_rollouts([httpx.post(f"{url}/v1/completions", json=ask)])
    assert batch.extra == [{"weight_version": "2.0"}, {"weight_version": "2.1"}]
