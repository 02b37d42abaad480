"""Which servers and requests the vLLM plugin leaves to vLLM, and that nothing else imports vLLM."""

import asyncio
import itertools
import logging
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from types import SimpleNamespace as Bag

import pydantic
import pytest

import tokenwire as tw
from support import ROOT
from tokenwire.vllm import _fallback
from tokenwire.vllm._output_hook import is_checked
from tokenwire.vllm._plugin import Plugin
from tokenwire.vllm._server import Server, _in_list_order, byte_setting
from tokenwire.vllm._special import can_overlap


class Request(pydantic.BaseModel, extra="allow"):
    messages: list = [{"role": "user"}]
    logprobs: bool | int | None = None
    top_logprobs: int | None = 0
    temperature: float | None = None
    echo: bool | None = False
    prompt_logprobs: int | None = None
    parallel_tool_calls: bool | None = True
    tools: list | None = None
    tool_choice: object = "none"
    add_generation_prompt: bool = True
    chat_template_kwargs: dict | None = None
    field_of_a_later_vllm: int = 0


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"temperature": 2, "logprobs": True, "top_logprobs": 5}, None),
        ({"echo": False, "parallel_tool_calls": None, "field_of_a_later_vllm": 0}, None),
        ({"a_clients_own_field": 1}, None),
        ({"echo": True}, "echo"),
        ({"prompt_logprobs": 0}, "prompt_logprobs"),
        ({"parallel_tool_calls": False}, None),
        ({"field_of_a_later_vllm": 1}, "field_of_a_later_vllm"),
        ({"logprobs": -1}, "all_logprobs"),
        ({"logprobs": True, "top_logprobs": -1}, "all_logprobs"),
        ({"logprobs": True, "top_logprobs": None}, "top_logprobs"),
        ({"tools": [1], "tool_choice": "auto"}, None),
        ({"tools": [1], "tool_choice": "required"}, None),
        ({"tools": [1], "tool_choice": {"function": {}}}, None),
        ({"add_generation_prompt": False}, "role"),
        ({"add_generation_prompt": False, "messages": [{"role": "assistant"}]}, None),
        ({"add_generation_prompt": False, "messages": []}, "role"),
        ({"chat_template_kwargs": {"force_nonempty_content": True}}, "force_nonempty_content"),
    ],
)
def test_a_request_falls_back_for_what_is_not_reproduced(fields, reason):
    def role(request):
        return "assistant" if request.add_generation_prompt else request.messages[-1]["role"]

    def switches(request):
        return request.chat_template_kwargs or {}

    request = Request(**fields)
    serving = Bag(get_chat_request_role=role, _effective_chat_template_kwargs=switches)
    assert (_fallback.for_request(request) or _fallback.for_chat(request, serving)) == reason


def server(model_type="llama", tokenizer=None, reasoning="", **flags):
    words = '{"model":{"type":"BPE","vocab":{"a":0},"merges":[]},"decoder":{"type":"ByteLevel"}}'
    engine = Bag(
        vllm_config=Bag(scheduler_config=Bag(stream_interval=1)),
        model_config=Bag(
            is_encoder_decoder=model_type == "bart",
            hf_config=Bag(model_type=model_type),
            try_get_generation_config=dict,
        ),
        renderer=Bag(tokenizer=tokenizer or Bag(to_str=lambda: words), get_eos_token_id=lambda: 0),
    )
    defaults = {"tool_call_parser": None, "enable_auto_tool_choice": True, "tool_parser_plugin": ""}
    args = Bag(structured_outputs_config=Bag(reasoning_parser=reasoning), **defaults | flags)
    return Server(engine, args, None, "9.9")


@pytest.mark.parametrize(
    ("options", "chat", "completions"),
    [
        ({"tool_call_parser": "hermes", "reasoning": "qwen3"}, None, None),
        ({"per_request_spec_decode_metrics": "none"}, None, None),
        ({"tool_call_parser": "mine", "enable_auto_tool_choice": False}, None, None),
        ({"tool_call_parser": "mine"}, "unknown_parser", None),
        ({"reasoning": "hf"}, "unknown_parser", None),
        ({"tool_call_parser": "hermes", "tool_parser_plugin": "a.py"}, "tool_parser_plugin", None),
        ({"reasoning": "qwen3", "reasoning_parser_plugin": "a"}, "reasoning_parser_plugin", None),
        ({"model_type": "gpt_oss"}, "harmony", None),
        ({"model_type": "bart"}, "encoder_decoder", "encoder_decoder"),
        ({"tokenizer": object()}, "tokenizer", "tokenizer"),
        *(
            ({name: True}, name, name)
            for name in (
                "enable_log_outputs",
                "enable_per_request_metrics",
                "enable_return_routed_experts",
                "return_sampling_mask",
            )
        ),
    ],
)
def test_a_server_falls_back_for_what_is_not_reproduced_and_says_so(options, chat, completions):
    started = server(**options)
    conversations = dict.fromkeys(["chat", "messages", "responses"], chat)
    assert started.fallbacks == conversations | {"completions": completions}
    assert (chat or "messages, responses through the public generate()") in started.describe()


def test_a_size_comes_from_its_variable_or_its_default(monkeypatch):
    name = "TOKENWIRE_VLLM_BACKLOG_BYTES"
    assert byte_setting(name, 7) == 7
    monkeypatch.setenv(name, "1000")
    assert byte_setting(name, 7) == 1000
    monkeypatch.setenv(name, "1MB")
    with pytest.raises(ValueError, match="BACKLOG_BYTES must be a positive number"):
        byte_setting(name, 7)


def test_of_stops_that_end_together_the_first_in_the_list_wins():
    words = ["".join(each) for size in (1, 2, 3) for each in itertools.product("ab", repeat=size)]
    for stops in itertools.product(words, repeat=3):
        for text in ("aabab", "bbaba"):
            found = [stop for stop in stops if stop in text]
            first = min(found, key=lambda stop: text.index(stop) + len(stop), default=None)
            matcher = tw.StopMatcher(_in_list_order(stops))
            matcher.push(text)
            assert matcher.matched == first, (stops, text)


@pytest.mark.parametrize(
    ("stop", "overlaps"),
    [
        *((stop, True) for stop in ["<|go|>", "go", "\n<|go|>user", "a<<|", "|>\n", "\n<"]),
        *((stop, False) for stop in ["</answer>", "\n", "<|stop|>", "gone", "<|g|"]),
    ],
)
def test_a_stop_can_match_any_part_of_a_special_token(stop, overlaps):
    assert can_overlap(["User:", stop], "<|go|>") == overlaps


def test_only_checked_versions_get_the_hook():
    assert all(map(is_checked, ["0.32.0", "0.32.0+cpu", "0.35.0"]))
    assert not any(map(is_checked, ["0.33.0", "0.35.1", "0.35.0rc1", "0.35.0.dev3+g12", "dev"]))


def entry_point():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return project["entry-points"]["vllm.endpoint_plugins"]["tokenwire"]


def test_a_vllm_that_does_not_fit_keeps_its_own_routes(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "vllm", None)
    plugin, routes = EntryPoint("", entry_point(), "").load()(), []
    with caplog.at_level(logging.WARNING):
        plugin.attach_router(Bag(add_api_route=routes.append))
    assert (routes, "tokenwire is off" in caplog.text) == ([], True)


@pytest.mark.parametrize("step", ["attach", "start"])
def test_an_exception_at_start_up_turns_the_plugin_off(monkeypatch, caplog, step):
    steps = {"attach": lambda app: None, step: lambda *given: given[0].moved}
    monkeypatch.setitem(sys.modules, "tokenwire.vllm._routes", Bag(**steps))
    plugin, state = Plugin(), Bag()
    with caplog.at_level(logging.WARNING):
        plugin.attach_router(Bag())
        asyncio.run(plugin.init_state(Bag(), state, Bag()))
    assert (state.tokenwire, caplog.text.count("tokenwire is off")) == (None, 1)


def test_nothing_imports_vllm_until_it_attaches_the_plugin(tmp_path):
    (tmp_path / "vllm.py").write_text("raise SystemExit('vLLM was imported')")
    module, name = entry_point().split(":")
    code = f"""
import sys, tokenwire, tokenwire.asgi
assert "tokenwire.vllm" not in sys.modules
import {module}
{module}.{name}()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
