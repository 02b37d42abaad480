import json
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tokenwire as tw
from support import RECORDINGS
from tokenwire import protocol as p

STATS = p.Stats(*range(1, 16), "2026-01-01T00:00:00Z", time_since_last_forward_pass_us=7)
TRACE = p.Trace(
    9, [1, 2], p.SystemTime(1700000000, 5000), p.SystemTime(1700000001, 0), 4, 3, 1, [2]
)
TOP = p.TopLogprob("a", -0.5, [97])
ENTRY = p.ChatCompletionTokenLogprob("a", -0.5, [97], [TOP])
STEP = p.StreamingCompletionResponse(
    p.Delta(True, "eos", [1], usage=p.Usage(2, 1), stop_reason=7), p.ChatCompletionLogprobs([ENTRY])
)
FIT = p.PerformanceModel(1.0, 2.0, 3.0, 4.0, 0.5, 1.0)
POINTS = p.ScatterData([1.0], [2.5])

SAMPLES = [
    p.FinishReason.error("x"),
    p.CompletionContext("a", "b"),
    p.ChatTurn("a", "b"),
    p.ChatContext("a", None, [p.ChatTurn("b", "c")]),
    p.PromptType("custom_json", {"any": [1, None]}),
    p.CompletionRequest(p.PromptType("raw", "a"), p.StopConditions(), p.SamplingOptions()),
    p.PreprocessedRequest("m", [1, 2], eos_token_ids=[2], routing={}),
    p.StopConditions(5, 1, ["a"], [2], True, False, [3], [4], 9),
    p.SamplingOptions(n=2, top_k=-1, seed=-5, guided_decoding={"regex": "a+"}),
    p.OutputOptions(1, 2, True, False, True, True, True),
    p.ParsingOptions("think", "hermes", [{"type": "function"}]),
    STEP.delta,
    STEP.delta.usage,
    STEP,
    STEP.logprobs,
    ENTRY,
    TOP,
    p.StreamingResponse("Step", STEP),
    p.Prologue("a", [1]),
    p.Epilogue(),
    p.StreamState("Finished", p.FinishReason.EOS),
    p.Logits("all", [0.5]),
    p.LogProbs("raw", p.Logits("sparse", [(3, 0.5)])),
    p.SequencePositionData(3, p.LogProbs("normalized", p.Logits("all", [0.0]))),
    p.TopTokenLogprob(1, 2, None, -0.5, [255]),
    p.BackendOutput([1], ["a"], "a", -1.0, [-1.0], [[p.TopTokenLogprob(1, 1, "a", -1.0)]], "stop"),
    p.LLMEngineOutput([1], stop_reason="END", output_type="text", engine_data={"a": 1}),
    p.Annotated({"a": 1}, "id", "event", ["comment"]),
    STATS,
    TRACE,
    TRACE.start,
    POINTS,
    FIT,
    p.CalibrationResults(1e12, 1e9, 8, FIT, [TRACE], POINTS, POINTS),
    p.LoadgenResults({7: STATS}, [TRACE]),
]


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
def test_round_trips(value):
    kind = type(value)
    assert kind.from_json(value.to_json()) == value
    assert kind.from_dict(value.to_dict()) == value
    assert json.loads(value.to_json()) == value.to_dict()
    restored = pickle.loads(pickle.dumps(value))
    assert (restored, type(restored)) == (value, kind)
    assert not hasattr(value, "__dict__")


def test_every_public_type_has_a_sample():
    assert {type(value).__name__ for value in SAMPLES} == {n for n in p.__all__ if not n.isupper()}


@pytest.mark.parametrize(
    ("value", "wire"),
    [
        (p.PromptType("token_ids", np.array([1, 2])), {"token_ids": [1, 2]}),
        (p.PromptType("raw", "a"), {"raw": "a"}),
        (p.PromptType("custom_json", None), {"custom_json": None}),
        (
            p.ChatContext("And now?", context=[p.ChatTurn("Hi", "Yes?")]).to_prompt_type(),
            json.loads(
                '{"chat_completion":{"prompt":"And now?","system_prompt":null,'
                '"context":[{"user":"Hi","assistant":"Yes?"}]}}'
            ),
        ),
        (p.StreamingResponse("Initialize"), {"Initialize": None}),
        (p.StreamingResponse("Finalize", p.Epilogue()), {"Finalize": {}}),
        (p.StreamState("Active"), "Active"),
        (p.StreamState("Finished", "error: x"), {"Finished": {"error": "x"}}),
        (p.LogProbs("raw", p.Logits("sparse", [(3, 0.5)])), {"raw": {"sparse": [[3, 0.5]]}}),
        (p.ChatCompletionLogprobs(), {}),
        (p.TopLogprob("a", -1.0, b"a"), {"token": "a", "logprob": -1.0, "bytes": [97]}),
        (TRACE.start, {"secs_since_epoch": 1700000000, "nanos_since_epoch": 5000}),
        (
            p.LoadgenResults({7: STATS}, []),
            {"stats_by_iteration": {"7": STATS.to_dict()}, "traces": []},
        ),
    ],
)
def test_json_shape(value, wire):
    assert json.loads(value.to_json()) == wire
    assert type(value).from_dict(wire).to_dict() == wire


@pytest.mark.parametrize(
    ("kind", "wire", "message"),
    [
        (p.Delta, {}, r"Delta\.is_complete is missing"),
        (p.Delta, [], "Delta must be an object"),
        (p.BackendOutput, {"text": "a"}, "token_ids is missing"),
        (p.BackendOutput, {"token_ids": [1, -1]}, r"token_ids\[1\] must be an integer from 0"),
        (p.BackendOutput, {"token_ids": [True]}, r"token_ids\[0\]"),
        (p.BackendOutput, {"token_ids": [], "finish_reason": "Stop"}, "not 'Stop'"),
        (p.CompletionRequest, {"prompt": {"raw": "a"}}, "stop_conditions is missing"),
        (p.PromptType, {"text": "a"}, "one of token_ids, raw"),
        (p.StreamingResponse, {"step": {}}, "one of Initialize"),
        (p.Logits, {"sparse": [[1]]}, "a list of 2"),
        (p.SystemTime, {"secs_since_epoch": -1, "nanos_since_epoch": 0}, "secs_since_epoch"),
        (p.LoadgenResults, {"stats_by_iteration": {"a": {}}, "traces": []}, "keyed by numbers"),
        (p.ScatterData, {"x": ["1"], "y": []}, r"x\[0\] must be a number"),
    ],
)
def test_bad_json_names_the_field(kind, wire, message):
    with pytest.raises(ValueError, match=message):
        kind.from_dict(wire)


@pytest.mark.parametrize(
    ("constant", "text", "openai"),
    [
        ("EOS", "eos", "stop"),
        ("LENGTH", "length", "length"),
        ("STOP", "stop", "stop"),
        ("CANCELLED", "cancelled", "cancelled"),
        ("CONTENT_FILTER", "content_filter", "content_filter"),
        ("TOOL_CALLS", "tool_calls", "tool_calls"),
        ("FUNCTION_CALL", "function_call", "function_call"),
        ("REPETITION", "repetition", "repetition"),
    ],
)
def test_finish_reasons(constant, text, openai):
    reason = getattr(tw.FinishReason, constant)
    assert reason == str(reason) == f"{reason}" == reason.to_dict() == tw.FinishReason(text) == text
    assert (reason.to_openai(), reason.message) == (openai, None)


def test_error_finish_reason_is_read_in_every_form():
    error = tw.FinishReason.error("out: of memory")
    assert (error, error.message) == ("error: out: of memory", "out: of memory")
    assert error.to_json() == b'{"error":"out: of memory"}'
    assert tw.FinishReason.from_json('"error: out: of memory"') == error
    assert tw.FinishReason("error").message == "unknown error"
    assert tw.FinishReason("abort") == tw.FinishReason.CANCELLED
    with pytest.raises(tw.UpstreamError, match="out: of memory"):
        error.to_openai()


@pytest.mark.parametrize("bad", ["Stop", "error:x", "", 3, {"error": "a", "b": 1}, {"error": 1}])
def test_unknown_finish_reason_is_named(bad):
    with pytest.raises(ValueError) as caught:
        tw.FinishReason(bad)
    assert repr(bad) in str(caught.value)


def test_backend_constructors():
    kind = p.BackendOutput
    steps = [kind.stop(), kind.length(), kind.cancelled(), kind.error("x")]
    reasons = [step.to_dict()["finish_reason"] for step in steps]
    assert reasons == ["stop", "length", "cancelled", {"error": "x"}]
    assert all(step.token_ids == [] for step in steps)
    assert kind(finish_reason="error: x").to_json() == kind.error("x").to_json()


def test_completion_context():
    prompt, system = "Hello, world!", "This is a system prompt."
    context = p.CompletionContext(prompt, system)
    assert (context.prompt, context.system_prompt) == (prompt, system)
    assert p.CompletionContext.with_system_prompt(prompt, system) == context
    assert p.CompletionContext.from_prompt(prompt) == p.CompletionContext(prompt, None)
    assert context.to_prompt_type().to_dict() == {
        "completion": {"prompt": prompt, "system_prompt": system}
    }


def test_empty_response_has_nine_nulls_and_no_logprobs():
    response = p.StreamingCompletionResponse(p.Delta(is_complete=False))
    nulls = "finish_reason token_ids tokens text sequence_length index cum_log_probs err_msg usage"
    assert response.to_dict() == {"delta": {"is_complete": False, **dict.fromkeys(nulls.split())}}
    assert p.StreamingCompletionResponse.from_json(response.to_json()) == response


def test_filled_response_is_written_as_dynamo_writes_it():
    delta = p.Delta(
        True, "length", [101, 102, 103], ["token1", "token2"], "example text", 3, 0, -0.5
    )
    assert p.StreamingCompletionResponse(delta).to_json() == (
        b'{"delta":{"is_complete":true,"finish_reason":"length","token_ids":[101,102,103],'
        b'"tokens":["token1","token2"],"text":"example text","sequence_length":3,"index":0,'
        b'"cum_log_probs":-0.5,"err_msg":null,"usage":null}}'
    )


def test_non_finite_numbers_are_written_as_null_and_read_back():
    text = p.ScatterData([math.inf], [math.nan]).to_json()
    assert text == b'{"x":[null],"y":[null]}'
    assert math.isnan(p.ScatterData.from_json(text).y[0])


def test_system_time():
    assert p.SystemTime.from_ns(1700000000_000005000) == TRACE.start < TRACE.complete
    assert TRACE.start.to_ns() == 1700000000_000005000
    with pytest.raises(ValueError, match="before 1970"):
        p.SystemTime.from_ns(-1)


@pytest.mark.parametrize(
    ("ignore_eos", "eos", "left"), [(True, None, None), (True, [2], [9]), (None, None, [2, 9])]
)
def test_ignore_eos_disables_only_eos(ignore_eos, eos, left):
    stop = tw.StopConditions(8, 1, ["END"], [2, 9], ignore_eos, stop_token_ids=[5])
    stop.apply_ignore_eos(eos)
    assert stop == tw.StopConditions(8, 1, ["END"], left, ignore_eos, stop_token_ids=[5])


@pytest.mark.parametrize("reason", ["tool_calls", "function_call", "repetition"])
def test_the_generators_finish_reasons_are_written_and_read(reason):
    step = p.BackendOutput(finish_reason=reason)
    read = p.BackendOutput.from_json(step.to_json())
    assert read == step
    generator = tw.DeltaGenerator("m", stream=False)
    generator.push(read)
    assert generator.response().choices[0].finish_reason == read.finish_reason.to_openai()


def test_from_json_takes_limits():
    deep = '{"data":' + "[" * 200 + "]" * 200 + "}"
    with pytest.raises(tw.LimitExceededError, match="json_depth"):
        tw.Annotated.from_json(deep)
    assert tw.Annotated.from_json(deep, limits=tw.Limits(json_depth=256)).data


def test_logits_in_arrays_compare():
    def raw(values):
        return p.LogProbs("raw", p.Logits("all", values))

    assert raw(np.array([1.0, 2.0])) == raw(np.array([1.0, 2.0])) == raw([1.0, 2.0])
    assert raw(np.array([1.0, 2.0])) != raw(np.array([1.0, 3.0]))


def test_nan_reads_back_as_none_where_a_float_is_optional():
    step = p.BackendOutput([1], cum_log_probs=math.nan, log_probs=[-math.inf])
    read = p.BackendOutput.from_json(step.to_json())
    assert read.cum_log_probs is None and math.isnan(read.log_probs[0])


def test_force_greedy_sets_temperature_zero():
    options = tw.SamplingOptions(2, 3, 0.1, 0.2, 1.1, 0.7, 0.9, 40, 0.05, True, 1.5, 7)
    options.force_greedy()
    assert options == tw.SamplingOptions(
        n=2, best_of=3, temperature=0, use_beam_search=True, length_penalty=1.5, seed=7
    )


def test_ranges_are_those_of_the_http_layer():
    assert (p.TEMPERATURE_RANGE, p.TOP_P_RANGE) == ((0, 2), (0, 1))
    assert p.FREQUENCY_PENALTY_RANGE == p.PRESENCE_PENALTY_RANGE == (-2, 2)


def test_annotated_constructors():
    assert tw.Annotated.from_data(1).to_dict() == {"data": 1}
    assert tw.Annotated.from_error("x").to_dict() == {"event": "error", "comment": ["x"]}
    note = tw.Annotated.from_annotation("n", {"a": [1, "\n"]})
    assert note.to_dict() == {"event": "n", "comment": ['{"a":[1,"\\n"]}']}
    assert (note.is_event(), note.is_ok(), note.is_err(), note.is_error()) == (1, 1, 0, 0)
    assert note.ok() is note and note.into_result() is None
    assert note.to_sse() == b'event: n\n: {"a":[1,"\\n"]}\n\n'
    with pytest.raises(TypeError):
        tw.Annotated.from_annotation("n", object())


@pytest.mark.parametrize(
    ("wire", "message", "kind"),
    [
        ({"comment": ["a", "b"]}, "a, b", None),
        ({}, "unknown error", None),
        ({"error": {"error_type": "InvalidArgument", "message": "bad"}}, "bad", "InvalidArgument"),
        ({"error": {"error_type": {"Backend": "Down"}, "message": "x"}}, "x", "Backend.Down"),
    ],
)
def test_annotated_errors(wire, message, kind):
    item = tw.Annotated.from_dict({"event": "error", **wire})
    assert item.is_err() and item.is_error() and item.is_event() and not item.is_ok()
    for call in (item.ok, item.into_result, item.transfer(5).into_result):
        with pytest.raises(tw.UpstreamError) as caught:
            call()
        assert (caught.value.message, caught.value.type) == (message, kind)
    with pytest.raises(tw.UpstreamError):
        tw.aggregate(item.to_sse())


def test_annotated_map_data():
    item = tw.Annotated("1", id="i")
    assert item.map_data(int) == tw.Annotated(1, id="i")
    assert item.transfer("x").map_data(int).is_error()
    assert item.transfer(None).map_data(int) == tw.Annotated(id="i")


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(item) for key, item in value.items() if item is not None}


@pytest.mark.parametrize(
    "path", sorted(RECORDINGS.glob("dynamo/*.input.json")), ids=lambda p: p.stem
)
def test_dynamo_recordings_load(path):
    recording = json.loads(path.read_text())
    api = "chat" if "messages" in recording["request"] else "completions"
    request = tw.parse_request(recording["request"], api=api)
    assert request.body == recording["request"]
    for wire in recording["engine_outputs"]:
        if "_raise" not in wire:
            assert without_nulls(p.LLMEngineOutput.from_dict(wire).to_dict()) == wire
    if wire := recording["preprocessed_request"]:
        received = p.PreprocessedRequest.from_dict(wire | {"from_a_later_release": 1})
        assert without_nulls(received.to_dict()) == without_nulls(wire)
        assert request.sampling_options() == received.sampling_options
        for name in ("logprobs", "prompt_logprobs"):
            assert getattr(request.output_options(), name) == getattr(received.output_options, name)
        assert request.annotations == received.annotations


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, tokenwire, tokenwire.protocol, tokenwire.sglang, tokenwire._cli\n"
        "print([name for name in ('numpy', 'asyncio', 'starlette') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
