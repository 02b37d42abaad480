"""Results, errors and vocabularies cross processes and releases.

Each file in stored/ was pickled by a release: version 1 by the first, and version 2 by the second.
None is ever rewritten; a new format gets new files beside them. results-N.pickle is `samples()`,
protocol-N.pkl a list with one of each protocol type, a `Request` and SGLang's two classes,
requests-2.pkl the parsed `REQUESTS`, and others-2.pkl is `others()`.
"""

import copyreg
import dataclasses
import importlib
import io
import multiprocessing
import pickle
import pickletools
import pkgutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import tokenwire as tw
from support import RECORDINGS, chunk, frame, generator, stream
from tokenwire.sglang import StreamReader
from tokenwire.testing import DropConnection, HTTPFault

STORED = Path(__file__).with_name("stored")

TURN = {"role": "user", "content": "水"}
SCHEMA = {"type": "object"}
REQUESTS = {
    "chat": {
        "messages": [TURN],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "stop": "x",
    },
    "completions": {"prompt": [[1, 2], [3]], "echo": True},
    "messages": {
        "system": [{"type": "text", "text": "s", "cache_control": {"type": "ephemeral"}}],
        "messages": [TURN],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "max_tokens": 9,
    },
    "responses": {"instructions": "s", "input": [TURN], "tools": [{"type": "custom", "name": "f"}]},
}


def parsed(api):
    body = {"model": "m", "stream": True, **REQUESTS[api]}
    return tw.parse_request(body, api=api, limits=tw.Limits(stops=2), max_logprobs=3)


def raised(call, *arguments, **options):
    with pytest.raises(tw.TokenwireError) as caught:
        call(*arguments, **options)
    return caught.value


def samples():
    call = {"index": 0, "id": "t", "function": {"name": "f", "arguments": "{}"}}
    delta = {"content": "水", "reasoning": "hm", "tool_calls": [call], "audio": {"id": "a"}}
    details = {"prompt_tokens_details": {"cached_tokens": 1}, "completion_tokens_details": {}}
    rich = frame(chunk(delta, top={"vendor": [1], "usage": {"total_tokens": 3, **details}}))
    call_delta = tw.ToolCallDelta(0, "t", "function", tw.FunctionDelta("f", "{}"))
    scored = tw.aggregate((RECORDINGS / "dynamo/chat-logprobs.sse").read_bytes())
    return {
        "chat": tw.aggregate(rich + stream(chunk(finish="stop"))),
        "scored": scored,
        "entries": scored.choices[0].logprobs.content,
        "echo": tw.aggregate((RECORDINGS / "vllm/completions-echo.sse").read_bytes()),
        "deltas": [tw.ChoiceDelta(0, "水", "hm", None, [call_delta], None)],
        "events": tw.SSEDecoder().feed(b": c\nevent: e\nid: 1\ndata: d\n\n"),
        "status": generator(["a"]).status(),
        "bytes": tw.Vocabulary.from_bytes([b"<s>", b" a", b"\xe6"], special=[0]),
        "tokenizer": tw.Vocabulary.from_file(STORED),
        "options": [tw.Limits(stops=2), tw.StopConditions(3), tw.FinishReason.error("no")],
        "steps": StreamReader().feed(b'{"output_ids":[1],"meta_info":{"prompt_tokens":2}}'),
        "upstream": raised(tw.aggregate, rich + frame({"error": {"message": "no", "code": 503}})),
        "truncated": raised(tw.aggregate, rich),
        "malformed": raised(tw.aggregate, rich + b"data: {x\n\n"),
        "limit": raised(tw.aggregate, rich, limits=tw.Limits(tool_calls=0)),
        "request": raised(tw.parse_request, {"model": 1}),
    }


def others():
    logprobs = {"content": [{"token": "a", "logprob": -0.5, "bytes": [97], "top_logprobs": []}]}
    sampled = chunk({"content": "a"}, finish="stop", token_ids=[7], logprobs=logprobs)
    return {
        "parsing": tw.ParsingOptions("think", "hermes", tool_choice="none"),
        "fault": HTTPFault(429, "slow", {"retry-after": "1"}),
        "drop": DropConnection(),
        "batch": tw.stack_rollouts([stream(sampled)]),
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


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")))
def test_stored_pickles_open_whole(path):
    stored, current = pickle.loads(path.read_bytes()), samples()
    assert len(stored) >= 16
    for name, value in stored.items():
        assert comparable(value) == comparable(current[name]), name


@pytest.mark.parametrize("version", [1, 2])
def test_stored_protocol_types_open_whole(version):
    values = pickle.loads((STORED / f"protocol-{version}.pkl").read_bytes())
    assert values == pickle.loads((STORED / "protocol-1.pkl").read_bytes())
    assert len(values) == 38
    for value in filter(dataclasses.is_dataclass, values):
        assert all(hasattr(value, field.name) for field in dataclasses.fields(value)), type(value)
    [request] = [value for value in values if isinstance(value, tw.Request)]
    assert request == tw.parse_request(request.body, api="completions")


@pytest.mark.parametrize("api", REQUESTS)
def test_stored_requests_open_whole(api):
    stored, current = pickle.loads((STORED / "requests-2.pkl").read_bytes())[api], parsed(api)
    assert (stored.client_api, stored.limits, stored.max_logprobs) == (api, current.limits, 3)
    for name in ("model", "messages", "prompt", "stream"):
        assert getattr(stored, name) == getattr(current, name)
    for to in [api] if api == "completions" else ["chat", "messages", "responses"]:
        assert stored.to_dict(to) == current.to_dict(to)
        assert stored.dropped(to) == current.dropped(to)


def test_other_stored_values_open_whole():
    current = others()
    # The one thing that cannot be worked out from what an older batch has.
    current["batch"].sources = None
    assert repr(pickle.loads((STORED / "others-2.pkl").read_bytes())) == repr(current)


@pytest.mark.parametrize("path", sorted(STORED.glob("*-*")), ids=lambda path: path.name)
def test_a_stored_pickle_opens_before_tokenwire_is_imported(path):
    program = "import pickle, sys; assert pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", program], input=path.read_bytes(), check=True)


def public_classes():
    names = [each.name for each in pkgutil.iter_modules(tw.__path__) if each.name[0] != "_"]
    modules = [tw, *(importlib.import_module(f"tokenwire.{name}") for name in names)]
    members = [getattr(module, name) for module in modules for name in module.__all__]
    found = {each for each in members if isinstance(each, type)}
    return sorted(found, key=lambda each: (each.__module__, each.__name__))


def public_dataclasses():
    return list(filter(dataclasses.is_dataclass, public_classes()))


def private_modules(value):
    words = (word for _, word, _ in pickletools.genops(pickle.dumps(value)))
    return {word for word in words if str(word).startswith("tokenwire") and "._" in word}


def test_classes_pickle_under_their_public_module():
    assert private_modules([public_classes(), others(), *map(parsed, REQUESTS)]) == set()
    # Logprobs and vocabularies name the extension's function that reads their bytes.
    assert private_modules(samples()) == {"tokenwire._native"}


def test_annotations_can_be_looked_up_from_the_public_module():
    """pydantic and msgspec do this. A batch's name numpy, which is not imported until needed."""
    for cls in set(public_dataclasses()) - {tw.RolloutBatch}:
        assert typing.get_type_hints(cls).keys() >= {each.name for each in dataclasses.fields(cls)}


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_request_pickles_with_its_edits(api, is_edited):
    request = parsed(api)
    if is_edited:
        request.model = "edited"
    restored = pickle.loads(pickle.dumps(request))
    assert (restored, restored.to_json(api)) == (request, request.to_json(api))
    assert restored.to_dict(api)["model"] == ("edited" if is_edited else "m")


def older_pickle(cls, values):
    """What a release would have written whose `cls` had only these fields."""
    state = list(values.values()) if cls.__dataclass_params__.frozen else (None, values)

    class Pickler(pickle.Pickler):
        def reducer_override(self, value):
            return (copyreg.__newobj__, (cls,), state) if type(value) is cls else NotImplemented

    Pickler(file := io.BytesIO()).dump(cls.__new__(cls))
    return file.getvalue()


def default_of(field):
    return (
        field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    )


# A batch works its new fields out from its arrays, as the stored one shows.
@pytest.mark.parametrize(
    "cls",
    [cls for cls in public_dataclasses() if cls is not tw.RolloutBatch],
    ids=lambda cls: cls.__name__,
)
def test_fields_that_a_pickle_lacks_get_their_defaults(cls):
    fields = dataclasses.fields(cls)
    for count in range(len(fields) + 1):
        kept, added = {field.name: field.name for field in fields[:count]}, fields[count:]
        data = older_pickle(cls, kept)
        if any(field.init and default_of(field) is dataclasses.MISSING for field in added):
            with pytest.raises(TypeError, match=f"{cls.__name__} lacks"):
                pickle.loads(data)
            continue
        first, second = pickle.loads(data), pickle.loads(data)
        assert {name: getattr(first, name) for name in kept} == kept
        for field in (field for field in added if field.init):
            assert getattr(first, field.name) == default_of(field)
            if field.default_factory is not dataclasses.MISSING:
                assert getattr(first, field.name) is not getattr(second, field.name)


class Noted(tw.StopConditions):
    """A user's subclass, which has a `__dict__` beside the slots."""


def test_a_subclass_keeps_its_own_attributes():
    value = Noted(3)
    value.note = "mine"
    restored = pickle.loads(pickle.dumps(value))
    assert (restored, restored.note) == (value, "mine")


@pytest.mark.parametrize(
    "live", [tw.DeltaAggregator(), tw.SSEDecoder(), tw.StopMatcher("x"), generator(["a"])], ids=type
)
def test_live_streams_do_not_pickle(live):
    with pytest.raises(TypeError):
        pickle.dumps(live)
