"""Each rule of reading a Messages stream, on a small stream of our own."""

import json

import pytest
from message_events import (
    call,
    closing,
    delta,
    end,
    event,
    final_message,
    message,
    opening,
    start,
    text,
    thinking,
    whole,
    without_nulls,
)

import tokenwire as tw
from support import at, cuts, every_cut

MESSAGE = "choices.0.message"
CONTENT = f"{MESSAGE}.content"
REASONING = f"{MESSAGE}.reasoning_content"
DETAILS = f"{MESSAGE}.reasoning_details"
CALLS = f"{MESSAGE}.tool_calls"
ARGUMENTS = f"{CALLS}.0.function.arguments"
PARTS = f"{MESSAGE}.content_parts"
FINISH = "choices.0.finish_reason"

CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com",
    "title": "T",
    "cited_text": "c",
    "encrypted_index": "e",
}
CALLER = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
WHOLE_CALL = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}, "caller": CALLER}
OPEN_CALL = opening(0, "tool_use", id="t", name="f", input={})

# What Anthropic itself sends, and so what its SDK reads correctly.
GENUINE = {
    "padded text": (message(text(0, "a", "é\n", '"}', " ", "b")), {CONTENT: 'aé\n"} b'}),
    "no block": (message(), {FINISH: "stop"}),
    "pings anywhere": (
        event("ping") + start() + event("ping") + text(0, "a") + event("ping") + end(),
        {CONTENT: "a"},
    ),
    "cited blocks are joined, and counted in characters": (
        message(
            text(0, "é "),
            opening(1, "text", text="", citations=[]),
            delta(1, "citations_delta", citation=CITATION),
            delta(1, "text_delta", text="fact"),
            closing(1),
            text(2, "."),
        ),
        {
            CONTENT: "é fact.",
            f"{MESSAGE}.annotations.0.url_citation.start_index": 2,
            f"{MESSAGE}.annotations.0.url_citation.end_index": 6,
        },
    ),
    "each signature has its own text": (
        message(thinking(0, "a", "b"), text(1, "x"), thinking(2, "c", signature="two")),
        {
            REASONING: "abc",
            f"{DETAILS}.0.text": "ab",
            f"{DETAILS}.0.format": "anthropic-claude-v1",
            f"{DETAILS}.1.text": "c",
            f"{DETAILS}.1.signature": "two",
        },
    ),
    "a signature alone": (message(thinking(0)), {f"{DETAILS}.0.signature": "sig"}),
    "redacted thinking": (
        message(whole(0, "redacted_thinking", data="x")),
        {f"{DETAILS}.0.type": "reasoning.encrypted", f"{DETAILS}.0.data": "x"},
    ),
    "an empty block": (message(text(0), text(1, "a")), {CONTENT: "a"}),
    "calls": (
        message(text(0, "a"), call(1, "", '{"a"', ":1}"), call(2, ""), reason="tool_use"),
        {ARGUMENTS: '{"a":1}', f"{CALLS}.1.function.arguments": "{}", FINISH: "tool_calls"},
    ),
    "the server's tools are no calls": (
        message(
            call(0, '{"q":', '"x"}', kind="server_tool_use", name="web_search"),
            whole(1, "web_search_tool_result", tool_use_id="toolu_0", content=[]),
            call(2, "{}", kind="mcp_tool_use", server_name="s"),
            call(3, '{"b":2}'),
        ),
        {f"{CALLS}.#": 1, ARGUMENTS: '{"b":2}', f"{PARTS}.#": 3, f"{PARTS}.0.input": {"q": "x"}},
    ),
    "input in the block's start": (
        message(call(0, input={"a": 1}, caller=CALLER)),
        {ARGUMENTS: '{"a":1}', f"{CALLS}.0.caller": CALLER},
    ),
    "a call in the message's start": (
        start(content=[WHOLE_CALL], stop_reason="tool_use") + event("message_stop"),
        {ARGUMENTS: '{"a":1}', FINISH: "tool_calls"},
    ),
    "a call that max_tokens cut": (
        message(
            OPEN_CALL,
            delta(0, "input_json_delta", partial_json='{"a":1,"b":"x'),
            reason="max_tokens",
        ),
        {ARGUMENTS: '{"a":1,"b":"x', FINISH: "length"},
    ),
    "a compaction's delta replaces its content": (
        message(
            opening(0, "compaction", content=None),
            delta(0, "compaction_delta", content="first"),
            delta(0, "compaction_delta", content="second"),
            closing(0),
        ),
        {f"{PARTS}.0.content": "second"},
    ),
    "a fallback names the model": (
        message(whole(0, "fallback", to={"model": "other"}), text(1, "a")),
        {"model": "other"},
    ),
    "an incomplete block gives up its index": (
        message(
            opening(0, "text", text=""),
            closing(0, incomplete=True),
            whole(0, "fallback", to={"model": "other"}),
            text(1, "a"),
        ),
        {CONTENT: "a"},
    ),
    "a stop sequence": (
        message(reason="stop_sequence", stop_sequence="END"),
        {FINISH: "stop", "choices.0.stop_reason": "END"},
    ),
    "what comes with the stop reason": (
        message(
            reason="refusal",
            stop_details={"type": "refusal", "category": "cyber"},
            beside={"context_management": {"applied_edits": [{"type": "clear_thinking_20251015"}]}},
        ),
        {"stop_details.category": "cyber", "context_management.applied_edits.#": 1},
    ),
    "the prompt includes both cache counts": (
        message(
            usage={
                "output_tokens": 9,
                "cache_read_input_tokens": 100,
                "cache_creation_input_tokens": 20,
                "output_tokens_details": {"thinking_tokens": 4},
            }
        ),
        {
            "usage.prompt_tokens": 130,
            "usage.total_tokens": 139,
            "usage.prompt_tokens_details.cached_tokens": 100,
            "usage.completion_tokens_details.reasoning_tokens": 4,
        },
    ),
    "a later count replaces a larger one": (
        message(usage={"input_tokens": 2, "cache_read_input_tokens": 8, "output_tokens": 0}),
        {"usage.prompt_tokens": 10, "usage.completion_tokens": 0},
    ),
    "a null count replaces nothing": (
        message(usage={"input_tokens": None, "output_tokens": 3}),
        {"usage.prompt_tokens": 10},
    ),
    "iterations are kept and not added": (
        message(usage={"output_tokens": 3, "iterations": [{"input_tokens": 500}]}),
        {"usage.prompt_tokens": 10, "usage.iterations.0.input_tokens": 500},
    ),
    "an unknown block": (message(whole(0, "novel", x=[1])), {PARTS: [{"type": "novel", "x": [1]}]}),
}

PLAIN = message(text(0, "a", "b"))

IMITATIONS = {
    "[DONE]": (PLAIN + b"event: data\ndata: [DONE]\n\n", {CONTENT: "ab"}),
    "CRLF": (PLAIN.replace(b"\n", b"\r\n"), {CONTENT: "ab"}),
    "no event lines": (
        b"\n".join(it for it in PLAIN.split(b"\n") if not it.startswith(b"event")),
        {CONTENT: "ab"},
    ),
    "a repeated start": (start() + PLAIN, {CONTENT: "ab", "usage.prompt_tokens": 10}),
    "no block's start or stop": (message(delta(0, "text_delta", text="a")), {CONTENT: "a"}),
    "text in a block's start": (message(whole(0, "text", text="a")), {CONTENT: "a"}),
    "thinking in a text block": (
        message(
            opening(0, "text", text=""),
            delta(0, "thinking_delta", thinking="t"),
            delta(0, "text_delta", text="a"),
            closing(0),
        ),
        {CONTENT: "a", REASONING: "t"},
    ),
    "interleaved calls": (
        message(
            OPEN_CALL,
            opening(1, "tool_use", id="u", name="g", input={}),
            delta(0, "input_json_delta", partial_json='{"a"'),
            delta(1, "input_json_delta", partial_json='{"b":2}'),
            delta(0, "input_json_delta", partial_json=":1}"),
        ),
        {ARGUMENTS: '{"a":1}', f"{CALLS}.1.function.arguments": '{"b":2}'},
    ),
    "a surrogate pair in two deltas": (message(text(0, "\ud83d", "\ude00")), {CONTENT: "😀"}),
    "unknown events and deltas": (
        message(
            event("novel", x=1),
            opening(0, "text", text=""),
            delta(0, "novel_delta", text="no"),
            delta(0, "text_delta", text="a"),
            closing(0),
        ),
        {CONTENT: "a"},
    ),
}

NO_STOP = tw.StopConditions(stop=["never said"])


def table(cases):
    return pytest.mark.parametrize(("frames", "expected"), cases.values(), ids=cases)


def read(pieces, **options):
    return tw.aggregate(pieces, api="messages", **options).to_dict()


@table(GENUINE | IMITATIONS)
def test_a_stream_gives_its_values_however_it_is_cut(frames, expected):
    response = read([frames])
    assert {path: at(response, path) for path in expected} == expected
    for pieces in cuts(frames):
        assert read(pieces) == response


def test_the_template_reads_the_same_at_every_cut():
    frames = message(thinking(0, "a", "b"), text(1, "c", "é", "d"), call(2, "{", "}"))
    expected = read([frames])
    assert all(read(pieces) == expected for pieces in every_cut(frames))


@table(GENUINE)
def test_the_body_is_the_sdks_final_message_also_after_rewriting(frames, expected):
    body = tw.convert(frames, stream=False)
    assert without_nulls(json.loads(body)) == final_message(frames)
    assert final_message(tw.convert(frames, stop=NO_STOP)) == final_message(frames)
    assert final_message(tw.convert(body)) == final_message(frames)


@table(IMITATIONS)
def test_an_imitation_is_rewritten_so_that_the_sdk_reads_it(frames, expected):
    written = tw.convert(frames, stop=NO_STOP)
    assert read([written])["choices"] == read([frames])["choices"]
    assert final_message(written) == without_nulls(json.loads(tw.convert(written, stream=False)))


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("tool_use", "tool_calls"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("pause_turn", "length"),
        ("compaction", "length"),
        ("server_timeout", "length"),
        ("refusal", "content_filter"),
        ("schema_enforcement_failed", "content_filter"),
    ],
)
def test_a_stop_reason_has_chats_word_and_keeps_its_own(reason, finish):
    [choice] = read([message(reason=reason)])["choices"]
    assert (choice["finish_reason"], choice["native_finish_reason"]) == (finish, reason)


def test_a_stream_that_ends_before_message_stop_is_truncated():
    frames = message(text(0, "a"), call(1, "{}"))
    for length in range(len(start()), len(frames) - len(b"\n\n")):
        with pytest.raises(tw.TruncatedStreamError):
            read([frames[:length]])
    with pytest.raises(tw.TruncatedStreamError):
        read([start() + text(0, "a") + b"data: [DONE]\n\n"])


ERROR = {"type": "overloaded_error", "message": "Overloaded"}


@pytest.mark.parametrize(
    "frames",
    [
        event("error", error=ERROR),
        start() + text(0, "a") + event("error", error=ERROR),
        json.dumps({"type": "error", "error": ERROR}).encode(),
    ],
)
def test_an_error_is_raised_with_its_type(frames):
    with pytest.raises(tw.UpstreamError, match="Overloaded") as raised:
        read([frames])
    assert raised.value.type == "overloaded_error"


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (text(0, "a"), "message_start"),
        (start() + text(0, "a") + start(id="msg_2"), "not a new one"),
        (start() + delta(0, "input_json_delta", partial_json="{"), "the start of a call"),
        (start() + delta(0, "text_delta", text=1), "as a string"),
        (start() + b"event: content_block_delta\ndata: {oops\n\n", "event 2"),
    ],
)
def test_a_malformed_stream_names_its_fault(frames, cause):
    with pytest.raises(tw.MalformedStreamError, match=cause):
        read([frames + end()])


@pytest.mark.parametrize(
    "blocks",
    [
        text(0, *["x" * 100] * 200),
        thinking(0, *["x" * 100] * 200),
        call(0, *[" " * 100] * 200, kind="server_tool_use"),
        b"".join(text(index) for index in range(200)),
        delta(0, "citations_delta", citation=CITATION) * 200,
        opening(0, "novel") + delta(0, "novel_delta", x="x" * 100) * 200,
    ],
    ids=["text", "thinking", "server input", "blocks", "citations", "unknown deltas"],
)
def test_all_that_is_kept_answers_to_the_limit(blocks):
    limits = tw.Limits(response_bytes=10_000)
    read([PLAIN], limits=limits)
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        read([message(blocks)], limits=limits)
