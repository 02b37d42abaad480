import json

import pytest

import tokenwire as tw
from support import DONE, cuts, frame, stream
from tokenwire.protocol import BackendOutput, TopTokenLogprob
from tokenwire.sglang import StreamReader

TOKENS = [(17, "Hé"), (42, " 🍵"), (7, '"'), (2, "")]
PROMPT = [[None, 10, None], [-2.5, 11, None]]


def frames(cumulative, finish=None):
    made = []
    for start, end in ((0, 1), (1, 3), (3, 4)):
        tokens = TOKENS[0 if cumulative else start : end]
        entries = [[-id / 10, id, text] for id, text in tokens]
        meta = {
            "finish_reason": (finish or {"type": "stop", "matched": 2}) if end == 4 else None,
            "prompt_tokens": 2,
            "completion_tokens": end,
            "cached_tokens": 1,
            "input_token_logprobs": PROMPT,
            "output_token_logprobs": entries,
            "output_top_logprobs": [[entry] for entry in entries],
        }
        text = "".join(text for _, text in tokens)
        made.append({"text": text, "output_ids": [id for id, _ in tokens], "meta_info": meta})
    return made


def read(pieces, **options):
    reader = StreamReader(**options)
    return [output for piece in pieces for output in reader.feed(piece)] + reader.flush()


def test_the_last_output_has_the_routed_experts():
    made = frames(True)
    for each in made:
        each["meta_info"]["routed_experts"] = "AAAA" * each["meta_info"]["completion_tokens"]
    experts = [(it.engine_data or {}).get("routed_experts") for it in read([stream(*made)])]
    assert experts == [None, None, "AAAA" * 4]


def test_both_modes_give_only_what_is_new_at_any_cut():
    first, middle, last = expected = read([stream(*frames(True))])
    assert middle == BackendOutput(
        [42, 7],
        [" 🍵", '"'],
        ' 🍵"',
        log_probs=[-4.2, -0.7],
        top_logprobs=[[TopTokenLogprob(1, 42, " 🍵", -4.2)], [TopTokenLogprob(1, 7, '"', -0.7)]],
    )
    assert (first.engine_data, last.engine_data) == ({"input_token_logprobs": PROMPT}, None)
    assert (last.finish_reason, last.stop_reason) == (tw.FinishReason.STOP, 2)
    for cumulative in (True, False):
        body = stream(*frames(cumulative))
        for pieces in (*cuts(body), [body.removesuffix(b"\n\n" + DONE)]):
            assert read(pieces, cumulative=cumulative) == expected


def test_outputs_make_an_openai_response():
    gen = tw.DeltaGenerator("m", output=tw.OutputOptions(1), stream=False)
    for output in read([stream(*frames(True))]):
        gen.push(output)
    [choice] = gen.response().choices
    assert (choice.message.content, choice.logprobs.tokens) == (
        'Hé 🍵"',
        [text for _, text in TOKENS],
    )
    assert gen.usage == tw.CompletionUsage(2, 4, 6, tw.PromptTokensDetails(1))


def test_a_non_streaming_reply_and_a_batch():
    whole = frames(True)[-1]
    assert [output.text for output in read([json.dumps(whole).encode()])] == ['Hé 🍵"']
    assert [output.index for output in read([json.dumps([whole, whole]).encode()])] == [0, 1]
    interleaved = [{**each, "index": index} for each in frames(True) for index in (1, 0)]
    assert [output.text for output in read([stream(*interleaved)]) if output.index] == [
        "Hé",
        ' 🍵"',
        "",
    ]


def test_cumulative_text_may_shrink_or_mend_its_last_character():
    texts = ["a\ufffd", "a水 ST", "a水"]
    body = stream(*({**each, "text": text} for each, text in zip(frames(True), texts, strict=True)))
    assert [output.text for output in read([body])] == ["a", "水 ST", ""]


@pytest.mark.parametrize(
    ("finish", "expected"),
    [
        ({"type": "length", "length": 4}, "length"),
        ({"type": "abort", "message": "Aborted", "status_code": None}, "cancelled"),
        ({"type": "abort", "message": "too long", "status_code": 400}, "error: too long"),
    ],
)
def test_finish_reasons(finish, expected):
    assert read([stream(*frames(True, finish))])[-1].finish_reason == expected


@pytest.mark.parametrize("status", [400, 503])
def test_an_abort_keeps_its_status(status):
    finish = {"type": "abort", "message": "no", "status_code": status}
    assert read([stream(*frames(True, finish))])[-1].engine_data == {"status_code": status}


def frame_of(tokens, total, **meta):
    entries = [[-id / 10, id, text] for id, text in tokens]
    meta |= {"completion_tokens": total, "output_token_logprobs": entries}
    text = "".join(text for _, text in tokens)
    return {"text": text, "output_ids": [id for id, _ in tokens], "meta_info": meta}


@pytest.mark.parametrize("queued", [True, False], ids=["queued", "running"])
@pytest.mark.parametrize("tokens", [TOKENS[:1], TOKENS[:3], TOKENS, [(5, "ha")] * 3])
def test_an_incremental_abort_gives_each_token_once(tokens, queued):
    for sent in range(len(tokens) + 1):
        before = [frame_of([tokens[at]], at + 1, prompt_tokens=2) for at in range(sent)]
        # Unread frames are joined to the abort, which repeats the answer if it was queued.
        unread = tokens[sent:]
        abort = frame_of(unread + tokens * queued, len(tokens), finish_reason={"type": "abort"})
        abort["output_ids"] = [id for id, _ in unread + tokens[-1:] * queued]
        for pieces in cuts(stream(*before, abort)):
            outputs = read(pieces, cumulative=False)
            assert "".join(each.text for each in outputs) == "".join(text for _, text in tokens)
            assert [id for each in outputs for id in each.token_ids] == [id for id, _ in tokens]
            assert [value for each in outputs for value in each.log_probs or ()] == [
                -id / 10 for id, _ in tokens
            ]
        assert outputs[-1].finish_reason == "cancelled"
        if sent:
            assert outputs[-1].completion_usage["total_tokens"] == 2 + len(tokens)


@pytest.mark.parametrize("cumulative", [True, False])
def test_the_wrong_mode_is_noticed(cumulative):
    with pytest.raises(tw.MalformedStreamError, match=f"cumulative={cumulative}"):
        read([stream(*frames(cumulative))], cumulative=not cumulative)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (tw.UpstreamError, stream({"error": {"message": "boom"}})),
        (tw.UpstreamError, b'{"object": "error", "message": "boom"}'),
        (tw.MalformedStreamError, b"<html>"),
        (tw.MalformedStreamError, b"Bad Gateway"),
        (tw.MalformedStreamError, stream({"choices": []})),
        (tw.MalformedStreamError, stream({"output_ids": [-1], "meta_info": {}})),
        (tw.TruncatedStreamError, b""),
        (tw.TruncatedStreamError, stream(frames(True)[0])),
        (tw.TruncatedStreamError, frame(frames(True)[-1])[:-9]),
    ],
)
def test_failures(kind, body):
    for pieces in cuts(body):
        with pytest.raises(kind):
            read(pieces)


def test_outputs_come_before_the_error():
    reader = StreamReader()
    assert len(reader.feed(stream(frames(True)[0], {"error": "boom"}))) == 1
    with pytest.raises(tw.UpstreamError, match="boom"):
        reader.flush()
