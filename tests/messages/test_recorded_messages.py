"""Recorded and made-up Messages streams, against their expectations and against Anthropic's SDK."""

import json

import pytest
from message_events import events_of, final_message, without_nulls

import tokenwire as tw
from support import RECORDINGS, cuts, provider_streams

STREAMS = provider_streams("anthropic")


def json_or_text(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def outcome(pieces):
    try:
        response = tw.aggregate(pieces, api="messages")
    except tw.UpstreamError:
        return {"error": "upstream"}
    except tw.TruncatedStreamError:
        return {"error": "truncated"}
    [choice] = response.choices
    calls = [
        {"id": it.id, "name": it.function.name, "arguments": json_or_text(it.function.arguments)}
        for it in choice.message.tool_calls or ()
    ]
    return {
        "text": choice.message.content or "",
        "reasoning": choice.message.reasoning_content or "",
        "calls": calls,
        "finish": choice.finish_reason,
        "prompt_tokens": response.usage.prompt_tokens,
        "completion_tokens": response.usage.completion_tokens,
    }


def expectation(path):
    expected = json.loads(path.with_suffix(".expect.json").read_bytes())
    if path.stem == "compaction":
        # The expectation has the SDK's top-level counts, which leave out the compaction's.
        [compaction, _] = final_message(path.read_bytes())["usage"]["iterations"]
        cached = compaction["cache_read_input_tokens"] + compaction["cache_creation_input_tokens"]
        expected["prompt_tokens"] += compaction["input_tokens"] + cached
        expected["completion_tokens"] += compaction["output_tokens"]
    return expected


@pytest.mark.parametrize("path", STREAMS)
def test_a_recording_gives_its_expectation_however_it_is_cut(path):
    for pieces in cuts(path.read_bytes()):
        assert outcome(pieces) == expectation(path)


def is_finished(path):
    return "error" not in json.loads(path.with_suffix(".expect.json").read_bytes())


finished = pytest.mark.parametrize("path", [it for it in STREAMS if is_finished(*it.values)])


def body_of(source, **options):
    return json.loads(tw.convert(source, stream=False, **options))


@finished
def test_the_body_is_the_sdks_final_message(path):
    frames = path.read_bytes()
    # The SDK raises on OpenRouter's [DONE].
    expected = final_message(frames.partition(b"event: data\n")[0])
    body = without_nulls(body_of(frames))
    # The SDK drops the members of a later usage that it does not know.
    assert body.pop("usage").items() >= expected.pop("usage").items()
    assert body == expected


@finished
def test_writing_a_recording_again_loses_nothing(path):
    frames = path.read_bytes()
    body = tw.convert(frames, stream=False)
    rewritten = tw.convert(frames, stop=tw.StopConditions(stop=["never said"]))
    assert outcome([rewritten]) == expectation(path)
    for written in (rewritten, tw.convert(body)):
        assert body_of(written) == json.loads(body)
        assert final_message(written)["content"] == without_nulls(json.loads(body)["content"])


@finished
def test_text_calls_and_signatures_come_back_from_chat(path):
    def signatures(frames):
        blocks = body_of(frames)["content"]
        return [it for it in blocks if it["type"] in ("thinking", "redacted_thinking")]

    frames = path.read_bytes()
    written = tw.convert(tw.convert(frames, "chat"), "messages")
    events_of(written)
    assert outcome([written]) == expectation(path)
    assert signatures(written) == signatures(frames)


@pytest.mark.parametrize("name", ["text", "stop", "length"])
def test_vllms_stream_gives_its_unstreamed_answer(name):
    path = RECORDINGS / f"vllm-dialects/messages_{name}.sse"
    body = path.with_suffix(".response.json").read_bytes()
    for pieces in cuts(path.read_bytes()):
        assert outcome(pieces) == outcome([body])
    merged = without_nulls(body_of(path.read_bytes()))
    assert merged == {**without_nulls(json.loads(body)), "id": merged["id"]}
