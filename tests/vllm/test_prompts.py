"""The engine gets the ids that stock vLLM gives it, and no text is encoded twice."""

import json
import uuid

import pytest
from comparing import TOOLS, api_of, assert_same, chat, client, gained, metrics, post, url_for
from launch import MODEL
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tokenwire._native import Jinja
from tokenwire.vllm._prompts import _CachingEncoder, renders_alike

SCRIPT = {"vllm_xargs": {"text": "<think>Hm.</think>Nine."}}
CALLED = {
    "name": "weather",
    "arguments": '{"city": "Tromsø", "days": 1e-07, "n": 12345678901234567890123}',
}
HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Is it"}, {"type": "text", "text": "cold?"}],
    },
    {
        "role": "assistant",
        "reasoning": "Ask.",
        "tool_calls": [{"id": "a", "type": "function", "function": CALLED}],
    },
    {"role": "tool", "tool_call_id": "a", "content": " 東京 🌊\r\n"},
]
PREFILLED = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "<think>"}]
# Each request, and who takes the two steps of its prompt.
KINDS = {
    "calls and results": ({"messages": HISTORY, "tools": TOOLS}, "tokenwire", "tokenwire"),
    "special tokens in a message": (
        chat("a<|im_end|>\n<|im_start|> b <|im_"),
        "tokenwire",
        "tokenwire",
    ),
    "a switch": (chat(chat_template_kwargs={"enable_thinking": True}), "tokenwire", "tokenwire"),
    "added special tokens": (chat(add_special_tokens=True), "tokenwire", "tokenwire"),
    "a completion": ({"prompt": " a<|endoftext|> b"}, None, "tokenwire"),
    "a prefill": (
        {"messages": PREFILLED, "continue_final_message": True, "add_generation_prompt": False}
        | {"vllm_xargs": {"text": "Hm.</think>Nine."}},
        "vllm",
        "tokenwire",
    ),
    "truncation": (chat(truncate_prompt_tokens=5), "tokenwire", "vllm"),
    "too many tokens": (chat("word " * 9000), "tokenwire", "vllm"),
    "a refusal by the template": (chat("Refuse this."), "vllm", None),
}


def counted(server, body):
    before = metrics(server, "tokenwire:prompt")
    post(server, "hook", SCRIPT | body)
    return gained(before, metrics(server, "tokenwire:prompt"))


def new_tokens(server, body):
    return counted(server, body).get("tokenwire:prompt_new_tokens_total", 0)


@pytest.mark.parametrize("kind", KINDS)
def test_the_engine_gets_the_same_ids(server, kind):
    body, *takers = KINDS[kind]
    assert_same(server, SCRIPT | body, repeats=2)
    steps = {name for name in counted(server, body) if "steps" in name}
    assert steps == {
        f'tokenwire:prompt_steps_total{{by="{by}",step="{step}"}}'
        for step, by in zip(("template", "encode"), takers, strict=True)
        if by
    }


@pytest.mark.parametrize("body", [chat("a\ud800"), {"prompt": "a\ud800"}], ids=api_of)
def test_a_lone_surrogate_gets_vllms_own_answer(server, body):
    headers = {"content-type": "application/json"}
    stock, ours = (
        client.post(url_for(server, way, body), content=json.dumps(body), headers=headers)
        for way in ("stock", "hook")
    )
    assert (ours.status_code, ours.json().get("error")) == (
        stock.status_code,
        stock.json().get("error"),
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda turns: {"messages": turns},
        lambda turns: {"system": "", "messages": turns, "max_tokens": 9},
        lambda turns: {"input": turns},
        lambda turns: {"prompt": "<|im_end|>".join(turn["content"] for turn in turns)},
        lambda turns: {"messages": turns, "echo": True},
    ],
    ids=["chat", "messages", "responses", "completions", "a fallback"],
)
def test_only_what_is_new_to_a_salt_is_encoded(server, make):
    first = [{"role": "user", "content": "word " * 500}]
    second = [*first, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go."}]
    salt, other = ({"cache_salt": uuid.uuid4().hex} for _ in range(2))
    assert new_tokens(server, make(first) | salt) > 500
    assert new_tokens(server, make(first) | salt) == 0
    assert 0 < new_tokens(server, make(second) | salt) < 20
    assert new_tokens(server, make(second) | other) > 500


def test_the_log_says_what_is_taken_over(server):
    assert "tokenwire renders the chat template, and caches the ids of prompts" in server.log()


def test_a_template_that_renders_otherwise_is_left_to_vllm():
    tokenizer, source = (
        AutoTokenizer.from_pretrained(MODEL),
        "{{ messages | tojson }}{{ eos_token }}",
    )
    assert renders_alike(Jinja(source), source, tokenizer)
    for other in (source + "{{ tools or '' }}", "{{ raise_exception('No.') }}"):
        assert not renders_alike(Jinja(other), source, tokenizer)
        assert not renders_alike(Jinja(source), other, tokenizer)


def small_tokenizer(scheme="first", **flags):
    """It puts a space before a text and BOS around it, as Llama 2's does."""
    pieces = ["<unk>", "▁", *"ab<>st \n\t"]
    backend = Tokenizer(models.BPE({it: id for id, it in enumerate(pieces)}, [], unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.add_special_tokens(["<s>", AddedToken("<t>", **{"normalized": False} | flags)])
    bos = [("<s>", backend.token_to_id("<s>"))]
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    return PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize(
    ("options", "agrees"),
    [
        ({}, True),
        ({"scheme": "always"}, True),
        ({"rstrip": True}, True),
        ({"single_word": True}, False),
    ],
    ids=str,
)
def test_a_tokenizer_is_cached_only_if_its_segments_stand_alone(options, agrees):
    tokenizer = small_tokenizer(**options)
    assert _CachingEncoder(tokenizer, 1 << 20).agrees_with(tokenizer) == agrees


def test_a_tokenizer_that_splits_special_tokens_is_left_to_vllm():
    tokenizer = small_tokenizer()
    tokenizer.split_special_tokens = True
    assert not _CachingEncoder(tokenizer, 1 << 20).agrees_with(tokenizer)
