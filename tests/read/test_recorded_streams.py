import json
import pickle

import pytest
from openai import types
from openai.types import chat

import tokenwire as tw
from support import (
    RECORDINGS,
    at,
    cases,
    cuts,
    provider_streams,
    strict_json,
    xfail_if_unreadable_as_a_body,
)

ERRORS = {
    "upstream": tw.UpstreamError,
    "malformed": tw.MalformedStreamError,
    "truncated": tw.TruncatedStreamError,
}
VLLM = sorted((RECORDINGS / "vllm").glob("*.sse"))
DYNAMO = sorted(p for p in (RECORDINGS / "dynamo").iterdir() if ".input" not in p.name)


def outcome(pieces, api="auto"):
    try:
        return tw.aggregate(pieces, api=api), None
    except tw.StreamError as error:
        return error.partial, (type(error), str(error))


def same_at_every_cut(body, api="auto"):
    first, *others = (outcome(pieces, api) for pieces in cuts(body))
    assert all(other == first for other in others)
    assert pickle.loads(pickle.dumps(first[0])) == first[0]
    return first


def check(body, expected, error):
    response, failure = same_at_every_cut(body)
    assert (failure and failure[0]) == ERRORS.get(error)
    wire = response.to_dict()
    assert {path: at(wire, path) for path in expected} == expected
    assert strict_json(response.to_json()) == wire


@pytest.mark.parametrize("path", provider_streams("chat", "completions"))
def test_provider_stream(path):
    expected = json.loads(path.with_suffix(".expect.json").read_bytes())
    error = expected.pop("error", None)
    check(path.read_bytes(), expected, error)


@pytest.mark.parametrize("case", cases("aggregate"))
def test_case(case):
    check(case["body"].encode(), case.get("expect", {}), case.get("error"))


@pytest.mark.parametrize("path", provider_streams("anthropic", "responses"))
def test_a_named_api_refuses_others_by_name(path):
    _, (kind, message) = same_at_every_cut(path.read_bytes(), "chat")
    name = "Anthropic" if path.parent.name == "anthropic" else "Responses"
    assert (kind is tw.MalformedStreamError and name in message) or (
        kind is tw.UpstreamError and "error" in path.stem
    )


@pytest.mark.parametrize("path", VLLM, ids=lambda path: path.stem)
def test_vllm_stream_equals_its_non_streaming_response(path):
    streamed, failure = same_at_every_cut(path.read_bytes())
    body = path.with_suffix(".response.json").read_bytes()
    plain, plain_failure = same_at_every_cut(body)
    assert failure is plain_failure is None
    sent = json.loads(body)
    for response in (streamed, plain):
        assert response.usage.completion_tokens == sent["usage"]["completion_tokens"]
        for ours, theirs in zip(response.to_dict()["choices"], sent["choices"], strict=True):
            for key in ("text", "finish_reason", "stop_reason", "token_ids"):
                assert ours.get(key) == theirs.get(key)
            if "message" in theirs:
                assert ours["message"]["content"] == theirs["message"]["content"]
    for ours, theirs, wire in zip(streamed.choices, plain.choices, sent["choices"], strict=True):
        assert (ours.logprobs is None) == (wire["logprobs"] is None)
        if ours.logprobs:
            assert ours.logprobs.tokens == theirs.logprobs.tokens
            assert ours.logprobs.values == pytest.approx(
                theirs.logprobs.values, abs=1e-3, nan_ok=True
            )


@pytest.mark.parametrize("path", DYNAMO, ids=lambda path: path.name)
def test_dynamo_recording(path):
    response, failure = same_at_every_cut(path.read_bytes())
    assert (failure and failure[0]) == (tw.UpstreamError if "error" in path.name else None)
    if not failure:
        assert all(choice.finish_reason for choice in response.choices)


def test_dynamo_annotations_are_side_events():
    aggregator = tw.DeltaAggregator()
    aggregator.feed((RECORDINGS / "dynamo/chat-annotations.sse").read_bytes())
    events = {event.event: json.loads(event.comments[0]) for event in aggregator.events}
    assert events["formatted_prompt"].startswith("<|im_start|>")
    assert json.loads(events["token_ids"])[0] == 1


@pytest.mark.parametrize("path", [*VLLM, *provider_streams("chat", "completions")])
def test_response_validates_as_the_openai_type_and_reads_back(path, request):
    response, failure = outcome([path.read_bytes()])
    if failure:
        assert failure[0] is tw.UpstreamError
        return
    xfail_if_unreadable_as_a_body(request, response)
    again = tw.aggregate(response.to_json())
    assert again.to_dict() == response.to_dict()
    # The SDK's types require a finish reason, and have no place for an echoed token's null.
    lacking = not all(choice.finish_reason for choice in response.choices) or "echo" in path.stem
    if not lacking and (path in VLLM or path.stem.startswith(("openai", "vllm"))):
        model = chat.ChatCompletion if response.object == "chat.completion" else types.Completion
        assert model.model_validate(response.to_dict()).id == response.id


@pytest.mark.parametrize("path", [*VLLM, *provider_streams("chat")])
def test_decoded_chunks_and_deltas_agree_with_the_bytes(path):
    body = path.read_bytes()
    response, failure = outcome([body])
    decoder = tw.SSEDecoder()
    events = decoder.feed(body) + decoder.flush()
    chunks = [json.loads(event.data) for event in events if event.data != "[DONE]"]
    if failure:
        with pytest.raises(tw.UpstreamError):
            tw.aggregate_chunks(chunks)
        return
    assert tw.aggregate_chunks(chunks) == response
    is_chat = response.object == "chat.completion"
    if path in VLLM or path.stem.startswith("openai"):
        model = chat.ChatCompletionChunk if is_chat else types.Completion
        assert tw.aggregate_chunks(model.construct(**each) for each in chunks) == response

    deltas = tw.DeltaAggregator().deltas(body)
    for choice in response.choices:
        ours = [delta for delta in deltas if delta.index == choice.index]
        text = choice.message.content if is_chat else choice.text
        assert "".join(delta.content or "" for delta in ours) == (text or "")
        pieces = [call for delta in ours for call in delta.tool_calls or ()]
        for position, call in enumerate((is_chat and choice.message.tool_calls) or ()):
            arguments = "".join(p.function.arguments for p in pieces if p.index == position)
            assert arguments == call.function.arguments
