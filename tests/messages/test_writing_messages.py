"""What a Messages client gets from a chat upstream, from a generator and from a filtering relay."""

import re

import anthropic
import pytest
from message_events import delta, event, events_of, final_message, message, opening, text, thinking

import tokenwire as tw
from support import chunk, cuts, frame, generator, stream

UNSIGNED = "tokenwire1:W10="


def piece(index, arguments, name=None):
    head = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments, **({"name": name} if name else {})}
    return {"tool_calls": [{"index": index, **head, "function": function}]}


def chat(*deltas, finish="stop", **last):
    return stream(*map(chunk, deltas), chunk(finish=finish, **last))


def detail(kind, issuer="anthropic-claude-v1", **members):
    return {"reasoning_details": [{"type": f"reasoning.{kind}", "format": issuer, **members}]}


def said(words):
    return {"type": "text", "text": words}


def thinking_of(words, signature=UNSIGNED):
    return {"type": "thinking", "thinking": words, "signature": signature}


def used(index, name, arguments):
    return {"type": "tool_use", "id": f"call_{index}", "name": name, "input": arguments}


def checked(frames):
    events_of(frames)
    return final_message(frames)


def translated(frames):
    return checked(tw.convert(frames, "messages"))


CUSTOM = {"index": 0, "id": "call_0", "type": "custom", "custom": {"name": "f", "input": 'a"\n'}}

BLOCKS = {
    "nothing": ([{"role": "assistant", "content": ""}], []),
    "text": ([{"content": 'a"'}, {"content": "\n\n\u2028é"}], [said('a"\n\n\u2028é')]),
    "thinking is one signed block": (
        [{"reasoning_content": "a"}, {"reasoning_content": "b"}, {"content": "c"}],
        [thinking_of("ab"), said("c")],
    ),
    "thinking after text": ([{"content": "a"}, {"reasoning": "b"}], [said("a"), thinking_of("b")]),
    "Anthropic's signature": (
        [{"reasoning": "a"}, detail("text", signature="s")],
        [thinking_of("a", "s")],
    ),
    "a signature alone": ([detail("text", signature="s")], [thinking_of("", "s")]),
    "redacted thinking": (
        [{"reasoning": "a"}, detail("encrypted", data="d")],
        [thinking_of("a"), {"type": "redacted_thinking", "data": "d"}],
    ),
    "arguments in the opening chunk": (
        [{"reasoning": "a"}, piece(0, '{"a":1}', "f"), piece(1, "", "g")],
        [thinking_of("a"), used(0, "f", {"a": 1}), used(1, "g", {})],
    ),
    "interleaved calls and text": (
        [piece(0, '{"a"', "f"), piece(1, '{"b":2}', "g"), {"content": "c"}, piece(0, ":1}")],
        [used(0, "f", {"a": 1}), used(1, "g", {"b": 2}), said("c")],
    ),
    "space before arguments": ([piece(0, " ", "f"), piece(0, '{"a":1}')], [used(0, "f", {"a": 1})]),
    "null for arguments": ([piece(0, "null", "f")], [used(0, "f", {})]),
    "a custom call": ([{"tool_calls": [CUSTOM]}], [used(0, "f", {"input": 'a"\n'})]),
    "a refusal": ([{"refusal": "no"}], [said("no")]),
}


@pytest.mark.parametrize(("deltas", "blocks"), BLOCKS.values(), ids=BLOCKS)
def test_chat_becomes_blocks_however_it_is_cut(deltas, blocks):
    frames = chat(*deltas)
    assert translated(frames)["content"] == blocks
    body = tw.convert(frames, "messages", stream=False)
    assert (
        anthropic.types.Message.model_validate_json(body, strict=True).to_dict()["content"]
        == blocks
    )
    for pieces in cuts(frames):
        relay = tw.Relay("messages")
        assert b"".join(map(relay.feed, pieces)) + relay.close() == tw.convert(frames, "messages")


@pytest.mark.parametrize("before", [[], [{"reasoning": "a"}]])
def test_another_issuers_signature_travels_in_an_envelope(before):
    encrypted = detail("encrypted", "openai-responses-v1", data="secret", id="rs_1")
    written = tw.convert(chat(*before, encrypted), "messages")
    [block] = checked(written)["content"]
    assert (block.get("signature") or block["data"]).startswith("tokenwire1:")
    [back] = tw.aggregate([written], api="messages").to_dict()["choices"]
    assert back["message"]["reasoning_details"] == [
        {**encrypted["reasoning_details"][0], "index": 0}
    ]


def test_a_call_without_an_id_gets_one():
    [block] = translated(chat({"function_call": {"name": "f", "arguments": "{}"}}))["content"]
    assert block["id"].startswith("toolu_")


@pytest.mark.parametrize(
    ("last_delta", "ending", "reason"),
    [
        ({"content": "a"}, {"finish": "stop"}, "end_turn"),
        ({"content": "a"}, {"finish": "stop", "stop_reason": 2}, "end_turn"),
        ({"content": "a"}, {"finish": "stop", "stop_reason": "END"}, "stop_sequence"),
        ({"content": "a"}, {"finish": "length"}, "max_tokens"),
        ({"content": "a"}, {"finish": "repetition"}, "max_tokens"),
        ({"content": "a"}, {"finish": "content_filter"}, "refusal"),
        (
            {"content": "a"},
            {"finish": "length", "native_finish_reason": "pause_turn"},
            "pause_turn",
        ),
        ({"refusal": "no"}, {"finish": "stop"}, "refusal"),
        (piece(0, "{}", "f"), {"finish": "stop"}, "tool_use"),
        (piece(0, '{"a":', "f"), {"finish": "length"}, "max_tokens"),
    ],
)
def test_stop_reasons(last_delta, ending, reason):
    final = translated(chat(last_delta, **ending))
    assert final["stop_reason"] == reason
    assert final.get("stop_sequence") == ("END" if reason == "stop_sequence" else None)


def test_usage_after_the_finish_counts_cached_tokens_once():
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    frames = stream(chunk({"content": "a"}, finish="stop"), {"choices": [], "usage": usage})
    assert translated(frames)["usage"] == {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
        "output_tokens": 7,
        "output_tokens_details": {"thinking_tokens": 3},
    }


def test_each_piece_goes_out_as_it_comes():
    relay = tw.Relay("messages")
    for it in [{"reasoning": "one"}, {"content": "two"}, piece(0, "{", "f"), piece(0, '"a":1}')]:
        assert b"content_block_delta" in relay.feed(frame(chunk(it)))
    assert b'"name":"g"' in relay.feed(frame(chunk(piece(1, "", "g"))))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "server_error"}, "api_error"),
        ({"type": "overloaded_error"}, "overloaded_error"),
        ({"type": "invalid_request_error", "code": "invalid_api_key"}, "authentication_error"),
        ({"type": "BadRequestError", "code": 400}, "invalid_request_error"),
        ({"type": "tokens", "code": "rate_limit_exceeded"}, "rate_limit_error"),
        ({"code": 504}, "timeout_error"),
    ],
)
def test_an_error_has_anthropics_type_and_its_own_words(error, kind):
    frames = stream(chunk({"content": "a"}), {"error": {"message": "too long", **error}})
    written = tw.convert(frames, "messages")
    *_, last_text, last = events_of(written)
    assert last_text["delta"]["text"] == "a"
    assert last == {"type": "error", "error": {"type": kind, "message": "too long"}}
    with pytest.raises(anthropic.APIError, match="too long"):
        final_message(written)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (frame(chunk(piece(0, '{"a":', "f"))), "the stream ended"),
        (chat(piece(0, "[1]", "f"), piece(1, "{}", "g")), "must be a JSON object"),
        (stream(chunk({"content": "a"}), chunk({"content": "b"}, index=1)), "several choices"),
    ],
)
def test_what_cannot_be_finished_ends_in_an_error_with_its_block_open(frames, cause):
    events = events_of(tw.convert(frames, "messages"))
    assert cause in events[-1]["error"]["message"]
    assert "content_block_stop" not in [it["type"] for it in events]


def test_a_stop_string_ends_a_message_and_keeps_what_came_before():
    usage = {"output_tokens": 5, "server_tool_use": {"web_search_requests": 1}}
    frames = message(thinking(0, "END"), text(1, "aE", "NDb"), text(2, "c"), usage=usage)
    final = final_message(tw.convert(frames, stop=tw.StopConditions(stop=["END"]), model="ours"))
    assert final["content"] == [thinking_of("END", "sig"), said("a")]
    assert (final["stop_reason"], final["stop_sequence"]) == ("stop_sequence", "END")
    assert (final["model"], final["usage"]) == ("ours", {"input_tokens": 10, **usage})


MARKED_UP = ["<think>", "hm", "m", "</think>", "Hi", ' "x"', "<tool_call>"]
MARKED_UP += ['{"name": "f", "arguments": {"a"', ": 1}}", "</tool_call>"]
PARSING = tw.ParsingOptions(reasoning_parser="think", tool_call_parser="hermes")


def check_parsed(final):
    *blocks, last = final["content"]
    assert blocks == [thinking_of("hmm"), said('Hi "x"')]
    assert (last["name"], last["input"], final["stop_reason"]) == ("f", {"a": 1}, "tool_use")


def test_parsers_split_a_text_block():
    check_parsed(checked(tw.convert(message(text(0, *MARKED_UP)), parsing=PARSING)))


def test_unknown_events_and_deltas_stay_within_the_api():
    novel = [event("novel", x=1), opening(0, "text", text=""), delta(0, "novel_delta", x=2)]
    frames = message(*novel, delta(0, "text_delta", text="a"))
    written = tw.convert(frames, stop=tw.StopConditions(stop=["END"]))
    assert [written.count(it) for it in novel] == [1, 1, 1]
    assert b"novel" not in tw.convert(frames, "chat")


def generated(**options):
    tokens = [*MARKED_UP, "<eos>"]
    last = len(MARKED_UP)
    made = generator(tokens, special=[last], eos=last, api="messages", prompt_tokens=3, **options)
    return b"".join(made.step([token]) for token in range(len(tokens))) + made.close()


@pytest.mark.parametrize("interval", [1, 3, 100])
def test_a_generator_writes_blocks_and_usage(interval):
    frames = generated(parsing=PARSING, stream_interval=interval)
    check_parsed(final := checked(frames))
    assert events_of(frames)[0]["message"]["usage"]["input_tokens"] == 3
    assert (final["usage"]["input_tokens"], final["usage"]["output_tokens"]) == (3, 11)


def test_a_generator_that_does_not_stream_writes_only_the_body():
    body = generated(parsing=PARSING, stream=False, stream_interval=3)
    check_parsed(anthropic.types.Message.model_validate_json(body, strict=True).to_dict())


def test_a_generator_names_its_stop_string():
    final = checked(generated(stop=tw.StopConditions(stop=["Hi"])))
    assert (final["content"], final["stop_sequence"]) == ([said("<think>hmm</think>")], "Hi")


def test_a_generator_pings_and_writes_nothing_after_an_error():
    made = generator(["a"], api="messages")
    assert made._keep_alive() == event("ping")
    frames = made.step([0]) + made.step([0]) + made.error("broken")
    assert events_of(frames)[-1]["error"] == {"type": "api_error", "message": "broken"}
    assert made._keep_alive() + made.close() == b""


@pytest.mark.parametrize("to", ["chat", "messages"])
def test_runs_of_text_give_the_same_bytes_and_response_one_event_at_a_time(to):
    words = ["a", '"', "é\n", "\ud83d", "\ude00", "b", "c"]
    if to == "chat":
        frames = message(thinking(0, *words), text(1, *words), event("ping"), text(2, *words))
    else:
        run = [{"content": it} for it in words]
        thoughts = [{"reasoning": it} for it in words]
        frames = chat(*thoughts, *run, piece(0, "{", "f"), *run, piece(0, "}"), *run)
    relay, written = tw.Relay(to), b""
    for it in frames.split(b"\n\n")[:-1]:
        written += relay.feed(it + b"\n\n")
    written += relay.close()
    # Messages has no time, so the relay gives each chat answer the present one.
    untimed = re.compile(rb'"created":\d+').sub
    assert untimed(b"", written) == untimed(b"", tw.convert(frames, to))
    assert relay.response().to_dict() == tw.aggregate([written], api=to).to_dict()
