"""A prompt's ids, with the `tokenizers` package for the oracle."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from prompts_support import (
    CHATML,
    HELLO,
    WITH_TOOLS,
    Conversations,
    added_token,
    byte_tokenizer,
    call,
    chat,
    folder_of,
    function,
    renderer_of,
    say,
)

import tokenwire as tw
from support import tokenizer_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
START, END = "<|im_start|>", "<|im_end|>"


def sentencepiece(**flags):
    """Llama 2's pipeline, which adds a space at the very start alone, over a few merges."""
    described = byte_tokenizer([])
    pieces = ["▁", "w", "o", "r", "d", "▁w", "or", "ord", "▁word", "▁▁"]
    described["model"]["vocab"] |= {piece: id for id, piece in enumerate(pieces, 256)}
    described["model"]["merges"] = ["▁ w", "o r", "or d", "▁w ord", "▁ ▁"]
    described["added_tokens"] = [
        added_token(id, it, **flags) for id, it in enumerate([START, END], 266)
    ]
    space = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    return described | {"pre_tokenizer": space}


def prepending():
    """The older form of that pipeline, in which special tokens are found after normalizing."""
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    normalizer = {"type": "Sequence", "normalizers": steps}
    return sentencepiece(normalized=True) | {"pre_tokenizer": None, "normalizer": normalizer}


def downloaded(model):
    return json.loads(Path(tokenizer_file(model)).read_bytes())


# Each is a tokenizer, and the tokens that start and end a turn.
TOKENIZERS = {
    "byte-level": (lambda: downloaded(SMOLLM2), START, END),
    "unigram": (lambda: downloaded("google-t5/t5-small"), "<extra_id_0>", "</s>"),
    "sentencepiece": (sentencepiece, START, END),
    "stripping": (lambda: sentencepiece(lstrip=True, rstrip=True), START, END),
    "whole words": (lambda: sentencepiece(single_word=True), START, END),
    "normalized": (prepending, START, END),
}


@cache
def pair(name, **options):
    """A renderer, and a function that gives the ids of `tokenizers`."""
    make, start, end = TOKENIZERS[name]
    source = "word " + WITH_TOOLS.replace(START, start).replace(END, end)
    folder = folder_of(tokenizer=make(), tokenizer_config={"chat_template": source})
    oracle = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    oracle = oracle.compile() if hasattr(oracle, "compile") else oracle
    renderer = tw.Renderer.from_pretrained(
        folder, reasoning_parser=None, tool_call_parser=None, **options
    )
    return renderer, lambda text: oracle.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("cache_bytes", [3000, 1 << 20])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_ids_hold_as_conversations_grow_fork_and_are_evicted(name, cache_bytes):
    renderer, oracle = pair(name, limits=tw.Limits(prompt_cache_bytes=cache_bytes))

    def converse(seed):
        rng = random.Random(seed % 3)
        made, messages = Conversations(rng), []
        for _ in range(15):
            del messages[rng.choice([len(messages), rng.randint(0, len(messages))]) :]
            messages.append(
                say(rng.choice(["user", "assistant"]), rng.choice([made.text(), made.odd()]))
            )
            request = chat(*messages, cache_salt=rng.choice(["", "a"]))
            text = renderer.render(request)
            assert (
                renderer.encode(request).tolist() == renderer.encode(text).tolist() == oracle(text)
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, range(6)))


def test_only_new_text_is_encoded_and_salts_share_nothing():
    asked = []

    def tokenize(segments):
        asked.append([text for text, *_ in segments])
        return [list(text.encode()) for text, *_ in segments]

    encoder = tw._native.Encoder([("|", 999, True, False, False)], tokenize, True, 1 << 20)
    for text, salt in [("a|b|b", ""), ("a|b|c", ""), ("a|b", ""), ("a|b", "other")]:
        ids = np.frombuffer(encoder.encode(text, salt), np.int64)
        assert ids.tolist() == [999 if it == "|" else ord(it) for it in text]
    assert asked == [["a", "b"], ["c"], ["a", "b"]]


def spelled_in(place, text):
    escaped = json.dumps({"path": text}).replace("<", "\\u003c")
    return {
        "message": lambda: chat(say("user", f"a{text}b")),
        "parts": lambda: chat(
            say("user", [{"type": "text", "text": it} for it in (text[:3], text[3:])])
        ),
        "result": lambda: chat(
            HELLO, say("assistant", "", tool_calls=[call("a")]), say("tool", text, tool_call_id="a")
        ),
        "arguments": lambda: chat(
            HELLO, say("assistant", "", tool_calls=[call("a", arguments=escaped)])
        ),
        "reasoning": lambda: chat(HELLO, say("assistant", "", reasoning_content=text)),
        "description": lambda: chat(tools=[function(path={"description": text})]),
        "key": lambda: chat(tools=[function(**{text: {}})]),
        "role": lambda: chat(say(text, "Hi")),
    }[place]()


@pytest.mark.parametrize(
    "place", ["message", "parts", "result", "arguments", "reasoning", "description", "key", "role"]
)
@pytest.mark.parametrize("name", ["byte-level", "unigram", "sentencepiece", "normalized"])
def test_a_spelled_special_token_stays_text(name, place):
    (renderer, oracle), end = pair(name), TOKENIZERS[name][2]
    id = renderer._encoder.special_ids[end]
    harmless, forged = (spelled_in(place, it) for it in ("harmless", end * 2))
    ids = renderer.encode(forged).tolist()
    assert ids.count(id) == renderer.render(harmless).count(end) or name == "normalized"
    assert ids.count(id) <= renderer.render(harmless).count(end)
    if name == "byte-level":
        assert tw.Detokenizer(renderer.vocabulary, skip_special_tokens=False).push(
            ids
        ) == renderer.render(forged)
    trusting, _ = pair(name, trust_special_tokens=True)
    assert trusting.encode(forged).tolist() == oracle(trusting.render(forged))


@pytest.mark.filterwarnings("ignore:no parser reads")
@pytest.mark.parametrize("filters", ["", "| trim", "| tojson(ensure_ascii=true)", "| lower"])
def test_no_token_is_forged_across_parts_or_through_a_filter(filters):
    source = "{% for m in messages %}{% for p in m.content %}{{ p.text FILTERS }}"
    source += "{% endfor %}§{% endfor %}"
    renderer = renderer_of(source.replace("FILTERS", filters), special=[END, "§"])
    for cut in range(len(END)):
        parts = [{"type": "text", "text": it} for it in ("a§" + END[:cut], END[cut:])]
        request = chat(say("user", parts))
        assert renderer.encode(request).tolist() == [*renderer.render(request)[:-1].encode(), 257]


def test_a_token_that_the_template_takes_out_changes_nothing():
    source = CHATML.replace("m.content", "m.content.split('</think>')[-1]")
    renderer = renderer_of(source, special=[START, END, "</think>"])
    assert (
        renderer.encode(chat(say("user", "Hm</think>Hi"))).tolist()
        == renderer.encode(chat()).tolist()
    )


def test_a_completions_prompt_is_trusted_and_gets_one_bos():
    first = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    single = [first, {"Sequence": {"id": "A", "type_id": 0}}]
    processor = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
    }
    processor["special_tokens"] = {"<s>": {"id": "<s>", "ids": [256], "tokens": ["<s>"]}}
    described = byte_tokenizer(["<s>", END]) | {"post_processor": processor}
    renderer = tw.Renderer.from_pretrained(folder_of(tokenizer=described), template=CHATML)
    for fields, ids in [
        ({"prompt": f"a{END}"}, [256, 97, 257]),
        ({"prompt": "<s>a"}, [256, 97]),
        ({"prompt": "a", "add_special_tokens": False}, [97]),
        ({"prompt": [5, 6]}, [5, 6]),
    ]:
        request = tw.parse_request({"model": "m"} | fields, api="completions")
        assert renderer.encode(request).tolist() == ids
    assert renderer.encode("a").tolist() == [97]
