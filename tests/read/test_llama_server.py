"""Recordings of llama-server. Each request was sent twice, streamed and not."""

import json
import math

import numpy as np
import pytest

import tokenwire as tw
from support import RECORDINGS, chunks_of, cuts

FOLDER = RECORDINGS / "llama-server"
FORMS = pytest.mark.parametrize("suffix", [".json", ".sse"])
ANSWERS = sorted(path.stem for path in FOLDER.glob("*.json") if path.stem != "toolong")


def recording(name, suffix=".json"):
    return (FOLDER / name).with_suffix(suffix).read_bytes()


def texts(body):
    if "choices" in body:
        return [each.get("text") or each["message"]["content"] for each in body["choices"]]
    return [(body.get("content") or body["output"][0]["content"])[0]["text"]]


def entries_of(name, suffix):
    """Each choice's entries. The two runs agree on tokens, but the cache changes their logprobs."""
    data, rows = recording(name, suffix), {}
    for chunk in chunks_of(data) if suffix == ".sse" else [json.loads(data)]:
        for choice in chunk["choices"]:
            entries = (choice.get("logprobs") or {}).get("content", [])
            rows.setdefault(choice["index"], []).extend(entries)
    return [rows[index] for index in sorted(rows)]


@FORMS
@pytest.mark.parametrize("name", ANSWERS)
def test_the_text_is_that_of_the_body_at_any_cut(name, suffix):
    for pieces in cuts(recording(name, suffix)):
        assert texts(tw.aggregate(pieces).to_dict()) == texts(json.loads(recording(name)))


@FORMS
def test_a_prompt_that_is_too_long(suffix):
    with pytest.raises(tw.UpstreamError, match="exceeds the available context size"):
        tw.aggregate(recording("toolong", suffix))


@FORMS
@pytest.mark.parametrize("name", ["chat", "chat_n2", "chat_post", "comp_ids"])
def test_whole_rollouts(name, suffix):
    rows = entries_of(name, suffix)
    batch = tw.stack_rollouts([recording(name, suffix)], dtype="float64")
    assert batch.token_ids.tolist() == [[entry["id"] for entry in row] for row in rows]
    chances = [[entry.get("prob") or math.exp(entry["logprob"]) for entry in row] for row in rows]
    assert np.allclose(np.exp(batch.logprobs), chances)


@FORMS
@pytest.mark.parametrize(("name", "counted"), [("chat_emoji", 10), ("chat_stop", 5)])
def test_rollouts_with_holes_are_refused(name, counted, suffix):
    data = recording(name, suffix)
    for source in (data, data.replace(b'"usage"', b'"unasked"')):
        with pytest.raises(tw.MalformedStreamError, match=f"the server counted {counted}$"):
            tw.stack_rollouts([source])


@FORMS
def test_probabilities_are_read_as_logprobs(suffix):
    [entries] = entries_of("chat_post", suffix)
    logprobs = tw.aggregate(recording("chat_post", suffix)).choices[0].logprobs
    assert np.allclose(np.exp(logprobs.values), [entry["prob"] for entry in entries])
    top = [[other["prob"] for other in entry["top_probs"]] for entry in entries]
    assert np.allclose(np.exp(logprobs.top_values), top)
