"""With a real model, clients, operators and middleware see the same with the plugin as without."""

import pytest
from comparing import CALL, HERMES, MIDDLEWARE, TOOLS, assert_same, chat
from launch import serve

SAMPLED = {"temperature": 1.5, "seed": 7, "top_k": 30}
COUNTING = "1, 2, 3, 4,"
CONTINUED = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2,"}]
COMMA, END = 28, 2


def saying(text, **fields):
    """So small a model makes no calls, unless it is left no choice."""
    return chat(structured_outputs={"choice": [text]}, max_tokens=90, **fields)


KINDS = {
    "text": chat(),
    "end token": chat("Say only: yes", logit_bias={END: 100}, min_tokens=2),
    "one token": chat(max_tokens=1),
    "sampled": chat(**SAMPLED),
    "penalties": chat(frequency_penalty=1.5, repetition_penalty=1.3),
    "three choices": chat(n=3, **SAMPLED),
    "logprobs alone": chat(logprobs=True),
    "top 5": chat(logprobs=True, top_logprobs=5),
    "top 20": chat(logprobs=True, top_logprobs=20, max_tokens=2),
    "sampled outside the top": chat(logprobs=True, top_logprobs=2, **SAMPLED),
    "logprobs of two choices": chat(logprobs=True, top_logprobs=1, n=2, **SAMPLED),
    "token ids": chat(return_token_ids=True),
    "end token ignored": chat(logit_bias={END: 100}, ignore_eos=True),
    "special tokens kept": chat(logit_bias={END: 100}, ignore_eos=True, skip_special_tokens=False),
    "end token kept": chat(
        logit_bias={END: 100}, include_stop_str_in_output=True, skip_special_tokens=False
    ),
    "characters over several tokens": saying("日本 🙂"),
    "escapes": saying('"a\\b"'),
    "stop string in chat": saying("red green blue", stop="een b"),
    "JSON": chat(response_format={"type": "json_object"}),
    "tools unused": chat(tools=TOOLS),
    "a call": saying(CALL, tools=TOOLS),
    "continued message": {
        "messages": CONTINUED,
        "continue_final_message": True,
        "add_generation_prompt": False,
    },
    "stream interval": chat(stream_interval=3),
    "completion": {"prompt": COUNTING},
    "prompt of ids": {"prompt": [504, 3575, 282]},
    "truncated prompt": {"prompt": COUNTING, "truncate_prompt_tokens": 4},
    "two prompts of two choices": {"prompt": [COUNTING, "Once upon"], "n": 2, **SAMPLED},
    "legacy logprobs": {"prompt": COUNTING, "logprobs": 3},
    "legacy logprobs of 0": {"prompt": COUNTING, "logprobs": 0},
    "legacy logprobs, sampled": {"prompt": "Once upon", "logprobs": 1, **SAMPLED},
    "token ids of prompts": {"prompt": [COUNTING, "Once upon"], "return_token_ids": True},
    "stop string": {"prompt": COUNTING, "stop": [", 6", "never"]},
    "stop string kept": {"prompt": COUNTING, "stop": ", 6", "include_stop_str_in_output": True},
    "stop string at the limit": {"prompt": COUNTING, "stop": ",", "max_tokens": 3},
    "stop string within min_tokens": {"prompt": COUNTING, "stop": ",", "min_tokens": 4},
    "stop string in one prompt": {"prompt": [COUNTING, "Once upon"], "stop": "5"},
    "stop string with logprobs": {"prompt": COUNTING, "stop": ",", "logprobs": 1},
    "stop token": {"prompt": COUNTING, "stop_token_ids": [COMMA]},
    "stop token kept": {
        "prompt": COUNTING,
        "stop_token_ids": [COMMA],
        "include_stop_str_in_output": True,
    },
}


@pytest.fixture(scope="module")
def server():
    flags = (*HERMES, *MIDDLEWARE, "--enable-prompt-tokens-details")
    with serve(*flags, plugin=True, fake=False) as server:
        yield server


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize("kind", KINDS)
def test_answers_and_counters_are_the_same(server, kind, stream):
    body = {"temperature": 0, "max_tokens": 6, "stream": stream} | KINDS[kind]
    answer = assert_same(server, body)
    choice = answer["choices"][0]
    assert answer["usage"]["completion_tokens"] > 0
    if kind.startswith("stop"):
        assert choice["stop_reason"]
    if kind == "a call":
        assert choice["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_cached_tokens_are_the_same(server, stream):
    body = chat("word " * 130, temperature=0, max_tokens=2, stream=stream)
    answer = assert_same(server, body, repeats=2)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


def test_continuous_usage_counts_each_choice(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"prompt": [COUNTING, "Once"], "n": 2, "max_tokens": 3, **SAMPLED}
    answer = assert_same(server, body | {"stream": True, "stream_options": options})
    assert answer["choices"][3]["usage"]["total_tokens"] == 4
