"""`tokenwire convert`, and `--api` for `tokenwire aggregate`."""

import json
import subprocess
import sys

import pytest

import tokenwire as tw
from support import DONE, chunk, frame, stream

COMMAND = [sys.executable, "-m", "tokenwire"]
START = frame(chunk({"content": "thé "}), ensure_ascii=False)
CHAT = START + stream(chunk({"content": "🍵"}, finish="stop"))
GEMINI = b'[{"candidates":[{"content":{"parts":[{"text":"Hi"}]},"finishReason":"STOP"}]}]'


def run(data, *arguments):
    return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True)


@pytest.mark.parametrize("to", ["chat", "completions", "messages", "responses"])
def test_a_stream_or_a_body_is_written(to):
    streamed, whole = (run(CHAT, "convert", "--to", to, *more) for more in ([], ["--no-stream"]))
    assert (streamed.returncode, streamed.stdout) == (0, tw.convert(CHAT, to))
    assert (whole.returncode, whole.stdout) == (0, tw.convert(CHAT, to, stream=False) + b"\n")


def test_a_saved_capture_of_any_api_is_read(tmp_path):
    saved = tmp_path / "capture"
    saved.write_bytes((b"HTTP/2 200\r\n\r\n" + GEMINI).decode().encode("utf-16"))
    result = run(b"", "convert", saved, "--to", "chat")
    assert tw.aggregate(result.stdout).choices[0].message.content == "Hi"


def test_events_are_written_as_they_arrive():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*COMMAND, "convert", "--to", "chat"], **pipes) as process:
        process.stdin.write(START)
        assert process.stdout.read(len(START)) == START
        assert process.communicate(DONE)[0] == DONE


@pytest.mark.parametrize(
    ("ending", "name"),
    [
        (b"", b"TruncatedStreamError"),
        (frame({"error": {"message": "no\nmore"}}), b"UpstreamError"),
        (b"data: {oops\n\n", b"MalformedStreamError"),
    ],
)
def test_a_failure_never_looks_like_success(ending, name):
    command = [START + ending, "convert", "--to", "messages"]
    streamed, whole = run(*command), run(*command, "--no-stream")
    for result in (streamed, whole):
        [line] = result.stderr.splitlines()
        assert (result.returncode, name in line) == (1, True)
    assert whole.stdout == b""
    with pytest.raises(tw.UpstreamError) as caught:
        tw.aggregate(streamed.stdout, api="messages")
    assert caught.value.partial.choices[0].message.content == "thé "


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        (b"", ["convert", "--to", "chat", "no-such-file"], b"cannot read no-such-file"),
        (b"HTTP/2 502\r\n\r\n<html>", ["convert", "--to", "chat", "--no-stream"], b"502"),
        (GEMINI, ["convert", "--to", "gemini"], b"choose from"),
        (CHAT, ["convert", "--to", "chat", "--api", "gemini", "--no-stream"], b"--api auto"),
        (GEMINI, ["aggregate", "--api", "completions"], b"pass --api gemini or --api auto"),
        (b"", ["aggregate", "--api", "gemini"], b"empty"),
    ],
)
def test_a_refusal_names_its_cause(data, arguments, words):
    result = run(data, *arguments)
    assert (result.returncode > 0, result.stdout) == (True, b"")
    assert words in result.stderr


def test_aggregate_reads_the_api_that_it_is_given():
    printed = json.loads(run(GEMINI, "aggregate", "--api", "gemini").stdout)
    assert printed == tw.aggregate(GEMINI, api="gemini").to_dict()
    assert run(GEMINI, "aggregate", "--text").stdout == b"Hi\n"
