"""Stop strings and parsers on an upstream's text, and all that must survive them."""

import json

import pytest
from relay_support import NEVER, USAGE, answer, received, relayed, scored, text_chunk, usage_chunk

import tokenwire as tw
from support import cases, chunk, every_cut, frame, stream

STOP = tw.StopConditions(stop=["END"])
PARSING = tw.ParsingOptions("think", "hermes")
MARKUP = '<think>hm</think>Sure.<tool_call>{"name":"f","arguments":{"a":1}}</tool_call>'


def said(*pieces, finish="length"):
    texts = [chunk({"content": piece}) for piece in pieces]
    return stream(*texts, chunk(finish=finish), usage_chunk())


@pytest.mark.parametrize("case", cases("stop"))
def test_stop_case(case):
    stop = tw.StopConditions(stop=case["stops"], include_stop_str_in_output=case["include_stop"])
    [choice] = answer(said(*case["pieces"]), stop=stop).choices
    assert (choice.message.content or "", choice.stop_reason) == (case["text"], case["matched"])
    assert choice.finish_reason == ("stop" if case["matched"] else "length")


def test_a_stop_is_found_however_the_text_is_split():
    for pieces in every_cut("an ENd é END more"):
        response = tw.aggregate(tw.convert(said(*pieces), stop=STOP))
        assert response.choices[0].message.content == "an ENd é "
        assert response.usage.to_dict() == USAGE


def test_a_stop_ends_a_completion():
    body = stream(text_chunk("a E"), text_chunk("ND b"), text_chunk("c", "length"))
    [choice] = answer(body, stop=STOP).choices
    assert (choice.text, choice.finish_reason) == ("a ", "stop")


def test_a_stop_applies_to_a_body():
    body = tw.aggregate(said("a END b")).to_json()
    assert answer(body, stop=STOP, stream=False).choices[0].message.content == "a "


def test_each_choice_stops_by_itself():
    pieces = [(0, "aE"), (1, "NDb"), (0, "NDc"), (1, "d"), (0, "e")]
    texts = [chunk({"content": text}, index=index) for index, text in pieces]
    body = stream(*texts, chunk(finish="length"), chunk(index=1, finish="length"))
    ends = [(c.message.content, c.finish_reason) for c in answer(body, stop=STOP).choices]
    assert ends == [("a", "stop"), ("NDbd", "length")]


def test_a_stop_does_not_apply_to_reasoning_or_arguments():
    call = {"index": 0, "id": "t", "function": {"name": "f", "arguments": '"END"'}}
    body = stream(chunk({"reasoning": "END"}), chunk({"tool_calls": [call]}, finish="tool_calls"))
    assert answer(body, stop=STOP) == tw.aggregate(body)


def test_logprobs_after_a_stop_are_dropped():
    tokens = ["a", "b", "END", "c", "d"]
    body = stream(*(chunk({"content": token}, logprobs=scored(token)) for token in tokens))
    kept = answer(body, stop=STOP).choices[0].logprobs.tokens
    assert kept[:2] == ["a", "b"]
    assert not {"c", "d"} & set(kept)


def test_a_cut_after_every_choice_has_stopped_is_no_error():
    output, relay = relayed(frame(chunk({"content": "a END"})) + b'data: {"cho', stop=STOP)
    assert (tw.aggregate(output).choices[0].finish_reason, relay.error) == ("stop", None)


def test_a_cut_before_every_choice_has_stopped_is_an_error():
    body = frame(chunk({"content": "b"}, index=1)) + frame(chunk({"content": "END"}))
    assert isinstance(relayed(body, stop=STOP)[1].error, tw.TruncatedStreamError)


@pytest.mark.parametrize("ending", [b"", frame({"error": {"message": "no"}}), b"data: {\n\n"])
@pytest.mark.parametrize("options", [{"stop": STOP}, {"parsing": PARSING}], ids=["stop", "parsing"])
def test_held_text_precedes_an_error(options, ending):
    text = "a EN" if "stop" in options else "a <tool"
    response, error = received(relayed(frame(chunk({"content": text})) + ending, **options)[0])
    assert (response.choices[0].message.content, type(error)) == (text, tw.UpstreamError)


def test_markup_is_parsed_however_the_text_is_split():
    for pieces in [list(MARKUP), *every_cut(MARKUP)]:
        [choice] = tw.aggregate(tw.convert(said(*pieces, finish="stop"), parsing=PARSING)).choices
        message, [call] = choice.message, choice.message.tool_calls
        assert (message.reasoning_content, message.content) == ("hm", "Sure.")
        assert (call.function.name, json.loads(call.function.arguments)) == ("f", {"a": 1})
        assert (choice.finish_reason, bool(call.id)) == ("tool_calls", True)


def test_parsed_calls_and_the_upstreams_own_stay_apart():
    own = {"index": 0, "id": "t", "function": {"name": "g", "arguments": "{}"}}
    deltas = [{"content": MARKUP}, {"tool_calls": [own]}]
    for ordered in (deltas, deltas[::-1]):
        output = tw.convert(stream(*map(chunk, ordered)), parsing=PARSING)
        calls = tw.aggregate(output).choices[0].message.tool_calls
        found = {call.function.name: json.loads(call.function.arguments) for call in calls}
        assert found == {"f": {"a": 1}, "g": {}}


def test_parsed_markup_keeps_its_logprobs():
    tokens = ["<think>", "hm", "</", "think>", "Hi"]
    body = stream(*(chunk({"content": token}, logprobs=scored(token)) for token in tokens))
    [choice] = answer(body, parsing=PARSING).choices
    assert (choice.message.content, choice.logprobs.tokens) == ("Hi", tokens)


def signed(**fields):
    return chunk({"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]})


CITATION = {"type": "url_citation", "url_citation": {"url": "u", "start_index": 0, "end_index": 1}}
SIGNED_CALL = {"index": 0, "id": "t", "function": {"name": "f", "arguments": "{}"}, "sign": "s"}
SURVIVORS = {
    "logprobs": [chunk({"content": token}, logprobs=scored(token)) for token in ("E", "N", "<")],
    "signatures": [signed(text="a"), signed(text="b"), signed(signature="s")],
    "annotations": [chunk({"annotations": [CITATION]})] * 2,
    "refusal": [chunk({"refusal": "no END"}), chunk({"refusal": " <think>"})],
    "audio": [chunk({"audio": {"id": "a", "data": "AAAA", "transcript": "hi"}})] * 2,
    "token-ids": [chunk({"content": "E"}, token_ids=[1]), chunk({"content": "N"}, token_ids=[2])],
    "calls": [chunk({"tool_calls": [SIGNED_CALL]})],
    "extras": [chunk({"mood": "é"}, score=[1], top={"cost": {"usd": 1}, "service_tier": "flex"})],
    "fingerprint": [chunk(top={"system_fingerprint": "fp"})],
}


@pytest.mark.parametrize("chunks", SURVIVORS.values(), ids=SURVIVORS)
@pytest.mark.parametrize(
    "options",
    [{"stop": NEVER}, {"stop": STOP}, {"parsing": PARSING}, {"stop": STOP, "parsing": PARSING}],
    ids=["never", "held", "parsing", "both"],
)
def test_everything_else_survives(options, chunks):
    body = stream(chunk({"content": "a E"}), *chunks, chunk(finish="length"), usage_chunk())
    assert answer(body, **options) == tw.aggregate(body)


@pytest.mark.parametrize("chunks", SURVIVORS.values(), ids=SURVIVORS)
def test_everything_survives_being_streamed_again(chunks):
    response = tw.aggregate(stream(*chunks, chunk(finish="length"), usage_chunk()))
    assert tw.aggregate(tw.convert(response, include_usage=True)) == response


def test_a_role_survives():
    body = stream(chunk({"role": "tool", "content": "a"}), chunk(finish="stop"))
    assert answer(body, stop=NEVER).choices[0].message.role == "tool"


def test_logprobs_and_ids_end_with_the_token_that_completes_a_stop():
    tokens = ["a", " EN", "D", " later"]
    body = stream(
        chunk({"content": "".join(tokens)}, logprobs=scored(*tokens), token_ids=[1, 2, 3, 4])
    )
    [choice] = answer(body, stop=STOP).choices
    assert (choice.message.content, list(choice.token_ids)) == ("a ", [1, 2, 3])
    assert [row.token for row in choice.logprobs.content] == tokens[:3]


def test_logprobs_that_cannot_be_cut_at_a_stop_are_dropped():
    body = stream(chunk({"content": "a END later"}, logprobs=scored("b", " later")))
    assert b"later" not in relayed(body, stop=STOP)[0]


def test_a_requests_own_stop_conditions_can_be_given_to_its_relay():
    fields = {"max_tokens": 9, "ignore_eos": True, "stop": "END", "stream": True}
    request = tw.parse_request({"model": "m", "prompt": "a"} | fields, api="completions")
    relay = request.relay(stop=request.stop_conditions())
    assert tw.aggregate(relay.feed(said("a END b")) + relay.close()).choices[0].text == "a "
    with pytest.raises(ValueError, match="max_tokens"):
        request.relay(stop=tw.StopConditions(max_tokens=3))
