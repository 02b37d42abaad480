"""The three options that keep a stop's text mean the same, wherever one of them is given."""

import pytest

import tokenwire as tw
from support import chunk, stream
from tokenwire import protocol

KEY = "include_stop_str_in_output"
VOCABULARY = tw.Vocabulary.from_bytes([b"a", b"!", b"b"])
STOPS = pytest.mark.parametrize("stop", [{"stop": ["!"]}, {"stop_token_ids": [1]}], ids=str)


def text(generator):
    frames = generator.step([0, 1, 2]) + generator.close()
    return tw.aggregate(frames).choices[0].message.content


@STOPS
@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, None),
        ({KEY: False}, False),
        ({"no_stop_trim": False}, False),
        ({KEY: True}, True),
        ({"no_stop_trim": True}, True),
        ({KEY: False, "no_stop_trim": True}, True),
        ({KEY: True, "no_stop_trim": False}, True),
    ],
)
def test_either_field_of_a_request_sets_all_three(stop, fields, kept):
    turn = {"role": "user", "content": "Hi"}
    request = tw.parse_request({"model": "m", "messages": [turn], "stream": True} | stop | fields)
    assert request.stop_conditions().include_stop_str_in_output is kept
    assert request.sampling_options().include_stop_str_in_output is kept
    assert request.output_options().no_stop_trim is kept
    expected = "a!" if kept else "a"
    assert text(request.response_generator(VOCABULARY)) == expected
    if "stop" in stop:
        relay = request.relay(stop=request.stop_conditions())
        relayed = relay.feed(stream(chunk({"content": "a!b"}, finish="length"))) + relay.close()
        assert tw.aggregate(relayed).choices[0].message.content == expected


@STOPS
@pytest.mark.parametrize(
    ("kind", "prompt"),
    [
        (protocol.PreprocessedRequest, {"token_ids": [0]}),
        (protocol.CompletionRequest, {"prompt": {"raw": "a"}}),
    ],
)
@pytest.mark.parametrize(
    ("options", "key"),
    [("stop_conditions", KEY), ("sampling_options", KEY), ("output_options", "no_stop_trim")],
)
def test_a_generator_follows_each_option_of_dynamos_requests(stop, kind, prompt, options, key):
    wire = {"stop_conditions": dict(stop), "sampling_options": {}, "output_options": {}} | prompt
    wire[options][key] = True
    request = kind.from_dict(wire)
    given = {"stop": request.stop_conditions, "output": request.output_options}
    assert text(tw.DeltaGenerator("m", vocabulary=VOCABULARY, **given)) == "a!"
    written = request.to_dict()
    assert KEY not in written["stop_conditions"]
    assert written["sampling_options"].get(KEY, False) == (key == KEY)
    assert kind.from_dict(written) == request


def test_a_request_leaves_the_options_that_it_was_given_alone():
    shared, sampling = tw.StopConditions(), tw.SamplingOptions(include_stop_str_in_output=True)
    request = protocol.PreprocessedRequest("m", [0], shared, sampling)
    assert request.stop_conditions.include_stop_str_in_output
    assert shared == tw.StopConditions()
