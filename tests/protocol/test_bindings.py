"""What the bindings must keep intact while they convert."""

import math
from collections import UserDict

import pytest

import tokenwire as tw
from support import chunk, stream


def interrupt(*_):
    raise KeyboardInterrupt


def interrupting(method, base=object):
    return type("Given", (base,), {method: interrupt})()


class InterruptsOnce:
    """Interrupts the first check of its class, and is an empty list after that."""

    interrupted = False

    @property
    def __class__(self):
        if not self.interrupted:
            self.interrupted = True
            raise KeyboardInterrupt
        return InterruptsOnce

    def __iter__(self):
        return iter([])


@pytest.mark.parametrize(
    "call",
    [
        lambda: tw.Vocabulary.from_bytes(interrupting("__iter__")),
        lambda: tw.Vocabulary.from_bytes(interrupting("items", UserDict)),
        lambda: tw.Vocabulary.from_bytes(InterruptsOnce()),
        lambda: tw.Vocabulary.from_bytes({b"a": interrupting("__index__")}),
        lambda: tw.Vocabulary.from_bytes([b"a"], special=interrupting("__iter__")),
        lambda: tw.Vocabulary.from_file(interrupting("__fspath__")),
        lambda: tw.Vocabulary.from_tokenizer(interrupting("to_str")),
        lambda: tw.encode_sse("a", retry=interrupting("__index__")),
    ],
)
def test_an_interrupt_stays_an_interrupt(call):
    with pytest.raises(KeyboardInterrupt):
        call()


@pytest.mark.parametrize(
    ("alternatives", "expected"),
    [
        ([("a", -3), ("b", 0), ("a", -1)], {"a": -1.0, "b": 0.0}),
        ([('"\n水', -0.1), ("", -1e-300)], {'"\n水': -0.1, "": -1e-300}),
        ([("a", None), ("b", -math.inf), ("c", -9999)], {"a": None, "b": -math.inf, "c": -9999.0}),
        ([('"', -1), ('"', -2), ("b", None)], {'"': -1.0, "b": None}),
        ([("a", None), ("a", -2), ("a", -math.inf)], {"a": -2.0}),
    ],
)
def test_the_legacy_map_keeps_the_likeliest_of_each_spelling(alternatives, expected):
    top = [{"token": token, "logprob": logprob} for token, logprob in alternatives]
    rows = {"content": [{"token": "a", "logprob": -1, "top_logprobs": top}]}
    logprobs = tw.aggregate(stream(chunk({"content": "a"}, logprobs=rows))).choices[0].logprobs
    assert repr(logprobs.top_logprobs) == repr([expected])


def test_a_tokenizer_file_in_a_legacy_encoding_is_refused(tmp_path):
    text = '{"model": {"type": "BPE", "vocab": {"café": 0}}, "decoder": {"type": "Fuse"}}'
    (tmp_path / "tokenizer.json").write_text(text, "cp1252")
    with pytest.raises(ValueError, match=r"tokenizer\.json.*0xe9.*UTF-8"):
        tw.Vocabulary.from_file(tmp_path)
