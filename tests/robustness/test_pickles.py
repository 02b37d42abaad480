"""Results, errors and vocabularies cross processes and releases.

stored/results-1.pickle is `pickle.dumps(samples(), 5)` of format version 1. It is never rewritten:
a new format gets a new file beside it.
"""

import multiprocessing
import pickle
from pathlib import Path

import pytest

import tokenwire as tw
from support import RECORDINGS, chunk, frame, generator, stream
from tokenwire.sglang import StreamReader


def raised(call, *arguments, **options):
    with pytest.raises(tw.TokenwireError) as caught:
        call(*arguments, **options)
    return caught.value


def samples():
    call = {"index": 0, "id": "t", "function": {"name": "f", "arguments": "{}"}}
    delta = {"content": "水", "reasoning": "hm", "tool_calls": [call], "audio": {"id": "a"}}
    details = {"prompt_tokens_details": {"cached_tokens": 1}, "completion_tokens_details": {}}
    rich = frame(chunk(delta, top={"vendor": [1], "usage": {"total_tokens": 3, **details}}))
    scored = tw.aggregate((RECORDINGS / "dynamo/chat-logprobs.sse").read_bytes())
    return {
        "chat": tw.aggregate(rich + stream(chunk(finish="stop"))),
        "scored": scored,
        "entries": scored.choices[0].logprobs.content,
        "echo": tw.aggregate((RECORDINGS / "vllm/completions-echo.sse").read_bytes()),
        "deltas": tw.DeltaAggregator().deltas(rich),
        "events": tw.SSEDecoder().feed(b": c\nevent: e\nid: 1\ndata: d\n\n"),
        "status": generator(["a"]).status(),
        "bytes": tw.Vocabulary.from_bytes([b"<s>", b" a", b"\xe6"], special=[0]),
        "tokenizer": tw.Vocabulary.from_file(Path(__file__).with_name("stored")),
        "options": [tw.Limits(stops=2), tw.StopConditions(3), tw.FinishReason.error("no")],
        "steps": StreamReader().feed(b'{"output_ids":[1],"meta_info":{"prompt_tokens":2}}'),
        "upstream": raised(tw.aggregate, rich + frame({"error": {"message": "no", "code": 503}})),
        "truncated": raised(tw.aggregate, rich),
        "malformed": raised(tw.aggregate, rich + b"data: {x\n\n"),
        "limit": raised(tw.aggregate, rich, limits=tw.Limits(tool_calls=0)),
        "request": raised(tw.parse_request, {"model": 1}),
    }


def comparable(value):
    if not isinstance(value, Exception):
        return value
    # The wording of a message may change.
    return type(value), bool(str(value)), {**vars(value), "message": None}


def give_back(value):
    if isinstance(value, Exception):
        raise value
    return value


def test_everything_crosses_a_process_pool_both_ways():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for name, value in samples().items():
            try:
                returned = pool.apply_async(give_back, [value]).get(60)
            except tw.TokenwireError as error:
                returned = error
                assert str(error) == str(value)
            assert comparable(returned) == comparable(value), name


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("stored").glob("*.pickle")))
def test_stored_pickles_open_whole(path):
    stored, current = pickle.loads(path.read_bytes()), samples()
    assert len(stored) >= 16
    for name, value in stored.items():
        assert comparable(value) == comparable(current[name]), name


@pytest.mark.parametrize(
    "live", [tw.DeltaAggregator(), tw.SSEDecoder(), tw.StopMatcher("x"), generator(["a"])], ids=type
)
def test_live_streams_do_not_pickle(live):
    with pytest.raises(TypeError):
        pickle.dumps(live)
