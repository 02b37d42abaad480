import gc
import json
import random
import re
import weakref

import jiter
import pytest

import tokenwire as tw
from support import cuts, every_cut

TEXTS = [
    '{"city": "Oslo", "days": [1, 22, -3.5e+2, 0, -0, 1E3], "more": {"a": null, "b": [[], {}]}}',
    r'["a\"b\\c\/\b\f\n\r\t", "\u00e9\u6C34\ud83c\udf75", "aé水🍵", "", {"k\u00e9\n": ""}]',
    ' \n{ "a" : [ true , false ] ,\t"b" : 1 }\r\n',
    '{"a": 1, "b": 2, "a": "again", "": {"a": "inner"}}',
    "[NaN, Infinity, -Infinity, 123456789012345678901234567890, 0.1]",
    '"alone"',
    "null",
    "-12.5 ",
]


def expected(prefix):
    """jiter's value, without a last number that may go on."""
    if '"' not in re.sub(r'"(\\.|[^"\\])*"', "", prefix):
        prefix = re.sub(r"-?\d[\d.eE+-]*\Z", "", prefix)
    try:
        return jiter.from_json(prefix.encode(), partial_mode="trailing-strings")
    except ValueError as error:
        assert "EOF" in str(error)
        return None


def is_whole(prefix):
    try:
        json.loads(prefix)
    except ValueError:
        return False
    return not prefix[-1].isdigit()


def check(pieces):
    partial, prefix = tw.PartialJSON(), ""
    for piece in pieces:
        partial.feed(piece)
        prefix += piece
        # A repr also tells 1 from 1.0 and True, and shows the order of keys.
        assert repr(partial.value) == repr(expected(prefix)), prefix
        assert partial.done == is_whole(prefix), prefix
    assert partial.done


def fed(*pieces, **options):
    partial = tw.PartialJSON(**options)
    for piece in pieces:
        partial.feed(piece)
    return partial


def random_value(rng, depth):
    def text():
        return "".join(rng.choices('ab "\\\n\0é水🍵1[{', k=rng.randrange(8)))

    kind = rng.randrange(4 if depth else 2)
    if kind == 0:
        return text()
    if kind == 1:
        return rng.choice([None, True, False, rng.randint(-999, 999), rng.gauss() * 1e20, 2**70])
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    return items if kind == 2 else {text(): item for item in items}


@pytest.mark.parametrize("text", TEXTS)
def test_shows_what_jiter_does_at_every_cut(text):
    for pieces in [*cuts(text), *every_cut(text)]:
        check(pieces)


@pytest.mark.parametrize("seed", range(30))
def test_shows_what_jiter_does_for_random_values(seed):
    rng = random.Random(seed)
    value = [random_value(rng, 3) for _ in range(4)]
    text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
    for pieces in cuts(text):
        check(pieces)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        ('{"a', {}),
        ('{"a": ', {}),
        ('{"a": "', {"a": ""}),
        ('{"a": 12', {}),
        ('{"a": 12,', {"a": 12}),
        ("[tru", []),
        ("[true", [True]),
        ("12", None),
        (r'["a\ud83c', ["a"]),
        (r'["\ud83c", "\ud83cx\udf75\ud83c\n"]', ["\ufffd", "\ufffdx\ufffd\ufffd\n"]),
        ('["\ud83c\udf75", "\ud83c"]', ["🍵", "\ufffd"]),
    ],
)
def test_what_shows(text, value):
    for pieces in [*cuts(text), *every_cut(text)]:
        assert fed(*pieces).value == value


@pytest.mark.parametrize(
    ("text", "wanted", "value"),
    [
        ("`", "a JSON value", None),
        ("[é", "a JSON value", []),
        ("[1,]", "a JSON value", [1]),
        ('{"a":}', "a JSON value", {}),
        ("[1 2", "',' or ']'", [1]),
        ("[1}", "',' or ']'", [1]),
        ('{"a":1]', "',' or '}'", {"a": 1}),
        ('{"a":1,}', "a string", {"a": 1}),
        ("{a", "a string", {}),
        ('{"a"1', "':'", {}),
        ("[01", "the end of a number", []),
        ("[1.5.", "the end of a number", []),
        ("[1.]", "a digit", []),
        ("[-N", "a digit", []),
        ("[1e+,", "a digit", []),
        ("[tx", "the rest of a word such as true", []),
        ('["é\n', "a closing quote", ["é"]),
        (r'["a\x', "a valid escape", ["a"]),
        (r'["a\u00g', "a valid escape", ["a"]),
        ("{} {", "the end of the JSON", {}),
    ],
)
def test_fails_at_the_first_character_that_cannot_be_json(text, wanted, value):
    good, bad = text[:-1], text[-1]
    message = f"invalid JSON, byte {len(good.encode())}: expected {wanted}, found {bad!r}"
    for *pieces, last in every_cut(good):
        partial = fed(*pieces)
        for piece in (last + bad, "", "]"):
            with pytest.raises(ValueError, match=re.escape(message)):
                partial.feed(piece)
        assert (partial.value, partial.done) == (value, False)


def test_a_piece_of_another_type_changes_nothing():
    partial = fed("[1")
    with pytest.raises(TypeError, match="text must be a str, not bytes"):
        partial.feed(b"2")
    partial.feed("]")
    assert partial.value == [1]


def test_lists_and_dicts_grow_in_place():
    partial = fed('{"items": ["a')
    value, items = partial.value, partial.value["items"]
    partial.feed('b", 2], "c": "d')
    assert partial.value is value
    assert (items, value["c"]) == (["ab", 2], "d")


def test_the_caller_may_take_items_out():
    partial = fed('["one", "two", "thr')
    del partial.value[0]
    partial.feed('ee", "fo')
    assert partial.value.pop() == "fo"
    partial.feed('ur", "five"]')
    assert partial.value == ["two", "three", "five"]


def test_a_cycle_through_the_value_is_collected():
    class Marker:
        pass

    partial, marker = fed('{"a": ['), Marker()
    partial.value["a"] += [partial, marker]
    reference = weakref.ref(marker)
    del partial, marker
    gc.collect()
    assert reference() is None


def test_depth_is_bounded():
    partial = fed('[{"a":[', limits=tw.Limits(json_depth=3))
    with pytest.raises(tw.LimitExceededError, match="json_depth"):
        partial.feed("[")


@pytest.mark.parametrize(
    ("start", "piece"), [('"', "x"), ('{"', "x"), ("1", "1"), ("", " "), ("[", "{},")]
)
def test_size_is_bounded(start, piece):
    partial = fed(start, piece * 10, limits=tw.Limits(response_bytes=5000))
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        partial.feed(piece * (5000 if len(piece) == 1 else 100))
