import gc
import pickle
import random
import re
import weakref

import pytest

import tokenwire as tw
from support import cases, cuts, every_cut


def decode(pieces, **options):
    decoder = tw.SSEDecoder(**options)
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.flush()


def naive_decode(data):
    text = data.decode("utf-8", "replace").removeprefix("\ufeff")
    events, name, lines, last_id, retry = [], "", [], None, None
    for line in [*re.split("\r\n|\r|\n", text), ""]:
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            if lines:
                events.append((name or "message", "\n".join(lines), last_id, retry))
            name, lines = "", []
        elif field == "data":
            lines.append(value)
        elif field == "event":
            name = value
        elif field == "id" and "\0" not in value:
            last_id = value
        elif field == "retry" and re.fullmatch("[0-9]+", value):
            retry = int(value)
    return events


@pytest.mark.parametrize("case", cases("sse"))
def test_case(case):
    reads = [read.encode("latin-1") for read in case["reads"]]
    for pieces in (reads, *cuts(b"".join(reads)), *every_cut(b"".join(reads))):
        assert [{"event": e.event, "data": e.data} for e in decode(pieces)] == case["events"]


@pytest.mark.parametrize("seed", range(200))
def test_equals_a_naive_decoder(seed):
    rng = random.Random(seed)
    words = (
        b"data|data:|data: |event:|id:|retry:|:| |7|x|\0|\xe6\xb0\xb4|\xe6|\xef\xbb\xbf|+".split(
            b"|"
        )
    )
    data = b"".join(rng.choices([*words, b"\n", b"\n", b"\n\n", b"\r", b"\r\n"], k=40))
    for pieces in (*cuts(data, seed), *every_cut(data)):
        assert [(e.event, e.data, e.id, e.retry) for e in decode(pieces)] == naive_decode(data)


def test_blocks_without_data_are_yielded_on_request():
    data = b": hi\n\nevent: note\n: a\n:b\n\n\n\n: c\ndata: x\n\n"
    last = tw.SSEEvent(data="x", comments=["c"])
    assert decode([data]) == [last]
    assert decode([data], comments=True) == [
        tw.SSEEvent(comments=["hi"]),
        tw.SSEEvent("note", comments=["a", "b"]),
        last,
    ]
    assert pickle.loads(pickle.dumps(last)) == last


def test_endless_keep_alives_are_not_an_event():
    limits = tw.Limits(event_bytes=100)
    assert [e.data for e in decode([b": ping\n" * 1000, b"data: x\n\n"], limits=limits)] == ["x"]


def test_events_before_a_failure_are_returned_and_the_error_stays():
    decoder = tw.SSEDecoder(limits=tw.Limits(event_bytes=16))
    assert [e.data for e in decoder.feed(b"data: a\n\ndata: " + b"b" * 20)] == ["a"]
    for call in (decoder.flush, lambda: decoder.feed(b"\n\n")):
        with pytest.raises(tw.LimitExceededError, match=r"Limits\(event_bytes="):
            call()


@pytest.mark.parametrize("seed", range(50))
def test_encoded_text_never_starts_a_field(seed):
    rng = random.Random(seed)
    words = ["\n", "\r", "\r\n", "data: x", "event: y", " ", ":", "\u2028", "\ufeff", "é"]
    data, comment = ("".join(rng.choices(words, k=6)) for _ in range(2))
    [event] = decode([tw.encode_sse(data, event=" e", id="1", retry=5, comment=comment)])
    lines = re.compile("\r\n|\r|\n").split
    assert event == tw.SSEEvent(" e", "\n".join(lines(data)), "1", 5, lines(comment))


@pytest.mark.parametrize(
    "options", [{"event": "a\nb"}, {"event": "a\r"}, {"id": "a\n"}, {"id": "\0"}, {"retry": -1}]
)
def test_encoder_refuses_what_cannot_be_one_field(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tw.encode_sse("x", **options)


def test_encoder_spelling():
    assert tw.encode_sse("") == b"data: \n\n"
    assert tw.encode_sse(b"{}") == b"data: {}\n\n"
    assert tw.encode_sse(None, comment="ping") == b": ping\n\n"
    assert tw.encode_sse("\ud800") == "data: \ufffd\n\n".encode()


@pytest.mark.parametrize("seed", range(20))
def test_what_the_caller_holds_or_edits_never_changes_another_event(seed):
    rng, decoder, held, count = random.Random(seed), tw.SSEDecoder(), [], 0
    for _ in range(60):
        texts = [f"text {count + n}" for n in range(rng.choice([0, 1, 1, 1, 3, 70]))]
        count += len(texts)
        name = rng.choice(["message", "tick"])
        head = "" if name == "message" else f"event: {name}\n"
        events = decoder.feed("".join(f"{head}data: {text}\n\n" for text in texts).encode())
        assert events == [tw.SSEEvent(name, text) for text in texts]
        for event in events:
            match rng.randrange(12):
                case 0:
                    held.append((event, tw.SSEEvent(name, event.data)))
                case 1:
                    held.append((event.comments, []))
                case 2:
                    event.comments.append("edited")
                case 3:
                    del event.comments
                case 4:
                    event.id, event.retry = "edited", 1
        del events
    assert len({id(kept) for kept, _ in held}) == len(held)
    assert [kept for kept, _ in held] == [expected for _, expected in held]


def test_an_event_that_leads_back_to_its_decoder_is_collected():
    class Owner:
        decoder = None

    owner = Owner()
    owner.decoder = tw.SSEDecoder()
    owner.decoder.feed(b"data: 1\n\n")[0].data = owner
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None
