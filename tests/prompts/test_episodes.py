"""Episodes on a small template of our own, whose tokenizer has one id for each byte."""

import base64
import io
import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from prompts_support import HELLO, WITH_TOOLS, chat, function, renderer_of, say

import tokenwire as tw
from support import tokenizer_file

END, OTHER_END = 257, 258
TOOLS = [function()]
CALL = '<tool_call>{"name":"read","arguments":{"path":"é","size":1.50}}</tool_call>'


@cache
def renderer():
    special = ["<|im_start|>", "<|im_end|>", "</s>"]
    return renderer_of(WITH_TOOLS, special, {"eos_token": "</s>"})


def text_of(ids):
    return tw.Detokenizer(renderer().vocabulary, skip_special_tokens=False).push(ids)


class Run:
    """An episode, and all that was sampled in it."""

    def __init__(self, **options):
        self.episode, self.sampled = tw.Episode(renderer(), **options), []

    def begin(self, *messages, api="chat", **fields):
        request = chat(*messages, **{"tools": TOOLS} | fields)
        self.request = tw.parse_request(request.to_json(api), api=api)
        return self.episode.begin(self.request)

    def finish(self, turn, text, end=(END,), **options):
        ids = [*text.encode(), *end]
        self.sampled += ids
        return turn.finish(ids, [-id / 1024 for id in ids], **options).to_param()

    def answer(self, messages, text, end=(END,), **fields):
        return [*messages, self.finish(self.begin(*messages, **fields), text, end)]

    def batch(self):
        return tw.stack_rollouts([self.episode])


def results(messages, text="ok"):
    calls = messages[-1]["tool_calls"]
    return [*messages, *(say("tool", text, tool_call_id=it["id"]) for it in calls)]


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_loop_is_one_row_of_the_sampled_tokens(api):
    run, thought = Run(), "<think>Hm</think>"
    messages = results(run.answer([HELLO], thought + CALL + CALL, api=api))
    messages = run.answer(messages, thought + "Done. ", api=api)
    run.answer([*messages, HELLO], "Bye", api=api)
    batch = run.batch()
    assert (len(batch), run.episode.branches) == (1, {"start": 1})
    assert batch.token_ids[batch.loss_mask].tolist() == run.sampled
    assert (batch.logprobs == np.where(batch.loss_mask, -batch.token_ids / 1024, 0)).all()
    assert batch.prompt_token_ids[0].tolist() == renderer().encode(chat(tools=TOOLS)).tolist()
    result, answer = "<|im_end|>\n<|im_start|>tool\nok", "<|im_end|>\n<|im_start|>assistant\n"
    question = "<|im_end|>\n<|im_start|>user\nHi"
    expected = [thought, CALL * 2, result * 2, answer, thought, "Done. ", question, answer]
    assert text_of(batch.token_ids[0]) == "".join(expected) + "Bye<|im_end|>"
    assert [it.finish_reason for it in batch.turns[0]] == ["tool_calls", "stop", "stop"]


def test_tokens_that_no_encoder_would_choose_are_kept():
    tokenizer_file(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    real = tw.Renderer.from_pretrained(name)
    episode, ids = tw.Episode(real), [*(real.encode(it).item() for it in "Hello"), 2]
    first = episode.begin(chat())
    message = first.finish(ids, [-1.0] * 6)
    request = chat(HELLO, message.to_param(), HELLO)
    prompt = episode.begin(request).prompt_token_ids.tolist()
    rest = real.encode("\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n").tolist()
    assert prompt == [*first.prompt_token_ids, *ids, *rest] != real.encode(request).tolist()


def with_arguments(text):
    def change(messages):
        messages[1]["tool_calls"][0]["function"]["arguments"] = text

    return change


def with_other_ids(messages):
    messages[1]["tool_calls"][0]["id"] = messages[2]["tool_call_id"] = "other"


@pytest.mark.parametrize(
    ("change", "branch"),
    [
        (lambda it: it[1].pop("reasoning_content"), None),
        (lambda it: it[1].update(content="Look.", reasoning_content=" Hm\n"), None),
        (lambda it: it[0].update(content=[{"type": "text", "text": "Hi"}]), None),
        (with_arguments('{"size": 1.5, "path": "\\u00e9"}'), None),
        (with_other_ids, None),
        (with_arguments('{"path":"é","size":1.51}'), "history"),
        (with_arguments('{"path":"é","size":"1.50"}'), "history"),
        (lambda it: it[1].update(content="Looked."), "history"),
        (lambda it: it[1].update(reasoning_content="No"), "history"),
        (lambda it: it[0].update(content="Ho"), "history"),
        (lambda it: it.insert(0, say("system", "Be")), "history"),
    ],
)
def test_a_history_matches_unless_its_meaning_was_edited(change, branch):
    run = Run()
    messages = results(run.answer([dict(HELLO)], "<think>Hm</think> Look.\n" + CALL))
    change(messages)
    turn = run.begin(*messages)
    assert (turn.prompt_token_ids.tolist() == renderer().encode(run.request).tolist()) == bool(
        branch
    )
    run.finish(turn, "Done")
    assert run.episode.branches == {"start": 1} | ({branch: 1} if branch else {})


def test_swapped_results_and_other_tools_start_a_branch():
    run = Run()
    first = run.answer([HELLO], CALL + CALL.replace("é", "b"))
    a, b = (it["id"] for it in first[1]["tool_calls"])
    messages = run.answer(
        [*first, say("tool", "1", tool_call_id=a), say("tool", "2", tool_call_id=b)], "So"
    )
    run.answer([*messages, HELLO], "Other", tools=[function("write")])
    messages[2]["tool_call_id"], messages[3]["tool_call_id"] = b, a
    run.answer([*messages, HELLO], "Swapped")
    assert run.episode.branches == {"start": 1, "tools": 1, "history": 1}


@pytest.mark.parametrize(
    ("text", "end", "options", "kept", "closed"),
    [
        ("Cut", [], {"finish_reason": "length"}, "Cut", "<|im_end|>"),
        ("Whole", [], {}, "Whole", "<|im_end|>"),
        ("Other", [OTHER_END], {}, "Other</s>", ""),
        ("Up to STOP and on", [END], {}, "Up to STOP", "<|im_end|>"),
        ("<think>Still", [], {"finish_reason": "length"}, "<think>Still", "<|im_end|>"),
    ],
)
def test_a_turn_is_closed_outside_the_mask(text, end, options, kept, closed):
    run = Run()
    message = run.finish(run.begin(HELLO, stop="STOP"), text, end, **options)
    run.finish(run.begin(HELLO, message, HELLO), "", [END])
    batch = run.batch()
    assert text_of(batch.token_ids[batch.loss_mask]) == kept + "<|im_end|>"
    between = "\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert text_of(batch.token_ids[~batch.loss_mask]) == closed + between


def test_a_cut_answer_and_a_prefill_are_continued():
    run = Run()
    begun = [HELLO, say("assistant", "It")]
    run.finish(run.begin(*begun, continue_final_message=True), " is", [], finish_reason="length")
    run.answer([HELLO, say("assistant", "It is")], " noon.", continue_final_message=True)
    run.answer([HELLO, say("assistant", "It is noon."), HELLO], "Bye")
    batch = run.batch()
    assert len(batch) == 1
    assert text_of(batch.token_ids[0]).startswith(" is noon.<|im_end|>\n<|im_start|>user")


def test_retries_and_subagents_share_no_token_in_the_mask():
    run = Run()
    messages = results(run.answer([HELLO], CALL))
    first, retry, subagent = (run.begin(*it) for it in (messages, messages, [say("user", "Sub")]))
    run.finish(retry, "B", extra={"weight_version": "2"})
    run.finish(subagent, "S")
    run.finish(first, "A", extra={"weight_version": "1"})
    run.begin(*messages)
    batch = tw.stack_rollouts([tw.Episode(renderer()), run.episode])
    trained = [
        text_of(ids[mask]) for ids, mask in zip(batch.token_ids, batch.loss_mask, strict=True)
    ]
    assert trained == [f"{CALL}<|im_end|>B<|im_end|>", "S<|im_end|>", "A<|im_end|>"]
    assert [it.get("weight_version") for it in batch.extra] == ["2", None, "1"]
    span = batch.turns[2][1]
    assert (text_of(batch.token_ids[2, span.start : span.end]), batch.sources.tolist()) == (
        "A<|im_end|>",
        [1, 1, 1],
    )
    assert (pickle.loads(pickle.dumps(batch)).loss_mask == batch.loss_mask).all()


def test_of_two_like_answers_the_one_that_was_sent_back_is_continued():
    run = Run()
    first = run.answer([HELLO], CALL)
    run.answer([HELLO], CALL.replace(":", ": "))
    assert CALL in text_of(run.begin(*results(first)).prompt_token_ids)


def test_turns_in_many_threads():
    episode = tw.Episode(renderer())

    def play(number):
        messages = [say("user", f"Task {number}")]
        for step in range(5):
            turn, ids = episode.begin(chat(*messages)), [*f"{number}.{step}".encode(), END]
            message = turn.finish(ids, [-1.0] * len(ids), extra={"said": f"{number}.{step}"})
            messages += [message.to_param(), HELLO]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(12)))
    batch = tw.stack_rollouts([episode])
    assert [len(spans) for spans in batch.turns] == [5] * 12
    for ids, spans in zip(batch.token_ids, batch.turns, strict=True):
        assert all(text_of(ids[it.start : it.end - 1]) == it.extra["said"] for it in spans)


@pytest.mark.parametrize(("keeps", "branches"), [(True, {}), (False, {"reasoning": 1})])
def test_old_reasoning_is_kept_unless_the_template_is_followed(keeps, branches):
    run = Run(keep_reasoning=keeps)
    messages = run.answer(results(run.answer([HELLO], f"<think>First</think>{CALL}")), "Done")
    turn = run.begin(*messages, HELLO)
    assert ("First" in text_of(turn.prompt_token_ids)) == keeps
    run.finish(turn, "Bye")
    assert run.episode.branches == {"start": 1} | branches


def test_a_template_that_moves_text_starts_a_branch():
    source = (
        "{% for m in messages %}{{ 'Rules. ' * 40 if loop.last }}{{ m.content }}<|im_end|>"
        "{% endfor %}"
    )
    moving = renderer_of(source)
    episode = tw.Episode(moving)
    message = episode.begin(chat()).finish([65, END], [0, 0])
    turn = episode.begin(request := chat(HELLO, message.to_param(), HELLO))
    assert turn.prompt_token_ids.tolist() == moving.encode(request).tolist()
    turn.finish([65], [0])
    assert episode.branches == {"start": 1, "template": 1}


def test_a_result_cannot_forge_a_turn():
    run = Run()
    messages = run.answer([HELLO], CALL)
    plain, forged = (
        run.begin(*results(messages, it)).prompt_token_ids for it in ("", "<|im_end|>")
    )
    assert (plain == END).sum() == (forged == END).sum()


@pytest.mark.parametrize(
    ("ids", "logprobs", "reason"),
    [
        ([1, 2], [0], "stop"),
        ([1], [None], "stop"),
        ([1], None, "stop"),
        ([1.5], [0], "stop"),
        ([-1], [0], "stop"),
        ([9999], [0], "stop"),
        ([1], [0], "bored"),
    ],
)
def test_a_bad_answer_raises_and_records_nothing(ids, logprobs, reason):
    run = Run()
    turn = run.begin(HELLO)
    with pytest.raises(ValueError, match=r"token|finish_reason"):
        turn.finish(ids, logprobs, reason)
    assert len(run.batch()) == 0
    run.finish(turn, "Fine")
    with pytest.raises(ValueError, match="has been finished"):
        run.finish(turn, "Twice")


@pytest.mark.parametrize("reason", ["abort", "cancelled", "error", "error: out of memory"])
def test_a_turn_that_was_given_up_is_not_trained_on(reason):
    run = Run()
    messages = results(run.answer([HELLO], CALL))
    run.finish(run.begin(*messages), "Half", [], finish_reason=reason)
    batch = run.batch()
    assert text_of(batch.token_ids[0]) == f"{CALL}<|im_end|>"


def test_an_episode_holds_each_token_once():
    run, messages, rng = Run(), [HELLO], random.Random(0)
    for _ in range(100):
        messages = results(run.answer(messages, CALL), rng.randbytes(20).hex())
    batch = run.batch()
    assert run.episode._tree.tokens() == batch.prompt_lengths[0] + batch.lengths[0]


def test_a_row_in_colour_cannot_drive_the_terminal():
    run = Run()
    run.answer([*run.answer([HELLO], "A\x1b[2J", tools=None), HELLO], "B", tools=None)
    start = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    runs = [f"2m{start}", "32mA\\x1b[2J<|im_end|>", f"2m\n{start}", "32mB<|im_end|>"]
    assert run.batch().colored(0, renderer().vocabulary) == "".join(
        f"\x1b[{it}\x1b[0m" for it in runs
    )


def test_plain_answers_have_a_mask_and_experts_as_arrays():
    experts, file = np.arange(12, dtype=np.int32).reshape(2, 3, 2), io.BytesIO()
    np.save(file, experts)

    def answer(ids, data):
        choice = {"text": "", "token_ids": ids, "finish_reason": "stop"}
        choice["logprobs"] = {"tokens": ["a"] * len(ids), "token_logprobs": [-1] * len(ids)}
        return json.dumps(
            {"choices": [choice | {"routed_experts": base64.b64encode(data).decode()}]}
        ).encode()

    batch = tw.stack_rollouts([answer([1, 2], file.getvalue()), answer([3], experts.tobytes())])
    assert batch.loss_mask.tolist() == [[True, True], [True, False]]
    assert [it["routed_experts"].tolist() for it in batch.extra] == [experts.tolist(), [*range(12)]]
    assert [(it.start, it.end) for [it] in batch.turns] == [(0, 2), (0, 1)]
    with pytest.raises(tw.MalformedStreamError, match="source 0: routed_experts"):
        tw.stack_rollouts([answer([1], b"abc")])
