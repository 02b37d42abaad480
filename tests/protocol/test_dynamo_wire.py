"""The types hold what Dynamo 1.6.1 sends, and write what it can read."""

import json
import math

import pytest

import tokenwire as tw
from tokenwire import protocol as p
from tokenwire.sglang import StreamReader

LINK = {"trace_id": "t", "span_id": "s"}
REQUEST = {
    "model": "m",
    "token_ids": [1],
    "prompt_embeds": "AAAA",
    "multi_modal_data": {"image_url": [{"Url": "data:,"}, {"UuidOnly": "u"}]},
    "multi_modal_uuids": {"image_url": [None, "u"]},
    "mm_routing_info": {"routing_token_ids": [1], "block_mm_infos": [None]},
    "routing": {"dp_rank": 0},
    "prefill_result": {"disaggregated_params": None},
    "encoder_result": {},
    "migration_link": LINK,
    "bootstrap_info": {"bootstrap_host": "h", "bootstrap_port": 1, "bootstrap_room": 2**64 - 1},
    "extra_args": ["any JSON"],
    "kv_hint": {"a": 1},
    "require_reasoning": True,
    "router": {"a": 1},
    "agent_context": {"a": 1},
    "image_cache_scope": "s",
    "mm_processor_kwargs": {"fps": 1},
    "media_io_kwargs": {"video": {}},
    "request_timestamp_ms": 1.5,
    "_HEALTH_CHECK": True,
}
STEP = {
    "token_ids": [6],
    "tokens": [None],
    "finish_reason": "stop",
    "stop_reason": [5, 6],
    "worker_trace_link": LINK,
    "routing_data": {"token_ids": [1]},
    "jailed_text": "EN",
}


@pytest.mark.parametrize(
    ("kind", "wire"),
    [
        (p.PreprocessedRequest, REQUEST),
        (p.BackendOutput, STEP),
        (p.LLMEngineOutput, STEP),
        (p.Delta, {"is_complete": True, "stop_reason": [5, 6]}),
    ],
)
def test_no_field_is_lost(kind, wire):
    written = json.loads(kind.from_dict(wire).to_json())
    assert {key: written.get(key) for key in wire} == wire


def test_a_request_needs_only_its_ids_which_may_be_packed():
    for ids in ([1, 258], b"\1\0\0\0\2\1\0\0"):
        read = p.PreprocessedRequest.from_dict({"token_ids": ids})
        assert read == p.PreprocessedRequest("", [1, 258])
    with pytest.raises(ValueError, match="token_ids must be four bytes for each id"):
        p.PreprocessedRequest.from_dict({"token_ids": b"\1"})


def test_what_dynamo_requires_is_never_null():
    step = p.BackendOutput([1, 2], top_logprobs=[[p.TopTokenLogprob(1, 1, None, -math.inf)]])
    assert step.to_dict()["tokens"] == [None, None]
    assert step.to_dict()["top_logprobs"][0][0]["logprob"] == -9999
    assert p.LLMEngineOutput([1]).to_dict()["tokens"] is None
    request = p.CompletionRequest(p.PromptType("raw", "a"), p.StopConditions(), p.SamplingOptions())
    assert request.to_dict()["output_options"] == {}
    for options in (None, p.OutputOptions()):
        request.output_options = options
        assert p.CompletionRequest.from_json(request.to_json()) == request


def test_unset_tokens_equal_only_their_json_form():
    assert p.BackendOutput([1]) == p.BackendOutput([1], [None])
    for other in (p.BackendOutput([1], ["a"]), p.BackendOutput([2]), p.LLMEngineOutput([1]), None):
        assert p.BackendOutput([1]) != other


@pytest.mark.parametrize("kind", [p.BackendOutput, p.LLMEngineOutput, p.Delta])
@pytest.mark.parametrize("reason", ["tool_calls", "function_call", "repetition"])
def test_a_reason_that_dynamo_lacks_goes_beside_a_stop(kind, reason):
    step = kind(finish_reason=reason)
    wire = step.to_dict()
    assert (wire["finish_reason"], wire.pop("native_finish_reason")) == ("stop", reason)
    assert kind.from_json(step.to_json()) == step
    assert kind.from_dict(wire | {"finish_reason": reason}) == step


def test_json_of_the_first_release_still_opens():
    assert p.BackendOutput.from_json('{"token_ids":[1],"tokens":null}').tokens is None
    text = '{"prompt":{"raw":"a"},"stop_conditions":{},"sampling_options":{},"mdc_sum":null}'
    assert p.CompletionRequest.from_json(text).output_options is None


def test_natively_built_steps_have_the_later_fields():
    [step] = StreamReader().feed(tw.encode_sse('{"output_ids":[1],"meta_info":{}}'))
    assert (step.routing_data, step.jailed_text) == (None, None)
