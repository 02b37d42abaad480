"""The variables and flags that are read at start-up, on a server that never has the output hook."""

import pytest
from comparing import MIDDLEWARE, assert_same, chat, metrics, post
from launch import serve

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
    assert "leaves chat to vLLM (unknown_parser)" in server.log()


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


def test_the_rust_frontend_answers_without_the_plugin():
    with serve(plugin=True, rust=True) as server:
        answer = post(server, "", {"prompt": "Go", "vllm_xargs": SCRIPT}).json()
        assert answer["choices"][0]["text"] == SCRIPT["text"]
        assert metrics(server, "tokenwire:") == {}
        assert "tokenwire answers" not in server.log()
