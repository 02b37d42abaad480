"""What a Responses client is told of logprobs beside reasoning."""

import json

import tokenwire as tw
from support import chunk, stream


def as_responses(*chunks):
    return json.loads(tw.convert(stream(*chunks), "responses", stream=False))


def test_only_a_chunk_without_any_answer_loses_its_logprobs():
    def scored(token):
        return {"content": [{"token": token, "logprob": -1.0, "bytes": None, "top_logprobs": []}]}

    response = as_responses(
        chunk({"reasoning": "a"}, logprobs=scored("a")),
        chunk({"reasoning": "b", "content": "c"}, logprobs=scored("c"), finish="stop"),
    )
    assert [entry["token"] for entry in response["output"][1]["content"][0]["logprobs"]] == ["c"]
