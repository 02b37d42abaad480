import asyncio
import io
import json
import random

import pytest

import tokenwire as tw
from support import DONE, chunk, cuts, frame, stream


def message(*deltas):
    chunks = [chunk(delta) for delta in deltas]
    response = tw.aggregate(stream(*chunks))
    assert tw.aggregate_chunks(chunks) == response
    return response.choices[0].message


def call(arguments="", index=None, id=None, name=None):
    return {
        "tool_calls": [
            {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
        ]
    }


def calls(*deltas):
    return [(c.id, c.function.name, c.function.arguments) for c in message(*deltas).tool_calls]


def random_chunks(rng):
    words = ["a", " the", "", '"', "\\", "\n", "é", "🍵", "\ud83c", "\udf75", "data: ", "x" * 20]
    chunks = []
    for _ in range(rng.randint(1, 6)):
        field = rng.choice(["content", "content", "reasoning_content", "refusal", "arguments"])
        padded, counted, scored = (rng.random() < 0.3 for _ in range(3))
        for _ in range(rng.randint(1, 8)):
            word = rng.choice(words)
            top = {"obfuscation": "z" * rng.randint(0, 3)} if padded else {}
            if counted:
                top["usage"] = rng.choice([None, {"completion_tokens": rng.randint(0, 99)}])
            entry = {"token": "t", "logprob": -rng.random(), "bytes": [116], "top_logprobs": []}
            delta = call(word, 0, "t", "f") if field == "arguments" else {field: word}
            logprobs = {"content": [entry] * rng.randint(0, 2)} if scored else None
            chunks.append(chunk(delta, index=rng.choice([0, 0, 0, 2]), top=top, logprobs=logprobs))
    return chunks


def naive_summary(chunks):
    choices, usage = {}, None
    for each in chunks:
        usage = (each.get("usage") or {}).get("completion_tokens", usage)
        [choice] = each["choices"]
        lists = choices.setdefault(choice["index"], {"values": []})
        [(field, value)] = choice["delta"].items()
        if field == "tool_calls":
            value = value[0]["function"]["arguments"]
        lists[field] = lists.get(field, "") + value
        lists["values"] += [e["logprob"] for e in (choice["logprobs"] or {}).get("content", [])]

    def joined(text):
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    fields = ("content", "reasoning_content", "refusal", "tool_calls")
    return usage, [
        (index, *(joined(lists.get(field, "")) for field in fields), lists["values"])
        for index, lists in sorted(choices.items())
    ]


def summary(response):
    return response.usage and response.usage.completion_tokens, [
        (
            c.index,
            c.message.content or "",
            c.message.reasoning_content or "",
            c.message.refusal or "",
            c.message.tool_calls[0].function.arguments if c.message.tool_calls else "",
            c.logprobs.token_logprobs if c.logprobs else [],
        )
        for c in response.choices
    ]


@pytest.mark.parametrize("seed", range(150))
def test_equals_a_naive_merge(seed):
    chunks = random_chunks(random.Random(seed))
    body = stream(*chunks).replace(b"\n", b"\r\n" if seed % 3 == 0 else b"\n")
    for pieces in cuts(body, seed):
        assert summary(tw.aggregate(pieces)) == naive_summary(chunks)
    assert summary(tw.aggregate_chunks(chunks)) == naive_summary(chunks)


@pytest.mark.parametrize(
    "keys", [["reasoning"], ["reasoning_content"], ["reasoning", "reasoning_content"]]
)
def test_reasoning_is_one_text_written_under_the_keys_that_came(keys):
    merged = message(*(dict.fromkeys(keys, text) for text in "abc"))
    assert merged.reasoning_content == "abc"
    assert {k: v for k, v in merged.to_dict().items() if "reasoning" in k} == dict.fromkeys(
        keys, "abc"
    )


def test_a_new_id_with_a_name_opens_a_call_at_a_used_index():
    assert calls(
        call("1", 0, "a", "f"), call("2", 0, "b", "g"), call("3", 0), call("4", 0, "a")
    ) == [
        ("a", "f", "14"),
        ("b", "g", "23"),
    ]


def test_calls_are_listed_by_index_and_a_missing_index_continues():
    assert calls(call("1", 10**15, "a", "f"), call("2", -1, "b", "g"), call("3")) == [
        ("b", "g", "23"),
        ("a", "f", "1"),
    ]


def test_an_id_may_follow_its_name_and_an_empty_fragment_opens_nothing():
    assert calls(call("1", 0, None, "f"), call("2", 0, "a", "f")) == [("a", "f", "12")]
    assert message(call()).tool_calls is None


def test_custom_calls_join_their_input():
    first = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sh", "input": "l"}}
    merged = message(
        {"tool_calls": [first]}, {"tool_calls": [{"index": 0, "custom": {"input": "s"}}]}
    )
    assert merged.to_dict()["tool_calls"] == [
        {"id": "a", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    ]


def test_function_call_audio_and_annotations():
    merged = message(
        {"function_call": {"name": "f", "arguments": "{"}, "audio": {"id": "1", "data": "QQ"}},
        {"function_call": {"name": "f", "arguments": "}"}, "annotations": [{"n": 1}]},
        {"audio": {"id": "2", "data": "Rg", "transcript": "hi", "expires_at": 5}},
        {"annotations": [{"n": 1}]},
    )
    assert merged.function_call == tw.FunctionCall("f", "{}")
    assert merged.audio == tw.Audio("1", "QQRg", "hi", 5)
    assert merged.annotations == [{"n": 1}] * 2


def test_reasoning_details_without_an_index_continue_until_the_type_or_id_changes():
    items = [
        {"type": "text", "text": "a"},
        {"type": "text", "text": "b"},
        {"type": "encrypted", "id": "1", "data": "x"},
        {"type": "encrypted", "id": "2", "data": "y"},
    ]
    merged = message(*({"reasoning_details": [item]} for item in items))
    assert merged.extra["reasoning_details"] == [{"type": "text", "text": "ab"}, *items[2:]]


def test_content_that_is_not_a_string_is_not_lost():
    image = {"type": "image_url", "image_url": {"url": "u"}}
    merged = message({"content": "n="}, {"content": 7}, {"content": [image]})
    assert (merged.content, merged.extra) == ("n=7", {"content_parts": [image]})


def test_unknown_fields_keep_their_last_filled_value():
    tops = [
        {"seed": 2**64, "list": [1], "nvext": {"a": 1, "completion_token_ids": [1]}, "p": "abc"},
        {"seed": None, "list": [], "nvext": {"b": 2, "completion_token_ids": [2]}},
        {"seed": None, "list": [], "nvext": {"b": 2, "completion_token_ids": [2]}},
    ]
    response = tw.aggregate(stream(*(chunk(top=top, token_ids=[7]) for top in tops)))
    nvext = {"a": 1, "b": 2, "completion_token_ids": [1, 2, 2]}
    assert response.extra == {"seed": 2**64, "list": [1], "nvext": nvext}
    assert response.choices[0].token_ids == [7, 7, 7]


def test_usage_has_openai_attributes_and_keeps_unknown_keys():
    usage = {
        "prompt_tokens": 1,
        "completion_tokens": 2,
        "total_tokens": 9,
        "completion_tokens_details": {"reasoning_tokens": 1, "image_tokens": 0},
        "cost": 0.5,
    }
    blank = dict.fromkeys(usage)
    response = tw.aggregate(stream(chunk(top={"usage": usage}), chunk(top={"usage": blank})))
    assert response.usage.completion_tokens_details.reasoning_tokens == 1
    assert response.to_dict()["usage"] == usage


def test_a_shared_prompt_is_on_each_choice_and_written_once():
    response = tw.aggregate(stream(chunk(top={"prompt_token_ids": [1, 2]})))
    assert response.choices[0].prompt_token_ids == [1, 2]
    assert json.dumps(response.to_dict()).count("prompt_token_ids") == 1


def test_edits_reach_the_wire_form():
    response = tw.aggregate(stream(chunk({"content": "a"})))
    response.choices[0].message.content = 'b"\ud800'
    response.extra["score"] = float("nan")
    wire = json.loads(response.to_json())
    assert (wire["choices"][0]["message"]["content"], wire["score"]) == ('b"\ufffd', None)


def test_deltas_say_only_what_is_new():
    aggregator = tw.DeltaAggregator()
    aggregator.feed(frame(chunk({"content": "old"})))
    body = stream(
        chunk({"role": "assistant"}),
        chunk({"content": "new"}),
        chunk(call("{", 5, "a", "f")),
        chunk(call("}", 5, "a", "f"), finish="tool_calls"),
        chunk(finish="tool_calls"),
    )
    assert aggregator.deltas(body) == [
        tw.ChoiceDelta(0, "new"),
        tw.ChoiceDelta(
            0, tool_calls=[tw.ToolCallDelta(0, "a", "function", tw.FunctionDelta("f", "{"))]
        ),
        tw.ChoiceDelta(
            0,
            tool_calls=[tw.ToolCallDelta(0, function=tw.FunctionDelta(None, "}"))],
            finish_reason="tool_calls",
        ),
    ]
    assert aggregator.done


def test_calls_of_a_plain_response_stay_apart():
    one = {"function": {"name": "f", "arguments": "{}"}}
    body = json.dumps({"choices": [{"message": {"tool_calls": [one, one]}}]}, indent=1)
    assert len(tw.aggregate(body).choices[0].message.tool_calls) == 2


def test_every_kind_of_source():
    body = stream(chunk({"content": "é"}))
    expected = tw.aggregate(body)

    async def each(items):
        for item in items:
            yield item

    strided = memoryview(bytes(byte for byte in body for _ in range(2)))[::2]
    for source in (bytearray(body), memoryview(body), strided, body.decode(), io.BytesIO(body)):
        assert tw.aggregate(source) == expected
    assert asyncio.run(tw.aggregate_async(each([body[:9], body[9:]]))) == expected
    items = [tw.Annotated.from_annotation("id", 1), tw.Annotated.from_data(chunk({"content": "é"}))]
    assert asyncio.run(tw.aggregate_chunks_async(each(items))) == expected
    assert tw.aggregate_chunks([]) == tw.Completion()
    assert tw.aggregate(body.replace(b"\n\n", b"\n")) == expected
    assert tw.aggregate(body + b"data: junk\n\n" + DONE) == expected


def test_dynamo_completion_aggregator_values():
    def text(*choices):
        return {
            "id": "test_id",
            "model": "meta/llama-3.1-8b",
            "created": 1234567890,
            "choices": choices,
        }

    def scored(token, logprob, finish=None):
        top = [{"token": token, "logprob": logprob, "bytes": None}]
        lists = {
            "tokens": [token],
            "token_logprobs": [logprob],
            "top_logprobs": [top],
            "text_offset": [0],
        }
        return text({"index": 0, "text": token, "finish_reason": finish, "logprobs": lists})

    assert tw.aggregate_chunks(
        [text({"index": 0, "text": "Hello,", "finish_reason": "length"})]
    ) == tw.Completion(
        "test_id", "meta/llama-3.1-8b", 1234567890, [tw.CompletionChoice(0, "Hello,", "length")]
    )
    [choice] = tw.aggregate_chunks(
        [scored("Hello,", -0.1), scored(" world!", -0.2, "stop")]
    ).choices
    assert (choice.text, choice.finish_reason) == ("Hello, world!", "stop")
    assert (choice.logprobs.token_logprobs, choice.logprobs.text_offset) == ([-0.1, -0.2], [0, 6])
    both = text(*({"index": i, "text": f"Choice {i}", "finish_reason": "stop"} for i in (0, 1)))
    assert tw.aggregate_chunks([both]).choices == [
        tw.CompletionChoice(i, f"Choice {i}", "stop") for i in (0, 1)
    ]


def test_a_known_id_finds_its_call_without_an_index():
    opened = [call("1", 0, "a", "f"), call("2", 1, "b", "g")]
    later = [call("3", id="a"), call("4", id="b", name="g"), call("5")]
    assert calls(*opened, *later) == [("a", "f", "13"), ("b", "g", "245")]


@pytest.mark.parametrize(
    "pieces",
    [
        [("message", "Hel"), ("message", "lo")],
        [("message", "Hel"), ("message", "Hello"), ("message", "Hello")],
        [("delta", ""), ("message", "Hello")],
        [("delta", "Hel"), ("message", "Hello")],
        [("delta", "Hello"), ("message", "Hello")],
        [("delta", "Hello"), ("message", "a copy that differs")],
    ],
)
@pytest.mark.parametrize("field", ["content", "reasoning_content", "refusal"])
def test_a_message_in_a_stream_adds_only_what_is_new(pieces, field):
    aggregator = tw.DeltaAggregator()
    news = aggregator.deltas(stream(*({"choices": [{key: {field: text}}]} for key, text in pieces)))
    assert getattr(aggregator.finish().choices[0].message, field) == "Hello"
    assert "".join(getattr(delta, field) for delta in news) == "Hello"


def test_a_last_message_adds_calls_and_fields_once():
    first, second = call("1", 0, "a", "f"), call("2", 0, "b", "g")
    whole = {"tool_calls": first["tool_calls"] + second["tool_calls"], "annotations": [{"a": 1}]}
    [choice] = tw.aggregate(stream(chunk(first), *[{"choices": [{"message": whole}]}] * 2)).choices
    assert [each.function.arguments for each in choice.message.tool_calls] == ["1", "2"]
    assert choice.message.annotations == [{"a": 1}]


def test_whole_choices_with_one_index_stay_apart():
    body = {"choices": [{"index": 0, "message": {"content": text}} for text in "ab"]}
    assert [each.message.content for each in tw.aggregate(json.dumps(body)).choices] == ["a", "b"]


def test_flush_gives_the_deltas_of_a_last_event_without_its_blank_line():
    aggregator = tw.DeltaAggregator()
    assert aggregator.deltas(frame(chunk({"content": "a"}, finish="stop"))[:-1]) == []
    assert aggregator.flush() == [tw.ChoiceDelta(0, "a", finish_reason="stop")]
    assert aggregator.flush() == []
    assert aggregator.finish().choices[0].message.content == "a"


def test_a_prompt_at_the_top_is_kept_once():
    choices = [{"index": index, "delta": {}} for index in range(3)]
    response = tw.aggregate(stream({"choices": choices, "prompt_token_ids": [1, 2]}))
    assert all(c.prompt_token_ids is response.extra["prompt_token_ids"] for c in response.choices)
    assert response.to_json().count(b"prompt_token_ids") == 1


def test_deltas_that_are_kept_or_edited_never_change_later_ones():
    """Lists and deltas that nobody holds are used again, which must not show."""
    aggregator, kept_lists, kept_deltas = tw.DeltaAggregator(), [], []
    for number in range(60):
        deltas = aggregator.deltas(frame(chunk({"content": str(number)})))
        assert deltas == [tw.ChoiceDelta(0, str(number))]
        match number % 7:
            case 0:
                kept_lists.append((number, deltas))
            case 1:
                kept_deltas.append((number, deltas[0]))
            case 2:
                del deltas[0].refusal
            case 3:
                deltas[0] = "something else"
            case 4:
                deltas.clear()
    assert all(deltas[0].content == str(number) for number, deltas in kept_lists)
    assert all(delta.content == str(number) for number, delta in kept_deltas)


@pytest.mark.parametrize("finish", ["tool_calls", None])
@pytest.mark.parametrize(
    ("fragments", "meant"),
    [
        (['{"a":', "1}", '{"a": 1}'], {"a": 1}),
        (['{"a"', '{"a":1', '{"a":1}'], {"a": 1}),
        (["{}", '{"a":', "1}"], {"a": 1}),
        (['{"a":1}', "{}"], {"a": 1}),
        (["{}"], {}),
        (['{"a":', '{"a":1}', "}"], {"a": {"a": 1}}),
    ],
)
def test_deltas_do_not_repeat_arguments(fragments, meant, finish):
    chunks = [chunk(call(fragment, 0, "a", "f")) for fragment in fragments]
    for reads in cuts(stream(*chunks, chunk(finish=finish))):
        aggregator = tw.DeltaAggregator()
        deltas = [delta for read in reads for delta in aggregator.deltas(read)] + aggregator.flush()
        calls = [each for delta in deltas for each in delta.tool_calls or ()]
        assert json.loads("".join(each.function.arguments for each in calls)) == meant


def test_a_reasoning_block_ends_where_another_type_takes_its_index():
    blocks = [
        {"type": "reasoning.summary", "index": 0, "summary": "One."},
        {"type": "reasoning.encrypted", "index": 0, "data": "QQ"},
        {"type": "reasoning.summary", "index": 0, "summary": "Two."},
    ]
    merged = message(*({"reasoning_details": [block]} for block in blocks))
    assert merged.extra["reasoning_details"] == blocks
