"""Streams, bodies and objects, from chat to completions and back, as real clients read them."""

import io
import json
import math

import httpx
import openai
import pytest
from relay_support import USAGE, answer, every_way, relayed, scored, text_chunk, usage_chunk

import tokenwire as tw
from support import DONE, RECORDINGS, chunk, chunks_of, stream

CHUNKS = [
    *(chunk({"content": token}, logprobs=scored(token)) for token in ("Hel", "lo")),
    chunk(finish="stop"),
    usage_chunk(),
]
CHAT = stream(*CHUNKS)
RESPONSE = tw.aggregate(CHAT)
CALL = {"index": 0, "id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CALLING = stream(
    chunk({"reasoning_content": "hm"}),
    chunk({"content": "Sure."}),
    chunk({"tool_calls": [CALL]}, finish="tool_calls"),
)

FORMS = {
    "stream": CHAT,
    "body": RESPONSE.to_json(),
    "indented-body": json.dumps(RESPONSE.to_dict(), indent=2).encode() + b"\n",
    "json-lines": b"".join(json.dumps(each).encode() + b"\n" for each in CHUNKS),
    "json-array": json.dumps(CHUNKS, indent=1).encode(),
}


@every_way
@pytest.mark.parametrize("body", FORMS.values(), ids=FORMS)
def test_any_form_becomes_a_stream_or_a_body(options, body):
    streamed, _ = relayed(body, **options)
    assert {each["object"] for each in chunks_of(streamed)} == {"chat.completion.chunk"}
    assert streamed.endswith(DONE)
    whole, _ = relayed(body, stream=False, **options)
    assert json.loads(whole)["choices"][0]["message"]["content"] == "Hello"
    for response in map(tw.aggregate, (streamed, whole)):
        assert (response.choices, response.usage) == (RESPONSE.choices, RESPONSE.usage)
        assert (response.id, response.model) == (options.get("id", "c"), options.get("model", "m"))


def test_a_body_is_forwarded_as_it_came_and_only_at_close():
    body, relay = FORMS["indented-body"], tw.Relay(stream=False)
    assert (relay.feed(body), relay.close(), relay.close()) == (b"", body, b"")
    assert tw.convert(body, stream=False, model="n") == body.replace(b'"m"', b'"n"')


@pytest.mark.parametrize(
    "source",
    [bytearray, memoryview, bytes.decode, io.BytesIO, lambda body: iter([body[:9], body[9:]])],
    ids=["bytearray", "memoryview", "text", "file", "iterable"],
)
def test_convert_takes_what_aggregate_takes(source):
    assert tw.convert(source(CHAT)) == CHAT


@pytest.mark.parametrize("source", [None, 7, httpx.Response(200)], ids=type)
def test_convert_refuses_other_sources(source):
    with pytest.raises(TypeError, match=r"source.*a ChatCompletion.*iter_bytes"):
        tw.convert(source)


def test_a_response_object_is_converted_with_its_edits():
    response = tw.aggregate(CHAT)
    response.choices[0].message.content = "Edited"
    assert tw.aggregate(tw.convert(response)) == response
    assert json.loads(tw.convert(response, stream=False)) == response.to_dict()
    assert tw.aggregate(tw.convert(response, include_usage=False)).usage is None


@pytest.mark.parametrize("streams", [True, False])
def test_chat_becomes_a_completion_and_chat_again(streams):
    output, _ = relayed(CHAT, to="completions", stream=streams)
    completion = tw.aggregate(output)
    [choice] = completion.choices
    assert (completion.object, completion.usage.to_dict()) == ("text_completion", USAGE)
    assert (choice.text, choice.finish_reason) == ("Hello", "stop")
    assert choice.logprobs.tokens == ["Hel", "lo"]
    [again] = answer(output, to="chat", stream=streams).choices
    assert (again.message, again.finish_reason) == (RESPONSE.choices[0].message, "stop")
    assert (again.logprobs.tokens, again.logprobs.values.tolist()) == (["Hel", "lo"], [-0.5] * 2)


def test_logprobs_take_the_shape_of_the_clients_api():
    legacy = tw.convert(CHAT, "completions")
    rows = [each["choices"][0]["logprobs"] for each in chunks_of(legacy)[:2]]
    assert [(row["tokens"], row["text_offset"]) for row in rows] == [(["Hel"], [0]), (["lo"], [3])]
    choices = [
        choice for each in chunks_of(tw.convert(legacy, "chat")) for choice in each["choices"]
    ]
    entries = [row for c in choices if c.get("logprobs") for row in c["logprobs"]["content"]]
    assert [entry["token"] for entry in entries] == ["Hel", "lo"]


def test_a_completion_fails_after_its_text_if_the_answer_has_a_call():
    output, relay = relayed(CALLING, to="completions")
    with pytest.raises(tw.UpstreamError, match="has a tool call") as raised:
        tw.aggregate(output)
    [choice] = raised.value.partial.choices
    assert (choice.text, choice.finish_reason) == ("Sure.", None)
    assert isinstance(relay.error, tw.MalformedStreamError)


def test_a_completion_is_parsed_into_chat():
    body = stream(text_chunk("<think>hm</th"), text_chunk("ink>Hi", "stop"))
    message = answer(body, to="chat", parsing=tw.ParsingOptions("think")).choices[0].message
    assert (message.reasoning_content, message.content) == ("hm", "Hi")


def test_naming_the_upstreams_own_api_changes_nothing():
    assert relayed(CHAT, to="chat", api="chat")[0] == CHAT


def client_of(output):
    def respond(request):
        streams = json.loads(request.content).get("stream")
        kind = "text/event-stream" if streams else "application/json"
        return httpx.Response(200, content=output, headers={"content-type": kind})

    http = httpx.Client(transport=httpx.MockTransport(respond))
    return openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http)


@every_way
@pytest.mark.parametrize("name", ["chat-n3.sse", "chat-n3.response.json", "chat-logprobs.sse"])
def test_the_openai_client_reads_a_chat_stream(options, name):
    body = (RECORDINGS / "vllm" / name).read_bytes()
    client = client_of(tw.convert(body, include_usage=True, **options))
    with client.chat.completions.stream(model="m", messages=[]) as events:
        theirs = events.until_done().current_completion_snapshot
    ours = tw.aggregate(body)
    assert theirs.usage.total_tokens == ours.usage.total_tokens
    for own, read in zip(ours.choices, theirs.choices, strict=True):
        assert (read.message.role, read.message.content) == ("assistant", own.message.content)
        if own.logprobs:
            assert [row.token for row in read.logprobs.content] == own.logprobs.tokens


def test_the_openai_client_reads_calls_that_are_streamed_again():
    client = client_of(tw.convert(tw.aggregate(CALLING)))
    with client.chat.completions.stream(model="m", messages=[]) as events:
        [call] = events.get_final_completion().choices[0].message.tool_calls
    assert (call.id, call.function.name, call.function.arguments) == ("t", "f", "{}")


def test_the_openai_client_reads_a_body_and_a_completion():
    chat = client_of(tw.convert(CHAT, stream=False)).chat.completions
    assert chat.create(model="m", messages=[]).choices[0].message.content == "Hello"
    completions = client_of(tw.convert(CHAT, "completions")).completions
    chunks = completions.create(model="m", prompt="", stream=True)
    assert "".join(choice.text for each in chunks for choice in each.choices) == "Hello"


@every_way
def test_the_openai_client_raises_a_cut_after_the_text(options):
    client = client_of(tw.convert(CHAT[: CHAT.index(b'"lo"')], **options))
    chunks = client.chat.completions.create(model="m", messages=[], stream=True)
    assert next(chunks).choices[0].delta.content == "Hel"
    with pytest.raises(openai.APIError):
        next(chunks)


@pytest.mark.parametrize("options", [{"stream": False}, {"to": "completions"}], ids=str)
def test_an_unknown_logprob_does_not_become_a_number(options):
    body = stream(chunk({"content": "a"}, finish="stop", logprobs=scored("a")))
    output = tw.convert(body.replace(b"-0.5", b"NaN"), **options)
    assert math.isnan(tw.aggregate(output).choices[0].logprobs.values[0])
