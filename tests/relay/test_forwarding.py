"""A relay that keeps the upstream's API: its bytes, labels and usage."""

import json
from dataclasses import replace

import pytest
from relay_support import USAGE, answer, every_way, relayed, run, usage_chunk

import tokenwire as tw
from support import DONE, chunk, chunks_of, every_cut, frame, stream

WORDS = [chunk({"content": word}) for word in ("one", " two", ' "model":"m"', " é\n", " five")]
FINISH = chunk(finish="stop")
BODY = stream(chunk({"role": "assistant"}), *WORDS, FINISH, usage_chunk())

SPELLINGS = {
    "lf": BODY,
    "crlf": BODY.replace(b"\n", b"\r\n"),
    "cr": BODY.replace(b"\n", b"\r"),
    "byte-order-mark": b"\xef\xbb\xbf" + BODY,
    "no-space": BODY.replace(b"data: ", b"data:"),
    "spaced-json": BODY.replace(b'"model":"m",', b' "model" : "m" , '),
    "comments": b": hello\n\n" + BODY.replace(b"\n\n", b"\n\n: ping\n\n", 3),
    "comment-inside": BODY.replace(b"}\n\n", b"}\n: ping\n\n"),
    "other-fields": BODY.replace(b"data: {", b"id: 7\nretry: 5\ndata: {"),
    "blank-lines": b"\n" + BODY.replace(b"\n\n", b"\n\n\n"),
    "named-event": b"event: note\ndata: hello\n\n" + BODY,
    "no-done": BODY.removesuffix(DONE),
    "unterminated-done": BODY[:-2],
    "unterminated-chunk": BODY.removesuffix(b"\n\n" + DONE),
}
every_spelling = pytest.mark.parametrize("body", SPELLINGS.values(), ids=SPELLINGS)


@every_spelling
def test_bytes_are_forwarded_as_they_are_spelled(body):
    assert relayed(body)[0] == body
    assert {run(reads)[0] for reads in every_cut(body)} == {body}


@every_spelling
def test_renaming_changes_those_values_alone(body):
    expected = body.replace(b'"id":"c"', b'"id":"longer"').replace(b'"m",', b'"n",')
    expected = expected.replace(b'"m" ,', b'"n" ,')
    assert relayed(body, model="n", id="longer")[0] == expected
    assert {run(reads, model="n", id="longer")[0] for reads in every_cut(body)} == {expected}


@every_spelling
@every_way
@pytest.mark.parametrize("include_usage", [True, False])
def test_usage_is_shown_or_hidden_in_any_spelling(body, options, include_usage):
    output, relay = relayed(body, include_usage=include_usage, **options)
    response = tw.aggregate(output)
    assert response.choices == tw.aggregate(body).choices
    assert relay.usage.to_dict() == USAGE
    assert response.usage == (relay.usage if include_usage else None)


@every_way
def test_an_event_goes_out_as_soon_as_it_is_whole(options):
    relay = tw.Relay(**options)
    for event in [frame(chunk({"content": text})) for text in "abcd"]:
        assert relay.feed(event[:-1]) == b""
        assert len(chunks_of(relay.feed(event[-1:]))) == 1
    assert not relay.done
    assert relay.feed(frame(FINISH) + DONE).endswith(DONE)
    assert relay.done
    assert relay.close() == b""


@every_way
def test_a_keep_alive_comment_goes_out_at_once(options):
    relay = tw.Relay(**options)
    assert relay.feed(b": waiting\n\n").startswith(b":")
    relay.feed(frame(WORDS[0]))
    assert relay.feed(b": waiting\n\n").startswith(b":")


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_buffer_is_taken(kind):
    assert run([kind(BODY)])[0] == BODY


@every_way
@pytest.mark.parametrize(
    "text",
    ['a"b\\', "x\n\ndata: [DONE]\n\n", "\r\0\x1b", "模型🍵\u2028", '","choices":[]}', "x" * 999],
)
def test_a_label_is_text_whatever_it_holds(options, text):
    options = options | {"model": text, "id": text}
    output, _ = relayed(BODY, **options)
    assert {(each["id"], each["model"]) for each in chunks_of(output)} == {(text, text)}
    expected = replace(tw.aggregate(BODY), id=text, model=text)
    assert tw.aggregate(output) == answer(BODY, stream=False, **options) == expected


def test_other_ids_and_models_are_not_changed():
    call = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"model":"m"}'}}
    body = stream(
        chunk({"tool_calls": [call]}, top={"vendor": {"model": "guard", "id": "c"}}), FINISH
    )
    assert answer(body, model="n", id="d") == replace(tw.aggregate(body), model="n", id="d")


@pytest.mark.parametrize(
    "events",
    [
        [{"choices": each["choices"]} for each in WORDS],
        [{"choices": each["choices"], "model": "m", "id": "c"} for each in WORDS],
        [each | {"id": "c" * size, "model": "m" * size} for size, each in enumerate(WORDS)],
        [each | {"id": None, "model": None} for each in WORDS],
    ],
    ids=["absent", "after-the-text", "changing", "null"],
)
def test_labels_are_set_wherever_the_upstream_has_them(events):
    output, _ = relayed(stream(*events), model="n", id="d")
    assert chunks_of(output) == [each | {"model": "n", "id": "d"} for each in events]


def test_json_that_spans_lines_is_renamed():
    lines = json.dumps(WORDS[0], indent=1)
    assert answer(tw.encode_sse(lines) + DONE, model="n").model == "n"


def test_an_escaped_key_is_renamed():
    assert answer(BODY.replace(b'"model"', b'"mod\\u0065l"'), model="n").model == "n"


def test_hiding_usage_drops_its_chunk_and_nothing_else():
    assert relayed(BODY, include_usage=False)[0] == BODY.replace(frame(usage_chunk()), b"")


def test_hidden_usage_on_other_chunks_becomes_null():
    counted = [each | {"usage": {"total_tokens": n}} for n, each in enumerate([*WORDS, FINISH])]
    output, relay = relayed(stream(*counted), include_usage=False)
    assert chunks_of(output) == [each | {"usage": None} for each in counted]
    assert relay.usage.total_tokens == len(WORDS)


@every_way
@pytest.mark.parametrize(
    "last",
    [FINISH | {"usage": USAGE}, FINISH | {"x_groq": {"usage": USAGE}}, usage_chunk()],
    ids=["beside-choices", "in-x-groq", "alone"],
)
def test_asking_for_usage_gives_one_last_chunk_of_it(options, last):
    output, _ = relayed(stream(*WORDS, last), include_usage=True, **options)
    chunks = chunks_of(output)
    assert [each["usage"] for each in chunks if not each["choices"]] == [USAGE]
    assert chunks[-1]["choices"] == []
    assert (output.count(DONE), output.endswith(DONE)) == (1, True)


@every_way
def test_usage_is_never_invented(options):
    output, relay = relayed(stream(*WORDS, FINISH), include_usage=True, **options)
    assert all(each["choices"] for each in chunks_of(output))
    assert relay.usage is tw.aggregate(output).usage is None


@every_way
def test_a_body_always_keeps_its_usage(options):
    assert answer(BODY, stream=False, include_usage=False, **options).usage.to_dict() == USAGE
