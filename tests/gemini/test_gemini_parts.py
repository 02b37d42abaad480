"""What each member of a Gemini chunk becomes."""

import json
import random

import pytest
from gemini_support import as_sse, calls, choice_of, read, says

import tokenwire as tw

STOP = says(finish="STOP")


def made(choice):
    listed = choice.message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in listed]


def sets(path, **value):
    return says(calls(partialArgs=[{"jsonPath": path, **value}], willContinue=True))


def opens(name):
    return says(calls(name, willContinue=True))


def test_text_is_joined_and_thoughts_are_reasoning():
    thoughts = [says({"text": text, "thought": True}) for text in ("a", "b", "c")]
    texts = [says(text) for text in ('"thé"\n', "🍵", "🍵", "")]
    message = choice_of(*thoughts, *texts, says({"text": "!", "thought": False}), STOP).message
    assert (message.role, message.reasoning_content) == ("assistant", "abc")
    assert message.content == '"thé"\n🍵🍵!'


def test_the_header_is_in_chats_terms():
    top = {"responseId": "r1", "modelVersion": "g", "createTime": "2025-03-01T12:00:00.25Z"}
    response = read(says("a", top=top), STOP)
    assert (response.id, response.model, response.created) == ("r1", "g", 1740830400)


def test_an_unstreamed_body_is_one_chunk():
    chunk = says("a", calls("f"), finish="STOP")
    for api in ("gemini", "auto"):
        assert tw.aggregate(json.dumps(chunk, indent=2), api=api) == read(chunk)


@pytest.mark.parametrize(
    "candidate",
    [{}, {"content": {}}, {"content": None}, {"content": {"role": "model"}}]
    + [{"content": {"parts": parts}} for parts in ([], [{}], [{"text": None}], None)],
)
def test_defaults_may_be_left_out(candidate):
    chunks = [says("a", index=0), {"candidates": [candidate]}, {"candidates": []}, says("b")]
    choice = choice_of(*chunks, {"candidates": [candidate | {"finishReason": "STOP"}]})
    assert (choice.index, choice.message.content, choice.finish_reason) == (0, "ab", "stop")


def test_candidates_are_choices():
    def both(first, second):
        return {"candidates": first["candidates"] + second["candidates"]}

    ends = both(says("y", index=1, finish="MAX_TOKENS"), says("b", finish="STOP"))
    choices = read(both(says("a"), says("x", index=1)), ends).choices
    told = [(each.index, each.message.content, each.finish_reason) for each in choices]
    assert told == [(0, "ab", "stop"), (1, "xy", "length")]


def test_whole_calls_stay_apart_and_no_id_is_invented():
    same = says(calls("f", args={"a": [1, "é"]}))
    choice = choice_of(same, same, says(calls("g", id="c1"), calls("h", args={})), STOP)
    assert made(choice) == [("f", {"a": [1, "é"]})] * 2 + [("g", {}), ("h", {})]
    assert [call.id or None for call in choice.message.tool_calls] == [None, None, "c1", None]


@pytest.mark.parametrize("closing", [[says(calls())], []], ids=["closed", "unclosed"])
def test_streamed_arguments_are_built_from_paths(closing):
    pieces = [sets("$.s", stringValue=text, willContinue=True) for text in ("a", '"', "\n", "é")]
    pieces += [
        sets("$.s", stringValue=""),
        sets("$.rows[0].n", numberValue=1.5),
        sets("$.rows[1].b", boolValue=False),
        sets("$['a.b']", nullValue=None),
        sets("$.z", nullValue="NULL_VALUE"),
    ]
    chunks = [opens("f"), *pieces, *closing, opens("g"), *closing, opens("f"), pieces[4], *closing]
    first = {"s": 'a"\né', "rows": [{"n": 1.5}, {"b": False}], "a.b": None, "z": None}
    choice = choice_of(*chunks, STOP)
    assert made(choice) == [("f", first), ("g", {}), ("f", {"s": ""})]
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize("seed", range(20))
def test_paths_may_come_in_any_order(seed):
    rng = random.Random(seed)
    paths = ["$.a", "$.b.c", "$.b.d[0]", "$.b.d[1].e", "$.f"] * 3
    rng.shuffle(paths)
    texts, chunks = dict.fromkeys(paths, ""), [opens("f")]
    for path in paths:
        texts[path] += (piece := rng.choice(["x", "\\", "🍵", ""]))
        chunks.append(sets(path, stringValue=piece))
    inner = {"c": texts["$.b.c"], "d": [texts["$.b.d[0]"], {"e": texts["$.b.d[1].e"]}]}
    [choice] = tw.aggregate(as_sse([*chunks, STOP]), api="gemini").choices
    assert made(choice) == [("f", {"a": texts["$.a"], "b": inner, "f": texts["$.f"]})]


@pytest.mark.parametrize("path", ["", "a", "$[0]", "$.a[", "$.a[-1]", "$..a"])
def test_a_path_that_names_no_argument_is_refused(path):
    with pytest.raises(tw.MalformedStreamError, match="jsonPath"):
        tw.aggregate(as_sse([opens("f"), sets(path, numberValue=1), STOP]), api="gemini")


def test_a_gap_in_an_array_answers_to_the_limits():
    body = as_sse([opens("f"), sets("$.a[1000000]", numberValue=1), STOP])
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        tw.aggregate(body, api="gemini", limits=tw.Limits(response_bytes=1 << 20))


def test_a_signature_stays_with_its_call():
    signed = calls("f", id="c1") | {"thoughtSignature": "c2ln"}
    message = choice_of(says(signed, calls("g")), STOP).message
    extras = [call.extra for call in message.tool_calls]
    assert extras == [{"extra_content": {"google": {"thought_signature": "c2ln"}}}, {}]
    [detail] = message.extra["reasoning_details"]
    assert (detail["id"], detail["data"]) == ("c1", "c2ln")


def test_signatures_on_text_are_each_kept():
    parts = [{"text": "a", "thoughtSignature": "one"}, {"text": "", "thoughtSignature": "two"}]
    message = choice_of(*map(says, parts), STOP).message
    kind = {"type": "reasoning.encrypted", "format": "google-gemini-v1"}
    assert message.content == "a"
    assert message.extra["reasoning_details"] == [
        kind | {"data": "one", "index": 0},
        kind | {"data": "two", "index": 1},
    ]


def test_server_tools_and_media_are_not_calls():
    parts = [
        {"executableCode": {"language": "PYTHON", "code": "1"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
        {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "id": "t"}},
        {"toolResponse": {"id": "t"}},
        *[{"inlineData": {"mimeType": "image/png", "data": "AA=="}}] * 2,
        {"partOfTheFuture": 1},
    ]
    choice = choice_of(*map(says, parts), STOP)
    assert (made(choice), choice.finish_reason, choice.message.content) == ([], "stop", None)
    assert choice.message.extra["content_parts"] == parts


def test_sources_become_annotations_that_count_characters():
    grounding = {
        "groundingChunks": [{"web": {"uri": "https://a.example", "title": "A"}}],
        "groundingSupports": [{"segment": {"endIndex": 4}, "groundingChunkIndices": [0, 7]}],
    }
    cited = {"citationSources": [{"uri": "https://b.example", "startIndex": 5, "endIndex": 9}]}
    chunks = [says("thé ", citationMetadata=cited), says("🍵", groundingMetadata=grounding), STOP]
    choice = choice_of(*chunks)
    assert [each["url_citation"] for each in choice.message.annotations] == [
        {"url": "https://a.example", "title": "A", "start_index": 0, "end_index": 3},
        {"url": "https://b.example", "title": "", "start_index": 4, "end_index": 5},
    ]
    assert choice.extra["groundingMetadata"] == grounding
    assert choice.extra["citationMetadata"] == cited


def test_citations_past_the_limit_fail_the_response():
    supports = [{"segment": {"endIndex": end}, "groundingChunkIndices": [0]} for end in range(99)]
    pages = [{"web": {"uri": "https://a.example/" + "a" * 5000}}]
    grounding = {"groundingChunks": pages, "groundingSupports": supports}
    body = as_sse([says("a" * 99, finish="STOP", groundingMetadata=grounding)])
    assert len(tw.aggregate(body).choices[0].message.annotations) == 99
    with pytest.raises(tw.LimitExceededError, match="response_bytes"):
        tw.aggregate(body, limits=tw.Limits(response_bytes=200_000))


def test_logprobs_are_chats():
    token = {"token": "a", "logProbability": -0.5}
    result = {
        "chosenCandidates": [token],
        "topCandidates": [{"candidates": [token, {"token": "b"}]}],
    }
    rows = choice_of(*[says("a", logprobsResult=result)] * 2, STOP).logprobs.content
    assert [(row.token, row.logprob) for row in rows] == [("a", -0.5)] * 2
    assert [(top.token, top.logprob) for top in rows[0].top_logprobs] == [("a", -0.5), ("b", 0)]


def test_unknown_members_are_kept():
    response = read(says("a", safetyRatings=[{"category": "X"}], top={"novel": 1}), STOP)
    assert response.extra == {"novel": 1}
    assert response.choices[0].extra["safetyRatings"] == [{"category": "X"}]


def test_usage_is_summed_into_chats_counts():
    counts = {
        "promptTokenCount": 100,
        "toolUsePromptTokenCount": 20,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 4,
        "totalTokenCount": 127,
    }
    usage = read(STOP, {"usageMetadata": counts}).to_dict()["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (120, 7)
    assert usage["total_tokens"] == 127
    assert usage["prompt_tokens_details"]["cached_tokens"] == 60
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 4


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([{"promptTokenCount": 9, "candidatesTokenCount": n} for n in (8, 9, 10, 2)], (9, 2, 11)),
        ([{"promptTokenCount": 9}], (9, 0, 9)),
        ([{"promptTokenCount": 9}, {}, {"trafficType": "ON_DEMAND"}], (9, 0, 9)),
        ([{"trafficType": "ON_DEMAND"}], None),
    ],
)
def test_the_last_usage_with_counts_is_the_usage(given, expected):
    usage = read(*(says("a", top={"usageMetadata": each}) for each in given), STOP).usage
    counts = usage and (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens)
    assert counts == expected
