"""`tokenwire prompt`."""

import json
import subprocess
import sys

import pytest
from prompts_support import CHATML, HELLO, WITH_TOOLS, byte_tokenizer, folder_of, function, say

from tokenwire._cli import main

PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "b"}


def model(source=CHATML):
    tokenizer = byte_tokenizer(["<|im_start|>", "<|im_end|>"])
    return str(folder_of(tokenizer=tokenizer, tokenizer_config={"chat_template": source}))


@pytest.fixture
def run(tmp_path, capsys):
    def run(body, *options, folder=None):
        file = tmp_path / "request.json"
        file.write_bytes(body if isinstance(body, bytes) else json.dumps(body).encode())
        return main(["prompt", folder or model(), str(file), *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("body", "api", "prompt"),
    [
        ({"messages": [HELLO]}, "chat", PROMPT),
        ({"input": "Hi"}, "responses", PROMPT),
        ({"prompt": "Hi"}, "completions", "Hi"),
        (
            {"system": "Be.", "messages": [HELLO]},
            "messages",
            f"<|im_start|>system\nBe.<|im_end|>\n{PROMPT}",
        ),
    ],
)
def test_the_prompt_of_any_api_is_printed_exactly(run, body, api, prompt):
    told = f"tokenwire: api: {api}, reasoning parser: none, tool call parser: none\n"
    assert run(body) == (0, prompt, told)


@pytest.mark.parametrize(
    ("body", "api"),
    [
        ({"messages": [HELLO], "tools": [function()]}, "chat"),
        ({"messages": [HELLO], "tools": [{"name": "a", "input_schema": {}}]}, "messages"),
        ({"messages": [say("user", [RESULT])]}, "messages"),
    ],
)
def test_the_api_and_the_parsers_are_named(run, body, api):
    status, _, told = run(body, folder=model(WITH_TOOLS))
    assert status == 0
    assert told == f"tokenwire: api: {api}, reasoning parser: think, tool call parser: hermes\n"


def test_the_api_can_be_given(run):
    prefill = {"messages": [HELLO, say("assistant", "Well")]}
    assert run(prefill, "--api", "messages")[1] == f"{PROMPT}Well"


def test_ids_and_counts(run):
    assert run({"prompt": "a<|im_end|>"}, "--ids")[1] == "[97, 257]\n"
    assert run({"input": "Hi"}, "--count")[1] == "21\n"


def test_another_template_can_be_tried(run, tmp_path):
    (file := tmp_path / "mine.jinja").write_text("{{ messages[0].content }}?")
    assert run({"input": "Hi"}, "--template", str(file))[1] == "Hi?"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_is_read_as_editors_save_it(encoding):
    command = [sys.executable, "-m", "tokenwire", "prompt", model()]
    printed = subprocess.check_output(command, input='{"prompt": "é"}\r\n'.encode(encoding))
    assert printed == "é".encode()


def test_text_does_not_drive_a_terminal(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run({"prompt": "a\x1b[2J\x9b\r"})[1] == "a\\u001b[2J\\u009b\\u000d\n"


@pytest.mark.parametrize(
    ("body", "source", "cause"),
    [
        (b"{", CHATML, "cannot be read"),
        (b'{"prompt": "\xe9"}', CHATML, "can't decode byte 0xe9"),
        ([HELLO], CHATML, "must be a JSON object"),
        ({}, CHATML, "messages"),
        ({"messages": [HELLO], "tools": [function()]}, CHATML, "tools are not supported"),
        ({"input": "Hi"}, "{% if %}", "cannot be compiled"),
        ({"input": "\x1b[2J"}, "{{ raise_exception(messages[0].content) }}", "\\u001b[2J"),
    ],
)
def test_a_fault_is_named_in_the_last_line(run, body, source, cause):
    status, printed, told = run(body, folder=model(source))
    assert (status, printed) == (1, "")
    assert cause in told.splitlines()[-1]


def test_a_missing_file_is_named(run):
    status, _, told = run({"input": "Hi"}, folder=str(folder_of()))
    assert status == 1
    assert "tokenizer.json" in told
