"""What a Responses client is told of an aborted answer, and of logprobs beside reasoning."""

import json

import pytest

import tokenwire as tw
from support import chunk, stream


def as_responses(*chunks):
    return json.loads(tw.convert(stream(*chunks), "responses", stream=False))


@pytest.mark.parametrize("cause", ["abort", "cancelled", "repetition"])
def test_an_aborted_answer_is_incomplete(cause):
    for ending in ({"finish": cause}, {"finish": "stop", "native_finish_reason": cause}):
        response = as_responses(chunk({"content": "Hel"}, **ending))
        assert (response["status"], response["output"][0]["status"]) == ("incomplete",) * 2


def test_only_a_chunk_without_any_answer_loses_its_logprobs():
    def scored(token):
        return {"content": [{"token": token, "logprob": -1.0, "bytes": None, "top_logprobs": []}]}

    response = as_responses(
        chunk({"reasoning": "a"}, logprobs=scored("a")),
        chunk({"reasoning": "b", "content": "c"}, logprobs=scored("c"), finish="stop"),
    )
    assert [entry["token"] for entry in response["output"][1]["content"][0]["logprobs"]] == ["c"]
