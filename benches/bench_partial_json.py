"""50 kB of JSON in pieces of 10 bytes, whose value is read after each, against parsing it again."""

import json

import jiter

import tokenwire as tw
from race import OURS, Contender, Race

JITER = "jiter's partial mode"
SIZE, PIECE = 50_000, 10


def race(title, value):
    text = json.dumps(value)
    pieces = [text[start : start + PIECE] for start in range(0, len(text), PIECE)]
    encoded = [piece.encode() for piece in pieces]

    def ours():
        partial = tw.PartialJSON()
        for piece in pieces:
            partial.feed(piece)
            value = partial.value
        return value

    def parse_again():
        so_far = b""
        for piece in encoded:
            so_far += piece
            value = jiter.from_json(so_far, partial_mode="trailing-strings")
        return value

    contenders = {OURS: Contender(ours), JITER: Contender(parse_again)}
    return Race(f"partial JSON: {title}", len(pieces), "piece", contenders)


def small_objects():
    items = [{"id": n, "name": f"item {n}", "done": n % 3 == 0} for n in range(SIZE // 47)]
    return race("small objects", {"items": items})


def long_string():
    line = '    print(f"{name}: {count} of {total}")\n'
    return race("one long string", {"content": line * (SIZE // len(json.dumps(line)[1:-1]))})


def long_plain_string():
    """With nothing to unescape, jiter only scans and copies."""
    words = "It is cold in Oslo. "
    return race("one long string without escapes", {"content": words * (SIZE // len(words))})


RACES = {small_objects: [JITER], long_string: [JITER], long_plain_string: [JITER]}


def test_partial_json(run_entry):
    run_entry()
