"""Each provider's recording, relayed within its API and translated to each of the others."""

import json
import random
import re

import pytest
from translation_support import (
    CLIENT_ERRORS,
    WRITTEN,
    answer_in,
    answer_in_chat,
    sdk_answer,
    translated,
    translated_body,
)

import tokenwire as tw
from support import provider_streams, random_cut

APIS = {"anthropic": "messages", "responses": "responses", "gemini": "gemini", "chat": "chat"}
NEVER = tw.StopConditions(stop=["e\0"])


def read(body, api="auto"):
    try:
        return tw.aggregate(body, api=api), None
    except tw.StreamError as error:
        return error.partial, error


def totals(response):
    usage = response.usage
    return (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)


def answer_of(response):
    return answer_in_chat(response.to_dict()["choices"][0]["message"])


def assert_same(answer, expected, is_cut):
    assert answer.text == expected.text
    for (id, name, arguments), given in zip(answer.calls, expected.calls, strict=True):
        assert id
        assert (id, name) == (given[0] or id, given[1])
        # Messages has no way to show unfinished JSON.
        assert arguments == given[2] or (is_cut and isinstance(given[2], str))
    assert len({call[0] for call in answer.calls}) == len(answer.calls)


@pytest.mark.parametrize("to", WRITTEN)
@pytest.mark.parametrize("path", provider_streams(*APIS))
def test_translation(path, to):
    body, api = path.read_bytes(), APIS[path.parent.name]
    response, error = read(body)
    if api == to:
        return check_rewriting(body, response, error)
    output = translated(body, to)
    received, failure = read(output, to)
    if error or len(response.choices) > 1:
        assert isinstance(failure, tw.UpstreamError)
        with pytest.raises(CLIENT_ERRORS):
            sdk_answer(to, output)
        with pytest.raises(tw.StreamError):
            tw.convert(body, to, stream=False)
        return
    assert failure is None
    [ours], [theirs] = received.choices, response.choices
    expected, is_cut = answer_of(response), theirs.finish_reason == "length"
    assert_same(answer_of(received), expected, is_cut)
    assert_same(answer_in(to, translated_body(body, to)), expected, is_cut)
    # The helper for chat reads only function calls.
    if not (to == "chat" and b'"type":"custom"' in output):
        assert_same(sdk_answer(to, output), expected, is_cut)
    assert (ours.message.reasoning_content or "") == (theirs.message.reasoning_content or "")
    assert (ours.finish_reason == "length") == is_cut
    prompt, completion = totals(response)
    # xAI and Gemini's chat endpoint count reasoning only in the total.
    total = response.usage and response.usage.total_tokens
    assert totals(received) == (prompt, total - prompt if total else completion)


def check_rewriting(body, response, error):
    received, failure = read(tw.convert(body, stop=NEVER))
    assert (failure is None) == (error is None)
    if error is None:
        # Copilot changes an item's id in each event, and a writer keeps the first.
        for choice in (*received.choices, *response.choices):
            for detail in choice.message.extra.get("reasoning_details", ()):
                detail["id"] = bool(detail.get("id"))
        assert (received.choices, received.usage) == (response.choices, response.usage)


@pytest.mark.parametrize("to", WRITTEN)
@pytest.mark.parametrize("path", provider_streams(*APIS))
def test_the_cut_changes_no_translation(path, to):
    def without_chance(reads):
        output = tw.convert(reads, to, id="ours")
        return re.sub(rb'"(created|created_at|completed_at)":\d+|call_[0-9a-f]{16}\b', b"", output)

    body = path.read_bytes()
    pieces = random_cut(body, random.Random(0), len(body) // 50)
    assert without_chance(pieces) == without_chance(body)


@pytest.mark.parametrize("path", provider_streams("anthropic", "responses", "gemini"))
def test_a_relay_keeps_the_bytes(path):
    body = path.read_bytes()
    response, error = read(body)
    pieces = random_cut(body, random.Random(0), 30)
    plain, renamed = tw.convert(pieces), tw.convert(pieces, model="our-model")
    if error:
        assert isinstance(read(plain)[1], tw.UpstreamError)
        return
    assert plain == body
    assert read(renamed)[0].model == (response.model and "our-model")
    labels = rb'("(?:recommended_)?model(?:Version)?": ?)"[^"]*"'
    assert re.sub(labels, rb"\1", renamed) == re.sub(labels, rb"\1", body)
    assert json.loads(tw.convert(body, stream=False))
