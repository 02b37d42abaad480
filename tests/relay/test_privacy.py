"""What a client is not shown: the upstream's name and bytes, reasoning, the gateway's request."""

import json
from typing import get_args

import pytest
from relay_support import NEVER, USAGE, relayed, run, scored

import tokenwire as tw
from support import chunk, cuts, frame, stream
from tokenwire._types.apis import WrittenApi

NAME = "acme/Zeta-9-2031-04-05"
APIS = get_args(WrittenApi)
WAYS = [{}, {"stop": NEVER}, *({"to": api} for api in APIS)]
HIDING = tw.ParsingOptions("think", include_reasoning=False)


def named(delta=None, **options):
    return chunk(delta, top={"model": NAME} | options.pop("top", {}), **options)


def message(**members):
    head = {"id": "m1", "type": "message", "role": "assistant", "model": NAME}
    usage = {"input_tokens": 1, "output_tokens": 1}
    content = [{"type": "text", "text": "a"}]
    return head | {"content": content, "stop_reason": "end_turn", "usage": usage} | members


def outputs(body, **options):
    return [run(reads, **options)[0] for reads in cuts(body)]


TEXT, STOP = named({"content": "a"}), named(finish="stop")
FALLBACK = {"type": "fallback", "from": {"model": "Zeta-8"}, "to": {"model": NAME}}
ATTEMPTS = {"input_tokens": 1, "output_tokens": 1, "iterations": [{"model": "Zeta-8"}]}
NAMING = {
    "error": stream(TEXT, {"error": {"message": f"{NAME} is busy", "param": NAME}}),
    "short name": stream(TEXT, {"error": {"message": "Zeta-9 is busy.", "code": "Zeta-9_busy"}}),
    "escaped": frame(TEXT) + b'data: {"error":{"message":"\\u005aeta-9 is busy"}}\n\n',
    "error first": stream({"error": {"message": "The model `Zeta-9` does not exist"}}),
    "error body": b'{"error":{"message":"Rate limit reached for Zeta-9 in organization o"}}',
    "error in text": frame(TEXT) + b"event: error\ndata: Zeta-9 crashed\n\n",
    "comment": frame(TEXT) + b": waiting for Zeta-9\n\n" + stream(STOP),
    "fixed field": stream(*[named({"content": "a"}, top={"route": [NAME]})] * 4, STOP),
    "changing field": stream(
        *[named({"content": "a"}, top={"node": it}) for it in [*"abcdef", NAME, "g"]], STOP
    ),
    "usage": stream(TEXT, named(finish="stop", top={"usage": USAGE | {"billed_as": NAME}})),
    "key": stream(TEXT, named(finish="stop", top={"usage": USAGE | {"costs": {NAME: 1}}})),
    "attempts": json.dumps(message(usage=ATTEMPTS)).encode(),
    "fallback": json.dumps(message(content=[FALLBACK, {"type": "text", "text": "a"}])).encode(),
    "bad number": stream(named({"content": "a"}, logprobs=scored("a"))).replace(b"-0.5", b"-05"),
}


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("body", NAMING.values(), ids=NAMING)
def test_the_upstreams_model_is_named_nowhere(body, way):
    for output in outputs(body, model="ours", **way):
        assert output and b"eta-" not in output
    if tw.convert(body).count(b'"error"') == 0 and b"crashed" not in body:
        assert b"eta-" not in tw.convert(body, model="ours", stream=False, **way)


@pytest.mark.parametrize(
    "text",
    [
        "Model @ does not exist",
        "Invalid model: @. Choose another",
        "Invalid name passed in model=@",
        "@ is not a valid model ID",
        "'@' does not support tools",
        "No endpoints found for @.",
        "The deployment @ is unavailable",
        "This model's limit for org-7 is reached, so 'model' is of no use for tool_choice or JSON",
    ],
)
def test_an_error_that_comes_first_loses_only_what_looks_like_a_model(text):
    output = tw.convert(stream({"error": {"message": text.replace("@", NAME)}}), model="ours")
    assert json.dumps(text.replace("@", "ours")).encode() in output


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_requests_relay_knows_the_name_that_was_sent(api):
    body = {"model": "ours", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    request = tw.parse_request(body | {"stream": True}, api=api)
    request.to_json("chat", model="zeta")
    relay = request.relay(model="ours")
    output = relay.feed(stream({"error": {"message": "We took zeta down"}})) + relay.close()
    assert b"We took ours down" in output


@pytest.mark.parametrize("way", WAYS[:2], ids=str)
def test_the_models_words_and_the_operators_error_keep_the_name(way):
    call = {"index": 0, "id": "c", "function": {"name": "Zeta-9", "arguments": '{"a":"Zeta-9"}'}}
    says = [named({"content": "Zeta-9"})] * 4
    body = stream(*says, named({"tool_calls": [call]}), {"error": {"message": "Zeta-9 is busy"}})
    output, relay = relayed(body, model="ours", **way)
    with pytest.raises(tw.UpstreamError, match="ours is busy") as raised:
        tw.aggregate(output)
    told = raised.value.partial.choices[0].message
    assert told.content == "Zeta-9" * 4
    assert told.tool_calls[0].function == tw.FunctionCall("Zeta-9", '{"a":"Zeta-9"}')
    assert "Zeta-9 is busy" in str(relay.error)


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(
    "body",
    [
        b"connect error to 10.0.3.7",
        b'{"peer":"10.0.3.7"}',
        frame(TEXT) + b"data: lost 10.0.3.7\n\n",
        b'{"choices":[{"message":{},"finish_reason":"stop"}]}{"peer":"10.0.3.7"}',
    ],
)
def test_malformed_bytes_are_quoted_only_to_the_operator(body, way):
    output, relay = run([body], **way)
    assert b"expected" in output and b"10.0.3.7" not in output
    assert "10.0.3.7" in str(relay.error)


def tokens(*pieces, key="content", **delta):
    ids = [1000 + len(piece) for piece in pieces]
    return chunk({key: "".join(pieces)} | delta, logprobs=scored(*pieces), token_ids=ids)


PIECES = ["<think>", "hidden!!!", "</think>", "o", "kay"]
DETAILS = [{"type": "reasoning.text", "text": "hidden!!!"}]
REASONING = {
    "a token a chunk": map(tokens, PIECES),
    "one chunk": [tokens(*PIECES)],
    "in one token": [tokens("<think>hidden!!!</think>"), tokens("o", "kay")],
    "with the opener": [tokens("<think>hidden!!!"), tokens("</think>", "o"), tokens("kay")],
    "parsed upstream": [
        tokens("hidden!!!", key="reasoning", reasoning_details=DETAILS),
        tokens("o", "kay"),
    ],
    "parsed upstream in one chunk": [
        tokens(*PIECES) | {"choices": [tokens(*PIECES)["choices"][0] | {"delta": delta}]}
        for delta in [{"reasoning": "hidden!!!", "content": "okay"}]
    ],
}


@pytest.mark.parametrize("body", [stream(*it, STOP) for it in REASONING.values()], ids=REASONING)
def test_hidden_reasoning_leaves_only_the_answers_logprobs_and_ids(body):
    output, _ = relayed(body, parsing=HIDING)
    [choice] = tw.aggregate(output).choices
    assert b"hidden" not in output and choice.message.content == "okay"
    assert [row.token for row in choice.logprobs.content] == ["o", "kay"]
    assert list(choice.token_ids) == [1001, 1003]


@pytest.mark.parametrize(
    "members",
    [
        {"response_token_ids": [777, 5]},
        {"output_token_sampling_mask": [[777], [5]]},
        {"meta_info": {"output_token_logprobs": [[-1, 777, None]]}},
        {"raw_output": {"completion": "777okay"}},
        {"top": {"__verbose": {"content": "777okay"}}},
    ],
    ids=str,
)
def test_hidden_reasoning_is_not_in_a_servers_own_fields(members):
    body = stream(chunk({"reasoning": "777", "content": "okay"}, **members), STOP)
    output, _ = relayed(body, parsing=HIDING)
    assert b"okay" in output and b"777" not in output


@pytest.mark.parametrize("stream_out", [True, False])
@pytest.mark.parametrize("stream_in", [True, False])
@pytest.mark.parametrize("api", ["messages", "responses"])
def test_hidden_reasoning_is_not_repeated_within_one_api(api, stream_in, stream_out):
    said = stream(chunk({"reasoning": "hidden"}), chunk({"content": "okay"}, finish="stop"))
    body = tw.convert(said, api, stream=stream_in)
    output = tw.convert(body, parsing=HIDING, stream=stream_out)
    assert b"hidden" in body and b"hidden" not in output
    assert tw.aggregate(output).choices[0].message.content == "okay"


def test_a_generator_hides_the_token_that_opens_reasoning_and_has_some():
    vocabulary = tw.Vocabulary.from_bytes([b"<think>hidden", b"</think>", b"ok"])
    output = tw.OutputOptions(0, return_token_ids=True)
    generator = tw.DeltaGenerator("m", vocabulary=vocabulary, parsing=HIDING, output=output)
    frames = generator.step(0, logprobs=-1.0)
    frames += generator.step([1, 2], logprobs=[-1.0, -1.0], finish_reason="stop")
    assert b"hidden" not in frames
    assert list(tw.aggregate(frames + generator.close()).choices[0].token_ids) == [2]


@pytest.mark.parametrize("way", [{}, {"model": "ours"}, {"stop": NEVER}], ids=str)
@pytest.mark.parametrize("stream_out", [True, False])
@pytest.mark.parametrize("stream_in", [True, False])
def test_a_response_repeats_the_clients_request_and_not_the_gateways(stream_in, stream_out, way):
    asked = {"model": "m", "input": "Hi", "metadata": {"a": "the client's"}}
    added = {
        "instructions": "PRIVATE",
        "tools": [{"type": "function", "name": "PRIVATE", "parameters": {}}],
        "metadata": {"tenant": "PRIVATE"},
        "user": "PRIVATE",
    }
    generator = tw.parse_request(asked | added | {"stream": True}, api="responses")
    generator = generator.response_generator()
    body = generator.text("a", finish_reason="stop") + generator.close()
    body = tw.convert(body, stream=stream_in)
    assert b"PRIVATE" in body
    for reads in cuts(body):
        relay = tw.parse_request(asked | {"stream": stream_out}, api="responses").relay(**way)
        output = b"".join([*map(relay.feed, reads), relay.close()])
        assert b"PRIVATE" not in output and b"the client's" in output
        assert tw.aggregate(output).choices[0].message.content == "a"
