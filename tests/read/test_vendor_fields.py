"""Fields and shapes that OpenAI does not define, which must come through whole."""

import base64
import itertools
import json

import pytest

import tokenwire as tw
from support import DONE, chunk, cuts, frame, stream


def merged(*chunks):
    """The choice, which must be the same however the stream is given."""
    response = tw.aggregate_chunks(chunks)
    assert all(tw.aggregate(pieces) == response for pieces in cuts(stream(*chunks)))
    assert tw.aggregate(response.to_json()).to_dict() == response.to_dict()
    return response.choices[0]


def merged_field(name, values):
    return merged(*(chunk({name: value}) for value in values)).message.extra[name]


def plain(**choice):
    return tw.aggregate(json.dumps({"choices": [choice]})).choices[0]


@pytest.mark.parametrize("delta", [{}, {"role": "assistant", "content": ""}, {"tool_calls": []}])
@pytest.mark.parametrize(
    "message",
    [
        {"content": "Otters hold hands."},
        {"reasoning_content": "Hm."},
        {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]},
        {"function_call": {"name": "f", "arguments": "{}"}},
    ],
)
def test_an_empty_delta_does_not_hide_the_message(delta, message):
    assert plain(message=message, delta=delta) == plain(message=message) != plain(message={})


def test_a_message_beside_a_delta_counts_only_when_the_delta_is_empty():
    pairs = [("a", "a"), ("b", "ignored"), ("", "ab"), ("c", "abc"), ("", "abcd")]
    chunks = [chunk({"content": new}, message={"content": whole}) for new, whole in pairs]
    chunks.append(chunk({"annotations": [{"n": 1}]}, message={"content": "abcd"}, finish="stop"))
    assert merged(*chunks).message == tw.Message(content="abcd", annotations=[{"n": 1}])
    assert tw.aggregate("\n".join(map(json.dumps, chunks))) == tw.aggregate_chunks(chunks)


@pytest.mark.parametrize("answer", [{"bird": "wren", "count": 2}, {}, [1, 2], [{"bird": "é"}]])
def test_json_content_becomes_its_text(answer):
    assert json.loads(plain(message={"content": answer}).message.content) == answer
    assert json.loads(merged(chunk({"content": answer})).message.content) == answer


def test_nulls_are_padding():
    first, last = chunk({"content": "No"}), chunk({"content": "rth"}, finish="stop")
    assert merged(None, first, None, last, None).message.content == "North"
    padded = [{"choices": [None]}, chunk({"tool_calls": [None]})]
    assert merged(first, *padded, last).message == tw.Message(content="North")
    with pytest.raises(tw.TruncatedStreamError):
        tw.aggregate(frame(first) + frame(None))


def test_token_ids_of_deltas_are_collected_unless_the_choice_lists_them():
    ids = [None, 310, 77, -1, 0]
    assert merged(*(chunk({"token_id": id}) for id in ids)).token_ids == [310, 77, 0]
    both = [chunk({"token_id": id}, token_ids=[id]) for id in (1, 2, 3)]
    assert merged(*both).token_ids == [1, 2, 3]


def thinking(text, signature=None):
    return {"type": "thinking", "thinking": text} | (
        {} if signature is None else {"signature": signature}
    )


def redacted(data):
    return {"type": "redacted_thinking", "data": data}


def detail(kind="text", index=0, **members):
    return {"type": f"reasoning.{kind}", "index": index, **members}


@pytest.mark.parametrize(
    ("pieces", "blocks"),
    [
        ([thinking("a", ""), thinking("b", ""), thinking("", "s")], [thinking("ab", "s")]),
        ([thinking("a"), thinking("a"), thinking("b", "s")], [thinking("aab", "s")]),
        ([thinking("a"), thinking("b"), thinking("ab", "s")], [thinking("ab", "s")]),
        ([thinking("a"), {"signature": "s"}, {"signature": "s"}], [thinking("a", "s")]),
        (
            [thinking("a"), thinking("", "s"), thinking("b"), thinking("", "t")],
            [thinking("a", "s"), thinking("b", "t")],
        ),
        ([thinking("", "s"), thinking("", "t")], None),
        ([thinking("a"), redacted("x"), redacted("y"), thinking("b")], None),
        ([detail("encrypted", id="1", data="x"), detail("encrypted", id="2", data="y")], None),
        ([detail("encrypted", data="x"), detail("encrypted", data="y")], None),
        (
            [detail("encrypted", id="1", data="x"), detail("encrypted", id="1", data="y")],
            [detail("encrypted", id="1", data="y")],
        ),
        (
            [detail(id="1", text="a"), detail(id="2", text="b"), detail(id="1", text="c")],
            [detail(id="1", text="ac"), detail(id="2", text="b")],
        ),
        (
            [detail(text="a"), detail(index=1, text="b"), detail(text="c", id="1")],
            [detail(text="ac", id="1"), detail(index=1, text="b")],
        ),
        (
            [detail(text="a"), detail(signature="s"), detail(text="b"), detail(signature="t")],
            [detail(text="a", signature="s"), detail(text="b", signature="t")],
        ),
        (["a", thinking("b"), 7], None),
    ],
)
@pytest.mark.parametrize("name", ["thinking_blocks", "reasoning_details"])
def test_reasoning_blocks(name, pieces, blocks):
    """Where `blocks` is None, each piece is a block of its own."""
    assert merged_field(name, ([piece] for piece in pieces)) == (blocks or pieces)
    assert plain(message={name: pieces}).message.extra[name] == pieces


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("reasoning_text", ["Add ", "both."], "Add both."),
        ("reasoning_opaque", ["x", "x", None], "x"),
        ("citations", [["a"], ["b"], ["a", "b", "c"]], ["a", "b", "c"]),
        ("citations", [[1], [12], [1, 12]], [1, 12]),
        (
            "reasoning_items",
            [[{"id": "1"}], [{"id": "2", "summary": []}], [{"id": "1", "encrypted_content": "x"}]],
            [{"id": "1", "encrypted_content": "x"}, {"id": "2", "summary": []}],
        ),
        (
            "provider_specific_fields",
            [{"citation": {"cited_text": text}} for text in "aab"],
            {"citations": [{"cited_text": text} for text in "aab"]},
        ),
        (
            "provider_specific_fields",
            [
                {"web_search_results": [1], "thought_signatures": ["s"], "container": "a"},
                {"web_search_results": [1, 2], "thinking_blocks": [thinking("a")]},
                {"thought_signatures": ["t"], "thinking_blocks": [thinking("b")], "container": "b"},
            ],
            {
                "web_search_results": [1, 2],
                "thought_signatures": ["s", "t"],
                "thinking_blocks": [thinking("ab")],
                "container": "b",
            },
        ),
    ],
)
def test_fields_that_come_in_pieces(name, values, expected):
    assert merged_field(name, values) == expected


def test_the_harshest_verdict_in_each_category_wins_in_any_order():
    def rated(severity, filtered=False):
        return {"filtered": filtered, "severity": severity}

    def listed(**flags):
        details = [{"id": id, "filtered": flag} for id, flag in flags.items()]
        return {"filtered": any(flags.values()), "details": details}

    copied = {"detected": True, "citation": {"license": "MIT"}}
    verdicts = [
        {"hate": rated("safe"), "violence": rated("low"), "custom_blocklists": listed(a=True)},
        {"hate": rated("high", True), "violence": rated("safe"), "protected_material_code": copied},
        {"hate": rated("medium"), "protected_material_code": {"detected": False}},
        {"sexual": rated("safe"), "custom_blocklists": listed(a=False, b=False)},
    ]
    for order in itertools.permutations(verdicts):
        chunks = [chunk({"content": "w"}, content_filter_results=each) for each in order * 2]
        assert merged(*chunks).extra["content_filter_results"] == {
            "hate": rated("high", True),
            "violence": rated("low"),
            "sexual": rated("safe"),
            "protected_material_code": copied,
            "custom_blocklists": listed(a=True, b=False),
        }


def audio(*pieces):
    body = b"".join(frame(chunk({"audio": {"data": piece}})) for piece in pieces) + DONE
    return tw.aggregate(body).choices[0].message.audio.data


def test_audio_pieces_of_any_length_become_one_base64_text():
    for lengths in itertools.product(range(1, 6), repeat=3):
        pieces = [bytes(range(250, 250 + length)) for length in lengths]
        spelled = [base64.b64encode(piece).decode() for piece in pieces]
        expected = base64.b64encode(b"".join(pieces)).decode()
        assert audio(*spelled) == audio(*"".join(spelled)) == expected


def test_audio_that_is_not_base64_is_only_joined():
    assert audio("<a=", "b>") == "<a=b>"
