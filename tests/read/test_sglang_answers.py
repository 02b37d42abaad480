"""SGLang's `/generate` as a dialect of the aggregator and a source for relays."""

import json
import random

import pytest

import tokenwire as tw
from support import DONE, chunks_of, cuts, every_cut, frame, stream
from tokenwire.sglang import StreamReader

TOKENS = [(1, "Hé"), (12, " 🍵"), (12, '"'), (123, "\\"), (2, "")]
PROMPT = [[None, 10, None], [-2.5, 11, None]]
STOP, ABORT = {"type": "stop", "matched": 2}, {"type": "abort", "message": "Aborted"}
MODES = pytest.mark.parametrize("cumulative", [True, False], ids=["cumulative", "incremental"])


def frame_of(tokens, total, finish=None, **meta):
    entries = [[-id / 10, id, None] for id, _ in tokens]
    meta = {
        "id": "r",
        "finish_reason": finish,
        "prompt_tokens": 2,
        "completion_tokens": total,
        "cached_tokens": 1,
        "weight_version": f"v{total}",
        "input_token_logprobs": PROMPT,
        "output_token_logprobs": entries,
        "output_top_logprobs": [[entry, [-9.0, 5, None]] for entry in entries],
        "output_token_ids_logprobs": [[[-id, 99, None]] for id, _ in tokens],
        "output_token_sampling_mask": [[id, 99] for id, _ in tokens],
        "output_token_sampling_logprobs": [-id / 20 for id, _ in tokens],
    } | meta
    text = "".join(text for _, text in tokens)
    return {"text": text, "output_ids": [id for id, _ in tokens], "meta_info": meta}


def frames(cumulative, tokens=TOKENS, ends=(1, 3, 4, 5), finish=STOP):
    made = [
        frame_of(tokens[0 if cumulative else start : end], end)
        for start, end in zip((0, *ends), ends, strict=False)
    ]
    made[-1]["meta_info"] |= {"finish_reason": finish, "routed_experts": "AQAAAAIAAAA="}
    return made


BODY = json.dumps(frames(True)[-1]).encode()


def test_a_body_becomes_a_completion_with_all_of_meta_info():
    answer = tw.aggregate(BODY, api="sglang")
    [choice] = answer.choices
    assert (type(answer), answer.id) == (tw.Completion, "r")
    assert answer.usage == tw.CompletionUsage(2, 5, 7, tw.PromptTokensDetails(1))
    assert (choice.text, choice.finish_reason, choice.stop_reason) == ('Hé 🍵"\\', "stop", 2)
    assert choice.token_ids == choice.logprobs.token_ids.tolist() == [1, 12, 12, 123, 2]
    assert choice.logprobs.values.tolist() == [-0.1, -1.2, -1.2, -12.3, -0.2]
    assert choice.logprobs.top_ids.tolist() == [[id, 5] for id, _ in TOKENS]
    meta = json.loads(BODY)["meta_info"]
    meta["finish_details"] = meta.pop("finish_reason")
    del meta["output_token_logprobs"], meta["output_top_logprobs"]
    assert choice.extra == meta


@MODES
@pytest.mark.parametrize("api", ["sglang", "auto"])
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_streams_equal_the_body_at_any_cut(cumulative, api, ensure_ascii):
    data = b"".join(frame(each, ensure_ascii=ensure_ascii) for each in frames(cumulative)) + DONE
    expected = tw.aggregate(BODY, api=api)
    for pieces in (*cuts(data), *every_cut(data)):
        assert tw.aggregate(pieces, api=api) == expected
    assert tw.aggregate_chunks(frames(cumulative), api=api) == expected


@MODES
def test_the_mode_is_told_even_if_tokens_repeat(cumulative):
    for seed in range(300):
        rng = random.Random(seed)
        tokens = rng.choices([(1, "a"), (11, "aa"), (1, "a"), (2, ""), (3, "\ufffd")], k=6)
        ends = (*sorted(rng.choices(range(7), k=4)), 6)
        aggregator = tw.DeltaAggregator(api="auto")
        deltas = aggregator.deltas(stream(*frames(cumulative, tokens, ends)))
        [choice] = aggregator.finish().choices
        text = "".join(text for _, text in tokens)
        assert (choice.text, choice.token_ids) == (text, [id for id, _ in tokens]), seed
        assert "".join(delta.content or "" for delta in deltas) == text
        assert (aggregator.api, len(choice.logprobs)) == ("sglang", 6)


def test_a_cumulative_frames_ids_may_run_ahead_of_its_count():
    expected = tw.aggregate(BODY)
    for seed in range(50):
        rng, made = random.Random(seed), frames(True)
        for each in made:
            end = rng.randint(len(each["output_ids"]), len(TOKENS))
            each["output_ids"] = [id for id, _ in TOKENS[:end]]
        assert tw.aggregate(stream(*made)) == expected, seed


@MODES
def test_a_rollout_has_the_sampling_lists_of_all_its_tokens(cumulative):
    [extra] = tw.stack_rollouts([stream(*frames(cumulative))]).extra
    assert extra["output_token_sampling_mask"] == [[id, 99] for id, _ in TOKENS]
    assert extra["output_token_sampling_logprobs"] == [-id / 20 for id, _ in TOKENS]


def test_the_first_and_last_steps_have_the_weight_version():
    steps = StreamReader().feed(stream(*frames(True)))
    versions = [(step.engine_data or {}).get("weight_version") for step in steps]
    assert versions == ["v1", None, None, "v5"]


def test_a_cumulative_frame_may_mend_its_last_character():
    texts = ["a\ud83c", "a🍵", "a🍵\ufffd", "a🍵水"]
    data = stream(*(each | {"text": text} for each, text in zip(frames(True), texts, strict=True)))
    assert tw.aggregate(data, api="sglang").choices[0].text == "a🍵水"


@MODES
def test_frames_without_text_or_without_ids(cumulative):
    for key, text in (("text", ""), ("output_ids", 'Hé 🍵"\\')):
        data = stream(*(each | {key: None} for each in frames(cumulative)))
        [choice] = tw.aggregate(data, api="sglang").choices
        assert (choice.text, choice.token_ids) == (text, [id for id, _ in TOKENS])


@MODES
def test_batches(cumulative):
    sequences = [frames(cumulative), frames(cumulative, TOKENS[::-1])]
    turns = [sequences[index][at] | {"index": index} for at in range(4) for index in (1, 0)]
    whole = json.dumps([frames(True)[-1], frames(True, TOKENS[::-1])[-1]]).encode()
    expected = tw.aggregate(whole, api="auto")
    assert [choice.text for choice in expected.choices] == ['Hé 🍵"\\', '\\" 🍵Hé']
    assert expected.usage == tw.CompletionUsage(4, 10, 14, tw.PromptTokensDetails(2))
    for pieces in cuts(stream(*turns)):
        assert tw.aggregate(pieces, api="auto") == expected
    # Every sequence that has begun is finished, but another might be still to come.
    with pytest.raises(tw.TruncatedStreamError, match="batch"):
        tw.aggregate(b"".join(map(frame, turns[1::2])), api="auto")


@MODES
@pytest.mark.parametrize("queued", [True, False], ids=["queued", "running"])
@pytest.mark.parametrize("tokens", [TOKENS[:1], TOKENS[:3], TOKENS, [(5, "ha")] * 3])
def test_an_abort_gives_each_token_once_and_is_no_stop(cumulative, queued, tokens):
    for sent in range(len(tokens) + 1):
        before = [frame_of(tokens[0 if cumulative else n : n + 1], n + 1) for n in range(sent)]
        unread = [] if cumulative else tokens[sent:]
        abort = frame_of(unread + tokens * (queued or cumulative), len(tokens), ABORT)
        if queued:
            abort["output_ids"] = [id for id, _ in unread + tokens[-1:]]
        [choice] = tw.aggregate(stream(*before, abort), api="sglang").choices
        assert choice.text == "".join(text for _, text in tokens), sent
        assert choice.token_ids == choice.logprobs.token_ids.tolist() == [id for id, _ in tokens]
        assert (choice.finish_reason, choice.extra["native_finish_reason"]) == ("length", "abort")


def test_an_abort_with_a_status_is_an_error():
    finish = {"type": "abort", "message": "no room", "status_code": 503, "err_type": "Busy"}
    with pytest.raises(tw.UpstreamError, match="no room") as raised:
        tw.aggregate(stream(*frames(True, finish=finish)), api="sglang")
    [choice] = raised.value.partial.choices
    assert (raised.value.code, raised.value.type) == (503, "Busy")
    assert (len(choice.token_ids), choice.finish_reason) == (5, None)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (tw.TruncatedStreamError, stream(*frames(True)[:-1])),
        (tw.TruncatedStreamError, BODY[:-1]),
        (tw.TruncatedStreamError, b"[%b," % BODY),
        (tw.TruncatedStreamError, b"[]"),
        (tw.UpstreamError, stream(frames(True)[0], {"error": {"message": "boom"}})),
        (tw.MalformedStreamError, stream({"choices": []})),
        (tw.MalformedStreamError, stream(*frames(True)[:2], frames(False)[2])),
        (tw.MalformedStreamError, stream(*frames(False)[:2], frames(True)[2])),
    ],
)
def test_failures(kind, data):
    for pieces in cuts(data):
        with pytest.raises(kind):
            tw.aggregate(pieces, api="sglang")


def test_a_refused_frame_changes_nothing():
    first, *rest = frames(True)
    bad = frames(True)[-1] | {"output_ids": [1, 12, -1]}
    aggregator = tw.DeltaAggregator(api="sglang", errors="record")
    aggregator.feed(stream(first, bad, *rest))
    assert isinstance(aggregator.error, tw.MalformedStreamError)
    assert aggregator.snapshot() == tw.aggregate(BODY, api="sglang")


def test_the_default_reads_it_and_another_name_says_what_to_pass():
    assert tw.aggregate(BODY) == tw.aggregate(BODY, api="sglang")
    with pytest.raises(tw.MalformedStreamError, match='api="sglang"'):
        tw.aggregate(BODY, api="completions")


@MODES
@pytest.mark.parametrize("to", ["chat", "completions", "messages", "responses"])
def test_translation(cumulative, to):
    data = stream(*frames(cumulative))
    chunks_of(tw.convert(data, "chat"))
    for source in (data, BODY):
        for streams in (True, False):
            answer = tw.aggregate(tw.convert(source, to, stream=streams), api=to)
            [choice] = answer.choices
            text = choice.text if to == "completions" else choice.message.content
            assert (text, choice.finish_reason, answer.usage.total_tokens) == (
                'Hé 🍵"\\',
                "stop",
                7,
            )
            if to in ("chat", "completions"):
                [expected] = tw.aggregate(BODY, api="sglang").choices
                assert (choice.token_ids, choice.extra) == (expected.token_ids, expected.extra)
                assert choice.logprobs.values.tolist() == expected.logprobs.values.tolist()
    aborted = tw.convert(stream(*frames(cumulative, finish=ABORT)), to)
    if to in ("chat", "completions"):
        assert tw.aggregate(aborted, api=to).choices[0].finish_reason == "abort"
    else:
        with pytest.raises(tw.UpstreamError, match="abort"):
            tw.aggregate(aborted, api=to)


def test_forwarding():
    data = stream(*frames(True))
    assert tw.convert(data) == data
    assert tw.convert(data, id="x") == data.replace(b'"id":"r"', b'"id":"x"')
    assert tw.convert(BODY, stream=False) == BODY
    with pytest.raises(tw.UpstreamError, match="unfinished"):
        tw.aggregate(tw.convert(frame(frames(True)[0])), api="sglang")


@MODES
def test_a_relay_that_keeps_the_api_gives_its_body(cumulative):
    last = frames(True)[-1]
    assert json.loads(tw.convert(stream(*frames(cumulative)), stream=False)) == last
    batch = [each | {"index": index} for each in frames(cumulative) for index in (1, 0)]
    assert json.loads(tw.convert(stream(*batch), stream=False)) == [last, last]
    assert json.loads(tw.convert(json.dumps([last]), stream=False)) == [last]


def test_stop_strings_apply_on_the_way_to_another_api():
    stop = tw.StopConditions(stop=["🍵"])
    answer = tw.aggregate(tw.convert(stream(*frames(True)), "chat", stop=stop))
    assert answer.choices[0].message.content == "Hé "
    assert b"only read" in tw.convert(stream(*frames(True)), stop=stop)
