"""The server that most tests share. test_scripted_engine.py kills it, and so comes last."""

import json
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("comparing")

from comparing import BACKLOG, HERMES, MIDDLEWARE  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from launch import MODEL, TEMPLATE, serve  # noqa: E402

# "!" is an ordinary token, so its text shows unless the generator knows that it ends a choice.
OTHER_END = 17


def write_thinking_tokenizer(folder):
    """vLLM's reasoning parsers need their markers as tokens, so two unused ones are renamed."""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = Path(hf_hub_download(MODEL, name)).read_text()
        settings = json.loads(
            text.replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
        )
        for token in [
            *settings.get("added_tokens", ()),
            *settings.get("added_tokens_decoder", {}).values(),
        ]:
            token["special"] &= "think>" not in token["content"]
        (folder / name).write_text(json.dumps(settings))
    shutil.copy(hf_hub_download(MODEL, "config.json"), folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, OTHER_END]}))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    write_thinking_tokenizer(folder := tmp_path_factory.mktemp("model"))
    flags = [*HERMES, *MIDDLEWARE, "--reasoning-parser", "qwen3", "--api-key", "key"]
    flags += ["--tokenizer", str(folder), "--generation-config", str(folder)]
    flags += ["--enable-prompt-tokens-details", "--enable-server-load-tracking"]
    flags += ["--sse-keep-alive-interval", "1", "--chat-template", str(TEMPLATE)]
    env = {"TOKENWIRE_VLLM_BACKLOG_BYTES": str(BACKLOG), "VLLM_SERVER_DEV_MODE": "1"}
    # So that even a small step reaches the output hook in several parts.
    env["VLLM_V1_OUTPUT_PROC_CHUNK_SIZE"] = "3"
    with serve(*flags, plugin=True, env=env) as server:
        yield server
