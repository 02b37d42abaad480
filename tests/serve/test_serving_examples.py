import json
import os
import runpy

import pytest
from serving_support import post

import tokenwire as tw
from support import RECORDINGS, ROOT
from tokenwire.testing import serve


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture(scope="module")
def real_engine():
    if not os.environ.get("TOKENWIRE_REAL_MODEL"):
        pytest.skip("set TOKENWIRE_REAL_MODEL=1 to download SmolLM2 and run it with PyTorch")
    return example("transformers_model")["TransformersEngine"]()


@pytest.fixture(scope="module")
def real_model(real_engine):
    with serve(real_engine) as url:
        yield url


def test_a_forward_pass_over_an_episode_gives_its_logprobs(real_engine):
    import torch

    episode, messages = tw.Episode(real_engine.renderer), []
    with serve(real_engine, episodes={"e1": episode}) as url:
        for question in ("Name a fruit.", "And another?"):
            messages.append({"role": "user", "content": question})
            body = {"model": "m", "messages": messages, "max_tokens": 8, "seed": 1}
            reply = post(f"{url}/episodes/e1/v1/chat/completions", json=body, timeout=600)
            messages.append(reply.json()["choices"][0]["message"])
    batch = tw.stack_rollouts([episode])
    [prompt], [ids], [mask] = batch.prompt_token_ids, batch.token_ids, batch.loss_mask
    with torch.inference_mode():
        logits = real_engine.model(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1]
    scores = logits.log_softmax(-1).numpy()[range(len(ids)), ids]
    assert len(batch.turns[0]) == 2
    assert scores[mask] == pytest.approx(batch.logprobs[0, mask], abs=1e-3)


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
