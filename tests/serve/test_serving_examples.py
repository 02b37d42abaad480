import json
import os
import runpy

import pytest
from serving_support import CHAT, post, post_chat

import tokenwire as tw
from support import RECORDINGS, ROOT
from tokenwire.testing import MockEngine, serve


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("incremental", [False, True])
def test_the_sglang_frontend_answers_as_the_engine_itself_would(tokenwire_serve, incremental):
    mock = MockEngine()
    backend = tokenwire_serve(mock, incremental=incremental)
    engine = example("sglang_frontend")["SGLangEngine"](backend, cumulative=not incremental)
    frontend = tokenwire_serve(engine, vocabulary=mock.vocabulary)
    for fields in (
        {"n": 2, "logprobs": 2},
        {"stop": [" the"], "stream": True, "stream_options": {"include_usage": True}},
        {"echo": True, "logprobs": 1},
        {"prompt_logprobs": 3, "logprobs": 1},
        {"prompt_logprobs": 1},
        {"return_token_ids": True},
        {"max_tokens": None, "min_tokens": 130},
        {"prompt": [104, 105], "echo": True},
    ):
        body = {"model": "m", "prompt": "a river", "max_tokens": 30} | fields
        direct, relayed = (
            tw.aggregate(post(f"{url}/v1/completions", json=body).content)
            for url in (backend, frontend)
        )
        assert relayed.choices == direct.choices
        assert relayed.usage.total_tokens == direct.usage.total_tokens


def test_the_sglang_frontend_needs_no_tokenizer(tokenwire_serve):
    engine = example("sglang_frontend")["SGLangEngine"](tokenwire_serve(MockEngine()))
    url = tokenwire_serve(engine)
    [choice] = tw.aggregate(
        post_chat(url, max_tokens=5, logprobs=True, top_logprobs=2).content
    ).choices
    assert "".join(choice.logprobs.tokens) == choice.message.content
    assert choice.logprobs.top_values.shape == (5, 2)
    assert post(f"{url}/v1/chat/completions", json=CHAT | {"max_tokens": 10**9}).status_code == 400


@pytest.mark.parametrize(
    ("fields", "parameters"),
    [
        ({"tools": [], "user": "u", "other": None}, {}),
        ({"logit_bias": {"5": -100}}, {"logit_bias": {"5": -100}}),
        ({"skip_special_tokens": False}, {"skip_special_tokens": False}),
        ({"response_format": {"type": "json_object"}}, {"json_schema": '{"type": "object"}'}),
        ({"guided_choice": ["a.", "b"]}, {"regex": r"(a\.|b)"}),
        ({"guided_grammar": 'root ::= "a"'}, {"ebnf": 'root ::= "a"'}),
    ],
)
def test_the_sglang_frontend_passes_fields_on(fields, parameters):
    body = example("sglang_frontend")["generate_body"](tw.parse_request(CHAT | fields))
    assert body["sampling_params"] == parameters | {"max_new_tokens": None}


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"best_of": 2},
        {"reasoning_effort": "low"},
        {"guided_whitespace_pattern": " "},
    ],
)
def test_the_sglang_frontend_refuses_the_rest_by_name(fields):
    with pytest.raises(tw.InvalidRequestError) as caught:
        example("sglang_frontend")["generate_body"](tw.parse_request(CHAT | fields))
    assert [caught.value.param] == list(fields)


@pytest.fixture(scope="module")
def real_model():
    if not os.environ.get("TOKENWIRE_REAL_MODEL"):
        pytest.skip("set TOKENWIRE_REAL_MODEL=1 to download SmolLM2 and run it with PyTorch")
    engine = example("transformers_model")["TransformersEngine"]()
    with serve(engine, eos=engine.eos) as url:
        yield url


GREEDY = [
    path
    for path in sorted(RECORDINGS.glob("vllm/*.request.json"))
    if json.loads(path.read_bytes())["temperature"] == 0
]


@pytest.mark.parametrize("path", GREEDY, ids=lambda path: path.name.split(".")[0])
def test_the_real_model_answers_as_vllm_did(real_model, path):
    body = json.loads(path.read_bytes())
    route = "chat/completions" if "messages" in body else "completions"
    ours = tw.aggregate(post(f"{real_model}/v1/{route}", json=body, timeout=600).content)
    theirs = tw.aggregate(path.with_name(path.name.replace("request", "response")).read_bytes())
    assert ours.usage.total_tokens == theirs.usage.total_tokens
    for own, recorded in zip(ours.choices, theirs.choices, strict=True):
        if "messages" in body:
            assert own.message.content == recorded.message.content
        else:
            assert own.text == recorded.text
        assert (own.finish_reason, own.token_ids) == (recorded.finish_reason, recorded.token_ids)
        if recorded.logprobs:
            assert own.logprobs.values == pytest.approx(
                recorded.logprobs.values, abs=1e-3, nan_ok=True
            )
        if recorded.logprobs and "messages" in body:
            assert own.logprobs.top_values == pytest.approx(recorded.logprobs.top_values, abs=1e-3)
