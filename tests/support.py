"""Test data, and ways to cut and spell it."""

import json
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest

import tokenwire as tw

TESTS = Path(__file__).parent
ROOT = TESTS.parent
RECORDINGS = TESTS / "recordings"
MADE_UP = TESTS / "made_up"
# Other projects' recordings are not ours to copy, so a plain clone has none.
PROVIDER_STREAMS = ROOT.parent / "shared" / "streams"

DONE = b"data: [DONE]\n\n"


def cases(kind):
    rows = map(json.loads, (TESTS / "cases.jsonl").read_text("utf-8").splitlines())
    return [pytest.param(row, id=row["name"]) for row in rows if row["kind"] == kind]


def provider_files(pattern):
    """Our made-up files, and then any that other projects recorded, each with its test's id."""
    for root, prefix in ((MADE_UP, "made-up-"), (PROVIDER_STREAMS, "")):
        for path in sorted(root.glob(pattern)):
            if not path.name.endswith(".expect.json"):
                yield path, prefix + path.stem


def provider_streams(*folders):
    found = (each for folder in folders for each in provider_files(f"{folder}/*.sse"))
    return [pytest.param(path, id=name) for path, name in found]


def xfail_if_unreadable_as_a_body(request, response):
    if isinstance(response, tw.Completion) and not all(it.finish_reason for it in response.choices):
        reason = "a completion's body without a finish reason is read as a cut stream"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))


def random_cut(data, rng, pieces=None):
    count = rng.randint(0, 12) if pieces is None else pieces
    points = sorted(rng.randint(0, len(data)) for _ in range(count))
    return [data[start:end] for start, end in pairwise([0, *points, len(data)])]


def cuts(data, seed=0):
    """The same input whole, an item at a time, and cut at random."""
    rng = random.Random(seed)
    yield [data]
    yield [data[i : i + 1] for i in range(len(data))]
    for pieces in (1, 3, 20, len(data) // 40):
        yield random_cut(data, rng, pieces)


def every_cut(data):
    return ([data[:point], data[point:]] for point in range(len(data) + 1))


def at(value, path):
    """Follows a dotted path, in which `#` is a list's length."""
    for step in path.split("."):
        if step == "#":
            return len(value or ())
        value = value[int(step)] if isinstance(value, list) else value.get(step)
    return value


def chunk(delta=None, *, index=0, finish=None, top=None, **choice):
    choices = [{"index": index, "delta": delta or {}, "finish_reason": finish, **choice}]
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**head, "choices": choices, **(top or {})}


def frame(value, **options):
    return b"data: %s\n\n" % json.dumps(value, separators=(",", ":"), **options).encode()


def stream(*values):
    return b"".join(map(frame, values)) + DONE


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    return json.loads(text.decode(), parse_constant=refuse, object_pairs_hook=unique)


@cache
def tokenizer_file(model):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(model, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"cannot download the tokenizer of {model}: {type(error).__name__}")


@cache
def smollm2():
    return tw.Vocabulary.from_file(tokenizer_file("HuggingFaceTB/SmolLM2-135M-Instruct"))


def generator(tokens, *, special=(), **options):
    """A generator whose token `i` is `tokens[i]`."""
    spelled = [token.encode() if isinstance(token, str) else token for token in tokens]
    vocabulary = tw.Vocabulary.from_bytes(spelled, special=special)
    return tw.DeltaGenerator("m", vocabulary=vocabulary, **{"id": "x", "created": 1, **options})


def chunks_of(frames):
    """Checks that these are whole frames of strict JSON, and returns it."""
    *events, rest = frames.split(b"\n\n")
    assert rest == b""
    assert all(event.startswith(b"data: ") and len(event.splitlines()) == 1 for event in events)
    return [strict_json(event[6:]) for event in events if event != b"data: [DONE]"]
