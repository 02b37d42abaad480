"""Token ids and logprobs to SSE frames."""

from functools import cache

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

import tokenwire as tw
import workloads
import write_peers as peers
from race import OURS, Contender, Race
from tokenwire.protocol import BackendOutput
from workloads import DONE, MODEL, STOPS

TUNED, NUMPY, TOKENIZERS, PLAIN = "tuned Python", "numpy", "tokenizers", "our plain step"
EOS, BATCH, BATCH_STEPS = 2, 256, 200


@cache
def loaded():
    path = hf_hub_download(MODEL, "tokenizer.json")
    vocabulary = tw.Vocabulary.from_file(path)
    return vocabulary, tokenizers.Tokenizer.from_file(path).compile(), peers.Tables(vocabulary)


def encode(text):
    return list(loaded()[1].encode(text, add_special_tokens=False).ids)


def token_ids(count, seed=0):
    text = "".join(workloads.pieces(count + 50, seed)).replace("##", "# ")
    # A last token that is part of a character would be flushed, which the peer does not do.
    return [*encode(text)[: count - 2], *encode(" the end")]


def ours(length, k=None, **options):
    stop, output = tw.StopConditions(length, stop=STOPS), k and tw.OutputOptions(k)
    options = {"output": output} | options
    return tw.DeltaGenerator(MODEL, vocabulary=loaded()[0], eos=EOS, stop=stop, **options)


def theirs(length):
    return peers.Writer(loaded()[1], MODEL, STOPS, EOS, length)


def answer(frames):
    [choice] = tw.aggregate([*frames, DONE]).choices
    calls = [call.function for call in choice.message.tool_calls or ()]
    return choice.message.content, calls, choice.finish_reason, choice.logprobs


def stepped(writer, ids):
    step = writer.step
    return [step(id) for id in ids]


def step_a_token():
    ids = token_ids(workloads.LENGTH)
    contenders = {
        OURS: Contender(lambda: stepped(ours(len(ids)), ids), answer),
        TUNED: Contender(lambda: stepped(theirs(len(ids)), ids), answer),
    }
    return Race("write: text, one step a token", len(ids), "token", contenders)


def against_plain_step(title, run):
    """What another way in, or a fuller frame, costs beside our quickest call for the same text."""
    ids = token_ids(workloads.LENGTH)
    contenders = {
        OURS: Contender(run, answer),
        PLAIN: Contender(lambda: stepped(ours(len(ids)), ids), answer),
    }
    return Race(title, len(ids), "token", contenders)


def push_race(title, has_text):
    ids, detokenizer = token_ids(workloads.LENGTH), tw.Detokenizer(loaded()[0])
    outputs = [BackendOutput([id], text=detokenizer.push(id) if has_text else None) for id in ids]

    def run():
        push = ours(len(ids)).push
        return [push(output) for output in outputs]

    return against_plain_step(title, run)


def push_ids():
    return push_race("write: push of a ready BackendOutput", has_text=False)


def push_text():
    return push_race("write: push of a ready BackendOutput with text", has_text=True)


def step_race(title, **options):
    ids = token_ids(workloads.LENGTH)
    return against_plain_step(title, lambda: stepped(ours(len(ids), **options), ids))


def step_with_ids():
    return step_race("write: step with token ids", output=tw.OutputOptions(return_token_ids=True))


def step_with_usage():
    options = {"prompt_tokens": 1200, "include_usage": True, "continuous_usage": True}
    return step_race("write: step with continuous usage", **options)


def step_unstreamed():
    ids = token_ids(workloads.LENGTH)

    def run():
        generator = ours(len(ids), stream=False)
        stepped(generator, ids)
        return generator.response()

    def answer_of(response):
        [choice] = response.choices
        return choice.message.content, [], choice.finish_reason, choice.logprobs

    contenders = {
        OURS: Contender(run, answer_of),
        PLAIN: Contender(lambda: stepped(ours(len(ids)), ids), answer),
    }
    return Race("write: step with stream=False", len(ids), "token", contenders)


def batch_race(title, streams, steps, k=None):
    """As in a server, each step's frames are dropped before the next; a few streams' are kept."""
    ids = np.array([token_ids(steps, seed) for seed in range(streams)]).T.copy()
    rng, (vocabulary, _, tables) = np.random.default_rng(0), loaded()
    sampled = slice(None, None, streams // 4)
    if k:
        values = -np.sort(rng.exponential(4, (steps, streams, k))).astype(np.float32)
        strides = np.cumsum(rng.integers(1, 500, values.shape), axis=-1)
        top_ids = (ids[..., None] + strides - strides[..., :1]) % len(vocabulary)
        logprobs = values[..., 0].copy()

    def run_ours():
        generators = [ours(steps, k) for _ in range(streams)]
        if not k:
            return [tw.step_batch(generators, row)[0][sampled] for row in ids]
        return [
            tw.step_batch(generators, row, logprobs=own, top_ids=others, top_logprobs=top)[0][
                sampled
            ]
            for row, own, others, top in zip(ids, logprobs, top_ids, values, strict=True)
        ]

    def run_theirs():
        writers, kept = [theirs(steps) for _ in range(streams)], []
        tokens, spelled = tables.tokens, tables.bytes
        for at, row in enumerate(ids):
            if k:
                columns = (each[at].tolist() for each in (ids, logprobs, top_ids, values))
                rows = zip(writers, *columns, strict=False)
                frames = [w.step_scored(i, v, ti, tv, tokens, spelled) for w, i, v, ti, tv in rows]
            else:
                frames = [w.step(id) for w, id in zip(writers, row.tolist(), strict=False)]
            kept.append(frames[sampled])
        return kept

    def answers(kept):
        return [answer(frames) for frames in zip(*kept, strict=True)]

    contenders = {OURS: Contender(run_ours, answers), TUNED: Contender(run_theirs, answers)}
    return Race(title, streams * steps, "token", contenders)


def text_batch():
    return batch_race("write: text, step_batch of 256", BATCH, BATCH_STEPS)


def top_5_batch():
    return batch_race("write: top-5 logprobs, batch of 256", BATCH, BATCH_STEPS, 5)


def top_20_batch():
    return batch_race("write: top-20 logprobs, batch of 256", BATCH, BATCH_STEPS, 20)


def many_live_streams():
    return batch_race("write: 10,000 live streams", 10_000, 100)


def top_of_logits():
    rows = np.random.default_rng(0).normal(0, 3, (16, 151_936)).astype(np.float32)
    scratch = np.empty_like(rows[0])

    def rounded(results):
        return [
            (ids.tolist(), values.astype(float).round(2).tolist()) for ids, values, _ in results
        ]

    def peer(find_top):
        return lambda: [peers.top_logprobs(row, 20, scratch, find_top) for row in rows]

    contenders = {
        OURS: Contender(lambda: [tw.top_logprobs(row, 20) for row in rows], rounded),
        NUMPY: Contender(peer(peers.top_by_partition), rounded),
        TUNED: Contender(peer(peers.top_by_columns), rounded),
    }
    return Race("top 20 of 151,936 float32 logits", len(rows), "row", contenders)


def loading():
    path, ids = hf_hub_download(MODEL, "tokenizer.json"), token_ids(100)
    contenders = {
        OURS: Contender(
            lambda: tw.Vocabulary.from_file(path), lambda v: tw.Detokenizer(v).push(ids)
        ),
        TOKENIZERS: Contender(
            lambda: tokenizers.Tokenizer.from_file(path), lambda t: t.compile().decode(ids)
        ),
    }
    return Race("load SmolLM2's tokenizer.json", 1, "file", contenders)


RACES = {
    step_a_token: [TUNED],
    push_ids: [PLAIN],
    push_text: [PLAIN],
    step_with_ids: [PLAIN],
    step_with_usage: [PLAIN],
    step_unstreamed: [PLAIN],
    text_batch: [TUNED],
    top_5_batch: [TUNED],
    top_20_batch: [TUNED],
    many_live_streams: [TUNED],
    top_of_logits: [NUMPY, TUNED],
    loading: [TOKENIZERS],
}


def test_write(run_entry):
    run_entry()
