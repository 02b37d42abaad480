"""A bill has every token once, whichever API it came in and whichever it goes out in."""

import json

import pytest
from translation_support import (
    block_targets,
    events_of,
    every_target,
    gemini_events,
    message_item,
    messages_events,
    responses_events,
    text_block,
    translated,
    translated_body,
)

import tokenwire as tw
from support import chunk, frame, stream

NEVER = tw.StopConditions(stop=["<never>"])


def from_chat(prompt=100, completion=7, total=107, **others):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    last = chunk(finish="stop", top={"usage": usage | others})
    return stream(chunk({"role": "assistant", "content": "4"}), last)


def from_responses(**usage):
    return b"".join(responses_events(message_item("4"), usage=usage))


def from_messages(**usage):
    return b"".join(messages_events(text_block("4"), last_usage=usage))


def from_gemini(**usage):
    return b"".join(gemini_events({"text": "4"}, {"text": "2"}, usage=usage))


def bill(api, usage):
    """The whole prompt, its cached part, the whole completion, and its reasoning."""
    if api == "messages":
        cached, written = (usage.get(f"cache_{it}_input_tokens", 0) for it in ("read", "creation"))
        thinking = usage.get("output_tokens_details", {}).get("thinking_tokens", 0)
        return usage["input_tokens"] + cached + written, cached, usage["output_tokens"], thinking
    prompt, output = ("prompt", "completion") if api == "chat" else ("input", "output")
    assert usage["total_tokens"] == usage[f"{prompt}_tokens"] + usage[f"{output}_tokens"]
    return (
        usage[f"{prompt}_tokens"],
        usage.get(f"{prompt}_tokens_details", {}).get("cached_tokens", 0),
        usage[f"{output}_tokens"],
        usage.get(f"{output}_tokens_details", {}).get("reasoning_tokens", 0),
    )


def usages(output):
    found = (event.get("response", event).get("usage") for event in events_of(output))
    return [usage for usage in found if usage]


def check_bill(source, to, expected):
    [streamed] = usages(translated(source, to))
    assert bill(to, streamed) == expected
    assert bill(to, translated_body(source, to)["usage"]) == expected


def reasoning(count):
    return {"completion_tokens_details": {"reasoning_tokens": count}}


CHAT_BILLS = {
    "reasoning within": (from_chat(**reasoning(5)), (100, 0, 7, 5)),
    "reasoning apart": (from_chat(total=407, **reasoning(300)), (100, 0, 307, 300)),
    "a little reasoning apart": (from_chat(total=110, **reasoning(3)), (100, 0, 10, 3)),
    "reasoning apart, at the top": (from_chat(total=110, reasoning_tokens=3), (100, 0, 10, 3)),
    "reasoning apart, no total": (from_chat(total=None, **reasoning(300)), (100, 0, 307, 300)),
    "reasoning only in the total": (from_chat(total=149), (100, 0, 49, 42)),
    "cache apart": (from_chat(total=171, cached_tokens=64), (164, 64, 7, 0)),
    "both apart": (from_chat(total=174, cached_tokens=64, **reasoning(3)), (164, 64, 10, 3)),
    "no prompt count": (from_chat(prompt=None), (100, 0, 7, 0)),
    "a prompt count of 0": (from_chat(prompt=0), (100, 0, 7, 0)),
    "no completion count": (from_chat(completion=None), (100, 0, 7, 0)),
    "Mistral's details": (from_chat(prompt_token_details={"cached_tokens": 64}), (100, 64, 7, 0)),
    "the names of Responses": (
        stream(chunk(finish="stop", top={"usage": {"input_tokens": 100, "output_tokens": 7}})),
        (100, 0, 7, 0),
    ),
    "floats": (from_chat(100.0, 7.0, 107.0), (100, 0, 7, 0)),
    "a gateway's 0 beside the count": (
        from_chat(prompt_tokens_details={"cached_tokens": 0}, prompt_cache_hit_tokens=64),
        (100, 64, 7, 0),
    ),
}


@block_targets
@pytest.mark.parametrize(("source", "expected"), CHAT_BILLS.values(), ids=CHAT_BILLS)
def test_the_counts_of_chat(source, expected, to):
    check_bill(source, to, expected)


@block_targets
@pytest.mark.parametrize(
    "name",
    [
        "cached_tokens",
        "cache_read_input_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_tokens",
        "cached_prompt_tokens",
        "num_cached_tokens",
        "cachedContentTokenCount",
    ],
)
def test_cached_tokens_under_any_name(name, to):
    check_bill(from_chat(**{name: 64}), to, (100, 64, 7, 0))
    check_bill(from_chat(prompt_tokens_details={name: 64}), to, (100, 64, 7, 0))


COMPACTION = {"type": "compaction", "input_tokens": 900, "output_tokens": 30}
COMPACTED = {
    "input_tokens": 40,
    "output_tokens": 5,
    "iterations": [
        COMPACTION,
        {"type": "advisor_message", "input_tokens": 77, "output_tokens": 7},
        COMPACTION | {"cache_read_input_tokens": 100},
        {"type": "message", "input_tokens": 40, "output_tokens": 5},
    ],
}
OTHER_BILLS = {
    "messages: compactions": (from_messages(**COMPACTED), (1940, 100, 65, 0)),
    "gemini: no prompt count": (
        from_gemini(candidatesTokenCount=2, thoughtsTokenCount=40, totalTokenCount=342),
        (300, 0, 42, 40),
    ),
    "gemini: only the tools' part of the prompt": (
        from_gemini(toolUsePromptTokenCount=9, candidatesTokenCount=2, totalTokenCount=302),
        (300, 0, 2, 0),
    ),
    "gemini: thoughts within the answer's count": (
        from_gemini(
            promptTokenCount=5, candidatesTokenCount=9, thoughtsTokenCount=7, totalTokenCount=14
        ),
        (5, 0, 9, 7),
    ),
    "gemini: no answer count": (from_gemini(promptTokenCount=5, totalTokenCount=8), (5, 0, 3, 0)),
    "responses: no prompt count": (from_responses(output_tokens=2, total_tokens=9), (7, 0, 2, 0)),
    "responses: parts at the top": (
        from_responses(
            input_tokens=7, output_tokens=2, total_tokens=39, reasoning_tokens=30, cached_tokens=4
        ),
        (7, 4, 32, 30),
    ),
}


@every_target
@pytest.mark.parametrize("name", OTHER_BILLS)
def test_the_counts_of_other_apis(name, to):
    source, expected = OTHER_BILLS[name]
    relay = tw.Relay(to)
    relay.feed(source)
    relay.close()
    assert bill("chat", relay.usage.to_dict()) == expected
    if not name.startswith(to):
        check_bill(source, to, expected)


@pytest.mark.parametrize("stop", ["<never>", "4"])
def test_a_messages_client_gets_compactions_only_as_iterations(stop):
    body = tw.convert(from_messages(**COMPACTED), stream=False)
    for source in (from_messages(**COMPACTED), body):
        [usage] = usages(tw.convert(source, stop=tw.StopConditions(stop=[stop])))
        assert bill("messages", usage) == (40, 0, 5, 0)
        assert usage["iterations"] == COMPACTED["iterations"]


@pytest.mark.parametrize(
    "source",
    [
        from_gemini(candidatesTokenCount=2),
        from_responses(output_tokens=2),
        b"".join(messages_events(text_block("4"), first_usage={"output_tokens": 1})),
    ],
    ids=["gemini", "responses", "messages"],
)
def test_a_count_that_nothing_reveals_is_unknown(source):
    usage = tw.aggregate(source, api="auto").usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (None, 2, None)
    check_bill(source, "chat", (0, 0, 2, 0))


def candidate(index, count, **members):
    candidates = [{"index": index, "content": {"parts": [{"text": "4"}]}, **members}]
    usage = {"promptTokenCount": 3, "candidatesTokenCount": count}
    return frame({"candidates": candidates, "usageMetadata": usage})


def running(count, **options):
    usage = {"prompt_tokens": 3, "completion_tokens": count, "total_tokens": 3 + count}
    return chunk({"content": "4"}, top={"usage": usage}, **options)


RUNNING = stream(*map(running, range(1, 6)), running(6, finish="stop"))
NINE_TOKENS = {
    "messages": from_messages(output_tokens=6),
    "responses": from_responses(input_tokens=3, output_tokens=6),
    "gemini": candidate(0, 1) + candidate(0, 6, finishReason="STOP"),
    "two candidates": b"".join(
        [candidate(0, 1), candidate(1, 2)]
        + [candidate(index, 5 + index, finishReason="STOP") for index in (0, 1)]
    ),
}


@pytest.mark.parametrize("to", ["chat", "completions"])
@pytest.mark.parametrize("include_usage", [True, None])
@pytest.mark.parametrize("source", NINE_TOKENS.values(), ids=NINE_TOKENS)
def test_a_translation_has_its_usage_once(source, include_usage, to):
    output = tw.convert(source, to, include_usage=include_usage)
    assert [usage["total_tokens"] for usage in usages(output)] == [9]


@pytest.mark.parametrize("options", [{}, {"stop": NEVER}], ids=["forwarded", "rewritten"])
@pytest.mark.parametrize("source", [from_chat(3, 6, 9), RUNNING], ids=["at the finish", "running"])
def test_the_usage_chunk_is_the_only_one_with_usage(source, options):
    output = tw.convert(source, include_usage=True, **options)
    assert [usage["total_tokens"] for usage in usages(output)] == [9]
    assert events_of(output)[-1]["choices"] == []


def test_a_client_that_asks_for_running_counts_gets_them():
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    relay = tw.parse_request(json.dumps(body | {"stream_options": options})).relay()
    assert relay.feed(RUNNING) + relay.close() == RUNNING
