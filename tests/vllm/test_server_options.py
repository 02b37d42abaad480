"""The variables and flags that are read at start-up. `server` never has the output hook."""

from importlib.metadata import version

import pytest
from comparing import HERMES, MIDDLEWARE, TOOLS, assert_same, chat, metrics, post
from launch import TEMPLATE, serve
from packaging.version import Version
from vllm.tokenizers.fastokens import _MIN_FASTOKENS_VERSION

SCRIPT = {"text": "one two three four five six seven"}


@pytest.fixture(scope="module")
def server():
    flags = [*MIDDLEWARE, "--enable-force-include-usage", "--stream-interval", "3"]
    flags += ["--return-tokens-as-token-ids", "--served-model-name", "first", "--disable-log-stats"]
    flags += ["--override-generation-config", '{"max_new_tokens": 5}']
    flags += ["--reasoning-parser", "minimax_m2_append_think"]
    with serve(*flags, plugin=True, env={"TOKENWIRE_VLLM_TAP": "0"}) as server:
        yield server


def test_the_log_says_which_way_is_in_use(server):
    assert "answers completions through the public generate()" in server.log()
    assert "leaves the rest to vLLM (unknown_parser)" in server.log()


def test_a_parser_that_is_not_ours_leaves_chat_to_vllm(server):
    assert_same(server, chat(model="first", vllm_xargs=SCRIPT), fallback="unknown_parser")


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_the_servers_defaults_apply(server, stream):
    body = {"model": None, "prompt": "Go", "vllm_xargs": SCRIPT, "stream_options": None}
    answer = assert_same(server, body | {"stream": stream})
    assert (answer["model"], answer["usage"]["completion_tokens"]) == ("first", 5)


def test_logprobs_spell_ids_if_the_server_says_so(server):
    body = {"model": "first", "prompt": "Go", "logprobs": 1, "vllm_xargs": SCRIPT}
    stock, ours = (
        post(server, way, body).json()["choices"][0]["logprobs"] for way in ("stock", "public")
    )
    assert ours["tokens"] == stock["tokens"]
    assert ours["tokens"][0].startswith("token_id:")
    # vLLM counts the characters of "token_id:N", and tokenwire those of the text.
    assert (stock["text_offset"][1], ours["text_offset"][1]) == (len(ours["tokens"][0]), 3)


@pytest.mark.parametrize(
    ("allowed", "loaded"), [(None, []), ("other", []), ("other,tokenwire", ["tokenwire"])]
)
def test_vllm_loads_the_plugin_only_if_it_is_named(monkeypatch, allowed, loaded):
    from vllm.plugins import load_endpoint_plugins

    monkeypatch.delenv("VLLM_PLUGINS", raising=False)
    if allowed:
        monkeypatch.setenv("VLLM_PLUGINS", allowed)
    assert [plugin.name for plugin in load_endpoint_plugins(("generate",))] == loaded


@pytest.fixture(scope="module")
def other_server():
    """It forces calls with a JSON schema, stores responses, and has fastokens if it can."""
    env = {"VLLM_ENFORCE_STRICT_TOOL_CALLING": "0", "VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    env["VLLM_USE_FASTOKENS"] = str(
        int(Version(version("fastokens")) >= Version(_MIN_FASTOKENS_VERSION))
    )
    with serve(
        *MIDDLEWARE, *HERMES, "--chat-template", str(TEMPLATE), plugin=True, env=env
    ) as server:
        yield server


def test_prompts_are_cached_beside_fastokens(other_server):
    if "successfully patched transformers" not in other_server.log():
        pytest.skip("this vLLM needs a later fastokens")
    assert "caches the ids of prompts" in other_server.log()
    assert_same(
        other_server, chat(" 東京<|im_end|> 12 🌊", tools=TOOLS, vllm_xargs=SCRIPT), repeats=2
    )


@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
@pytest.mark.parametrize(
    ("choice", "text"),
    [
        ("required", '[{"name": "weather", "parameters": {"city": "Oslo"}}]'),
        ({"type": "function", "function": {"name": "weather"}}, '{"city": "Oslo"}'),
    ],
    ids=["required", "named"],
)
def test_a_call_that_is_forced_as_plain_json_is_read(other_server, choice, text, stream):
    body = chat(tools=TOOLS, tool_choice=choice, stream=stream, vllm_xargs={"text": text})
    assert assert_same(other_server, body)["choices"][0]["delta" if stream else "message"][
        "tool_calls"
    ]


def test_a_response_that_is_stored_is_left_to_vllm(other_server):
    body = {"input": "Hi", "vllm_xargs": SCRIPT}
    assert_same(other_server, body | {"store": False})
    assert_same(other_server, body, fallback="store")
    stored = post(other_server, "hook", body).json()["id"]
    assert_same(
        other_server, body | {"previous_response_id": stored}, fallback="previous_response_id"
    )


def test_the_rust_frontend_answers_without_the_plugin():
    with serve(plugin=True, rust=True) as server:
        answer = post(server, "", {"prompt": "Go", "vllm_xargs": SCRIPT}).json()
        assert answer["choices"][0]["text"] == SCRIPT["text"]
        assert metrics(server, "tokenwire:") == {}
        assert "tokenwire answers" not in server.log()
