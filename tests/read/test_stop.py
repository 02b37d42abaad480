import random

import pytest

import tokenwire as tw
from support import cases, cuts, every_cut


def naive_match(stops, text, include_stop):
    """What may have been sent once `text` has come, and the match."""
    for end in range(len(text) + 1):
        if ending := [stop for stop in stops if text[:end].endswith(stop)]:
            stop = max(ending, key=len)
            return text[: end if include_stop else end - len(stop)], stop
    held_from = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in stops))
    return text if include_stop else text[: next(held_from, len(text))], None


@pytest.mark.parametrize("case", cases("stop"))
def test_case(case):
    text = "".join(case["pieces"])
    for pieces in (case["pieces"], *cuts(text), *every_cut(text)):
        matcher = tw.StopMatcher(case["stops"], include_stop=case["include_stop"])
        assert "".join(map(matcher.push, pieces)) + matcher.flush() == case["text"]
        assert matcher.matched == case["matched"]


@pytest.mark.parametrize("seed", range(300))
def test_equals_a_naive_search_after_every_piece(seed):
    rng = random.Random(seed)
    letters = rng.choice(["ab", "abc", "aé水", "éè🍵🍶"])
    stops = ["".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(rng.randint(0, 5))]
    text, include_stop = "".join(rng.choices(letters, k=24)), seed % 4 == 0
    for pieces in cuts(text, seed):
        matcher, seen, sent = tw.StopMatcher(stops, include_stop=include_stop), "", ""
        for piece in pieces:
            seen, sent = seen + piece, sent + matcher.push(piece)
            assert (sent, matcher.matched) == naive_match(stops, seen, include_stop)
        assert sent + matcher.flush() == (sent if matcher.matched else text)
        assert matcher.flush() == ""


def test_empty_stop_string_never_matches():
    with pytest.raises(ValueError, match="empty"):
        tw.StopMatcher(["", "#"])


def test_one_string_is_one_stop():
    assert tw.StopMatcher("END").push("N E END") == "N E "


def test_wrong_types_are_named_and_change_nothing():
    with pytest.raises(TypeError, match="stops"):
        tw.StopMatcher([b"x"])
    matcher = tw.StopMatcher(["ab"])
    matcher.push("a")
    with pytest.raises(TypeError, match="text"):
        matcher.push(b"b")
    assert matcher.flush() == "a"
