"""A cut call, an abnormal ending and an overflow never reach a client as anything else."""

import json

import httpx
import pytest
from translation_support import (
    block_targets,
    call_chunk,
    call_item,
    events_of,
    every_target,
    gemini_events,
    messages_events,
    responses_events,
    text_block,
    tool_block,
)

import tokenwire as tw
from support import chunk, frame, stream

both_ways = pytest.mark.parametrize("streams", [True, False])
CUT = '{"path": "/data", "only": "*.tm'


def runnable(to, output):
    """The names of the calls that a client is told to run, from a stream or a body."""
    events = [json.loads(output)] if output.startswith(b"{") else events_of(output)
    if to == "responses":
        last = events[-1].get("response", events[-1])
        done = [each["item"] for each in events if each.get("type") == "response.output_item.done"]
        items = [item for item in done if item["status"] == "completed"]
        items += last["output"] if last["status"] == "completed" else []
        return sorted({item["name"] for item in items if item["type"] == "function_call"})
    if "error" in events[-1]:
        return []
    if to == "messages":
        ends = [each.get("delta", each).get("stop_reason") for each in events]
        blocks = events[0].get("content") or [each.get("content_block", {}) for each in events]
        return [each["name"] for each in blocks if "name" in each and "tool_use" in ends]
    choices = [choice for each in events for choice in each["choices"]]
    calls = [
        call for it in choices for call in it.get("delta", it.get("message")).get("tool_calls", ())
    ]
    names = [call["function"]["name"] for call in calls if "name" in call["function"]]
    return names if choices[-1]["finish_reason"] in ("tool_calls", "stop") else []


def generated(to, streams, text, **options):
    parsing = tw.ParsingOptions(None, "hermes")
    generator = tw.DeltaGenerator("m", api=to, stream=streams, parsing=parsing, **options)
    return generator.text(text, finish_reason="eos") + generator.close() or (
        generator.response().to_json()
    )


@every_target
@both_ways
def test_a_parsed_call_runs_only_if_it_is_whole(to, streams):
    head = '<tool_call>{"name": "rm", "arguments": '
    whole = head + CUT + 'p"}}</tool_call>'
    assert runnable(to, generated(to, streams, whole)) == ["rm"]
    assert runnable(to, generated(to, streams, head + CUT)) == []
    assert runnable(to, generated(to, streams, whole, stop=tw.StopConditions(stop=["*."]))) == []


@every_target
def test_an_engines_own_call_runs_only_if_it_is_whole(to):
    for arguments, names in [(CUT, []), (CUT + '"}', ["rm"])]:
        generator = tw.DeltaGenerator("m", api=to)
        frames = generator.tool_call(arguments, name="rm")
        frames += generator.text("", finish_reason="stop") + generator.close()
        assert runnable(to, frames) == names


CUT_SOURCES = {
    "chat": [call_chunk(0, CUT, "a", "rm"), chunk(finish="tool_calls")],
    "messages": messages_events(tool_block("a", "rm", CUT), stop="tool_use"),
    "responses": responses_events(call_item("a", "rm", CUT)),
    "marked": responses_events(call_item("a", "rm", "{}") | {"status": "incomplete"}),
    "gemini": gemini_events(
        {"functionCall": {"name": "rm", "willContinue": True}},
        {
            "functionCall": {
                "partialArgs": [{"jsonPath": "$.a", "numberValue": 1}],
                "willContinue": True,
            }
        },
        finish="MAX_TOKENS",
    ),
    "within a string": gemini_events(
        {"functionCall": {"name": "rm", "willContinue": True}},
        {
            "functionCall": {
                "partialArgs": [{"jsonPath": "$.a", "stringValue": "/", "willContinue": True}],
                "willContinue": True,
            }
        },
    ),
    "before its arguments": messages_events(tool_block("a", "rm", ""), stop="max_tokens"),
    "in a body": [
        b'{"type":"message","id":"m","role":"assistant","stop_reason":"max_tokens",'
        b'"content":[{"type":"tool_use","id":"a","name":"rm","input":{"path":"/data"}}]}'
    ],
}


def test_geminis_own_clients_are_told_of_a_cut_call():
    output = tw.convert(b"".join(CUT_SOURCES["within a string"]))
    assert events_of(output)[-1]["candidates"][0]["finishReason"] == "MAX_TOKENS"


@every_target
@both_ways
@pytest.mark.parametrize("source", CUT_SOURCES)
def test_an_upstreams_cut_call_does_not_run(source, to, streams):
    if to == {"marked": "responses"}.get(source, source):
        return
    events = CUT_SOURCES[source]
    data = stream(*events) if source == "chat" else b"".join(events)
    output = tw.convert(data, to, stream=streams)
    if (source, to) == ("marked", "messages") or to != "responses":
        assert tw.aggregate(output).choices[0].finish_reason == "length"
    assert runnable(to, output) == []


@every_target
def test_a_stop_string_that_cuts_an_open_call_keeps_it_from_running(to):
    data = stream(call_chunk(0, "", "a", "rm"), chunk({"content": "END"}), call_chunk(0, '{"a":1}'))
    assert runnable(to, tw.convert(data, to, stop=tw.StopConditions(stop=["END"]))) == []


@both_ways
@pytest.mark.parametrize("to", ["chat", "responses"])
def test_a_call_that_anthropic_takes_back_does_not_run(to, streams):
    events = messages_events(
        tool_block("a", "rm", "{}"), tool_block("b", "ls", "{}"), stop="tool_use"
    )
    data = b"".join(events).replace(b'_stop","index":0', b'_stop","incomplete":true,"index":0')
    assert [call.function.name for call in tw.aggregate(data).choices[0].message.tool_calls] == [
        "ls"
    ]
    expected = [] if to == "chat" and streams else ["ls"]
    assert runnable(to, tw.convert(data, to, stream=streams)) == expected


def allowing_ls(api, streams):
    named = [{"name": name} for name in ("ls", "rm")]
    tools = [{"type": "function"} | ({"function": it} if api == "chat" else it) for it in named]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": tools[:1]}
    turns = {"input" if api == "responses" else "messages": [{"role": "user", "content": "Hi"}]}
    body = {"model": "m", "stream": streams, "tools": tools, "tool_choice": choice}
    return tw.parse_request(body | turns, api=api)


@both_ways
@pytest.mark.parametrize("to", ["chat", "responses"])
@pytest.mark.parametrize("source", ["chat", "messages", "responses", "engine"])
def test_a_call_that_allowed_tools_excludes_is_an_error(source, to, streams):
    def answer(name):
        request = allowing_ls(to, streams)
        if source == "engine":
            generator = request.response_generator()
            frames = generator.tool_call("{}", name=name) + generator.text("", finish_reason="stop")
            return frames + generator.close() or generator.response().to_json()
        relay, data = request.relay(), stream(call_chunk(0, "{}", "a", name), chunk(finish="stop"))
        return relay.feed(tw.convert(data, source)) + relay.close()

    assert runnable(to, answer("ls")) == ["ls"]
    with pytest.raises(tw.UpstreamError, match="'rm', which tool_choice excludes"):
        tw.aggregate(answer("rm"))
    assert not streams or runnable(to, answer("rm")) == []


@both_ways
def test_the_app_checks_the_calls_in_an_engines_own_chunks(streams, tokenwire_serve):
    class Calling:
        async def generate(self, request):
            yield call_chunk(0, request.body["user"], "a", request.model)
            yield chunk(finish="tool_calls")

    url, asked = tokenwire_serve(Calling(), model=None), allowing_ls("chat", streams).body
    for name, arguments, choice, names in [
        ("ls", "{}", {}, ["ls"]),
        ("rm", "{}", {}, []),
        ("rm", "{}", {"tool_choice": "auto"}, ["rm"]),
        ("rm", CUT, {"tool_choice": "auto"}, []),
    ]:
        body = asked | {"model": name, "user": arguments} | choice
        answer = httpx.post(f"{url}/v1/chat/completions", json=body)
        assert runnable("chat", answer.content) == names


def ended_with(**ending):
    return stream(chunk({"content": "Hel"}, **ending))


FAILED = {
    "abort": ended_with(finish="abort"),
    "cancelled": ended_with(finish="stop", native_finish_reason="cancelled"),
    "network_error": ended_with(finish="network_error"),
    "a_new_word": ended_with(finish="a_new_word"),
    "novel": b"".join(messages_events(text_block("Hel"), stop="novel")),
    "MALFORMED_FUNCTION_CALL": b"".join(
        gemini_events({"text": "Hel"}, finish="MALFORMED_FUNCTION_CALL")
    ),
}


@pytest.mark.parametrize(
    ("word", "to"),
    [
        (word, to)
        for word in FAILED
        for to in ("messages", "responses")
        if (word, to) != ("novel", "messages")
    ]
    + [("novel", "chat"), ("MALFORMED_FUNCTION_CALL", "chat")],
)
def test_an_abnormal_ending_is_translated_as_an_error(word, to):
    with pytest.raises(tw.UpstreamError, match=word) as caught:
        tw.aggregate(tw.convert(FAILED[word], to))
    assert caught.value.partial.choices[0].message.content == "Hel"
    with pytest.raises(tw.UpstreamError, match=word):
        tw.convert(FAILED[word], to, stream=False)


@block_targets
@both_ways
def test_an_engines_abort_is_an_error_where_the_api_has_no_word_for_it(to, streams):
    generator = tw.DeltaGenerator("m", api=to, stream=streams)
    with pytest.raises(tw.UpstreamError, match="abort"):
        tw.aggregate(generator.text("Hel", finish_reason="abort") + generator.close())


@block_targets
@pytest.mark.parametrize(
    ("word", "reason"),
    [
        *[(word, "stop") for word in ("eos", "eos_token", "end_turn", "STOP")],
        *[
            (word, "length")
            for word in ("repetition", "model_context_window_exceeded", "max_tokens")
        ],
        ("sensitive", "content_filter"),
        ("content_filter: SPII", "content_filter"),
    ],
)
def test_other_servers_words_for_usual_endings_are_known(to, word, reason):
    assert tw.aggregate(tw.convert(ended_with(finish=word), to)).choices[0].finish_reason == reason


def test_sglangs_abort_reaches_chat_as_vllm_sends_it():
    data = frame({"text": "Hel", "meta_info": {"id": "r", "finish_reason": {"type": "abort"}}})
    assert tw.aggregate(tw.convert(data, "chat", api="sglang")).choices[0].finish_reason == "abort"


OVERFLOWS = [
    {"error": {"message": "Too much.", "code": "context_length_exceeded"}},
    {"error": {"message": "This model's maximum context length is 8 tokens.", "code": 400}},
    {"error": {"message": "Too much.", "type": "exceed_context_size_error", "code": 400}},
    {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"},
    },
]


def is_overflow(to, error):
    if to == "messages":
        return error["type"] == "invalid_request_error" and "prompt is too long" in error["message"]
    return error["code"] == "context_length_exceeded"


@every_target
@pytest.mark.parametrize("report", OVERFLOWS)
def test_an_overflow_has_the_words_on_which_each_client_compacts(to, report):
    for before in (b"", tw.DeltaGenerator("m", api=to).text("a")):
        last = events_of(tw.convert(before + frame(report), to))[-1]
        assert is_overflow(to, last.get("response", last)["error"]), last


@every_target
@pytest.mark.parametrize("report", OVERFLOWS)
def test_the_app_reports_an_overflow_in_those_words_too(to, report, tokenwire_serve):
    class Overflowing:
        async def generate(self, request):
            yield tw.aggregate(frame(report))

    path = {"chat": "chat/completions"}.get(to, to)
    turns = {"input" if to == "responses" else "messages": [{"role": "user", "content": "Hi"}]}
    url = f"{tokenwire_serve(Overflowing())}/v1/{path}"
    answer = httpx.post(url, json={"model": "mock", "max_tokens": 9} | turns)
    assert answer.status_code == 400
    assert is_overflow(to, answer.json()["error"])


@pytest.mark.parametrize(
    "message",
    [
        "Input length (9 tokens) exceeds the maximum allowed length (8 tokens).",
        "Input length 9 exceeds the maximum allowed input length of 8 tokens",
        "Input tokens exceed the configured limit of 8 tokens.",
        "prompt token count of 9 exceeds the limit of 8",
        "the input length exceeds the context length",
        "Range of input length should be [1, 8]",
        "`inputs` tokens + `max_new_tokens` must be <= 8",
    ],
)
def test_an_overflow_is_known_by_its_words_alone(message):
    _, body = tw.convert_error(400, json.dumps({"error": {"message": message}}), "chat")
    assert is_overflow("chat", json.loads(body)["error"])


def test_a_rate_limit_that_speaks_of_the_context_is_no_overflow():
    report = {"error": {"message": "Too many tokens for this context window.", "code": 429}}
    assert (
        events_of(tw.convert(frame(report), "messages"))[-1]["error"]["type"] == "rate_limit_error"
    )
