"""How a Gemini stream finishes, fails or is cut."""

import json

import pytest
from gemini_support import agreed_outcome, as_array, as_sse, calls, choice_of, outcome, read, says

import tokenwire as tw
from support import chunk, stream

FILTERED = "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII LANGUAGE IMAGE_SAFETY ESCALATION"
REASONS = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    "MALFORMED_FUNCTION_CALL": "MALFORMED_FUNCTION_CALL",
    "UNEXPECTED_TOOL_CALL": "UNEXPECTED_TOOL_CALL",
    "A_WORD_OF_THE_FUTURE": "A_WORD_OF_THE_FUTURE",
} | dict.fromkeys(FILTERED.split(), "content_filter")
ERROR = {"error": {"code": 429, "message": "slow down", "status": "RESOURCE_EXHAUSTED"}}


@pytest.mark.parametrize("word", REASONS)
def test_a_finish_has_chats_word_and_its_own(word):
    choice = choice_of(says("a", finish=word))
    assert (choice.finish_reason, choice.extra["native_finish_reason"]) == (REASONS[word], word)


@pytest.mark.parametrize(
    ("word", "reason"),
    [("STOP", "tool_calls"), ("MAX_TOKENS", "length"), ("SAFETY", "content_filter")],
)
def test_only_a_plain_stop_lets_calls_run(word, reason):
    assert choice_of(says(calls("f")), says(finish=word)).finish_reason == reason


def test_the_last_finish_counts_and_text_may_follow_any():
    chunks = [says(text, finish="STOP") for text in "abc"]
    choice = choice_of(*chunks, says("d"), says("e", finish="MAX_TOKENS"), says("f"))
    assert (choice.message.content, choice.finish_reason) == ("abcdef", "length")


def test_a_finish_does_not_end_the_stream():
    aggregator = tw.DeltaAggregator(api="auto")
    deltas = aggregator.deltas(as_sse([says("a", finish="STOP")]))
    assert (aggregator.api, aggregator.done) == ("gemini", False)
    assert [delta.finish_reason for delta in deltas] == [None]
    assert [delta.finish_reason for delta in aggregator.flush()] == ["stop"]


def test_a_blocked_prompt_is_filtered():
    response = read({"promptFeedback": {"blockReason": "OTHER"}})
    [choice] = response.choices
    assert (choice.message.content, choice.finish_reason) == (None, "content_filter")
    assert (choice.extra["native_finish_reason"], response.usage) == ("OTHER", None)


@pytest.mark.parametrize(
    "chunks",
    [
        [says("a")],
        [says("a", finish="FINISH_REASON_UNSPECIFIED")],
        [says("a", finish="STOP"), says("b", index=1)],
        [says(calls("f", willContinue=True))],
        [{"promptFeedback": {"safetyRatings": []}}],
        [{"usageMetadata": {"promptTokenCount": 1}}],
    ],
)
def test_without_a_finish_the_stream_was_cut(chunks):
    assert agreed_outcome(as_sse(chunks), as_array(chunks))[0] is tw.TruncatedStreamError


def test_a_cut_after_an_early_finish_is_noticed():
    chunks = [says("a", finish="STOP"), says("b", finish="STOP")]
    events, array = as_sse(chunks), as_array(chunks)
    prefixes = [events[:end] for end in range(len(events) // 2 + 1, len(events.rstrip()))]
    for prefix in prefixes + [array[:end] for end in range(len(array))]:
        assert outcome(prefix)[0] is tw.TruncatedStreamError, prefix


@pytest.mark.parametrize("before", [[], [says("a")], [says("a", finish="STOP")]])
def test_an_error_is_raised_in_every_form(before):
    bare = as_sse(before) + json.dumps(ERROR, indent=2).encode()
    bodies = [bare, bare + b"\n", as_sse([*before, ERROR]), as_array([*before, ERROR])]
    kind, partial = agreed_outcome(*bodies)
    assert kind is tw.UpstreamError
    assert [(each.message.content, each.finish_reason) for each in partial.choices] == [
        ("a", None)
    ] * len(before)
    for body in bodies:
        with pytest.raises(tw.UpstreamError) as caught:
            tw.aggregate(body, api="gemini")
        error = caught.value
        assert (error.message, error.code, error.type) == ("slow down", 429, "RESOURCE_EXHAUSTED")


def test_a_cut_error_is_not_a_success():
    start, bare = as_sse([says("a", finish="STOP")]), json.dumps(ERROR, indent=2).encode()
    for end in range(1, len(bare)):
        assert outcome(start + bare[:end])[0] is not None, bare[:end]


@pytest.mark.parametrize(
    ("body", "api", "words"),
    [
        (as_sse([says("a")]), "completions", 'pass api="gemini"'),
        (as_array([says("a")]), "chat", 'pass api="gemini"'),
        (stream(chunk({"content": "a"})), "gemini", "expected Gemini's"),
        (as_sse([{"other": 1}]), "gemini", "expected a chunk with candidates"),
        (as_sse([{"candidates": 3}]), "gemini", "event 1"),
        (as_sse([says("a"), says({"text": 3})]), "gemini", "event 2"),
    ],
)
def test_what_is_not_gemini_is_refused(body, api, words):
    with pytest.raises(tw.MalformedStreamError, match=words):
        tw.aggregate(body, api=api)
