import json
import os
import subprocess
import sys

import pytest

import tokenwire as tw
from support import DONE, chunk, cuts, frame, stream
from tokenwire._cli.capture import Capture
from tokenwire._cli.terminal import CommandError

COMMAND = [sys.executable, "-m", "tokenwire", "aggregate"]
CHUNKS = [chunk({"content": "thé "}), chunk({"content": "🍵"}, finish="stop")]
BODY = b"".join(frame(each, ensure_ascii=False) for each in CHUNKS) + DONE
HEADERS = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n"
CAPTURES = {
    "plain": BODY,
    "crlf": BODY.replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + BODY,
    "powershell": (HEADERS + BODY.replace(b"\n", b"\r\n")).decode().encode("utf-16"),
    "utf-16-be": BODY.decode().encode("utf-16-be"),
    "curl -i": HEADERS + BODY,
    "curl -iL": b"HTTP/1.1 307 Temporary Redirect\r\n\r\n" + HEADERS + BODY,
    "trimmed": BODY.rstrip(),
    "json lines": "\n".join(map(json.dumps, CHUNKS)).encode(),
    "markdown": f"```json\n{json.dumps(CHUNKS)}\n```\n".encode(),
    "json list": json.dumps(CHUNKS, indent=2).encode(),
}


def run(data, *arguments):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, env=environment)


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_as_people_save_them(name, tmp_path):
    expected = tw.aggregate(BODY)
    for pieces in cuts(CAPTURES[name]):
        assert tw.aggregate(Capture(filter(None, pieces))) == expected
    (tmp_path / "capture").write_bytes(CAPTURES[name])
    result = run(b"", str(tmp_path / "capture"))
    assert (result.returncode, json.loads(result.stdout)) == (0, expected.to_dict())


@pytest.mark.parametrize(
    "message",
    [
        b"  % Total    % Received\n\r  0     0 --:--:--     0",
        b"\r######## 100.0%",
        b"Note: Unnecessary use of -X or --request, POST is already inferred.\n< HTTP/1.1 200 OK\n",
        b"* Host localhost:8000 was resolved.\n{ [5 bytes data]\n",
    ],
)
def test_curls_own_messages_are_refused_since_they_hide_events(message):
    for pieces in cuts(message + BODY):
        with pytest.raises(CommandError, match="curl's progress meter or -v trace"):
            list(Capture(filter(None, pieces)))


@pytest.mark.parametrize(
    "message",
    [
        b"  % Total    % Received\n\r100   512 --:--:--  9000\n",
        b"Note: Unnecessary use of -X or --request, POST is already inferred.\n",
        b"* Host localhost:8000 was resolved.\n",
    ],
)
def test_a_message_of_curl_that_hides_nothing_is_passed_over(message):
    for pieces in cuts(message + BODY):
        assert tw.aggregate(Capture(filter(None, pieces))) == tw.aggregate(BODY)


def test_text_is_printed_as_it_arrives():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*COMMAND, "--text"], **pipes) as process:
        process.stdin.write(frame(chunk({"content": "a"})))
        assert process.stdout.read(1) == b"a"
        rest, _ = process.communicate(stream(chunk({"content": "b"}, index=1)))
    assert (rest, process.returncode) == (b"\n\nb\n", 0)


@pytest.mark.parametrize("arguments", [(), ("--text",)])
def test_a_failure_prints_one_line_and_what_had_arrived(arguments):
    result = run(stream(chunk({"content": "so far"}), {"error": "two\nlines\x1b[2J"}), *arguments)
    assert (result.returncode, b"so far" in result.stdout) == (1, True)
    assert result.stderr.splitlines() == [rb"tokenwire: UpstreamError: two lines\u001b[2J"]


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        (b"", (), b"empty"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", (), b"502 Bad Gateway"),
        (b"HTTP/1.1 307 Temporary Redirect\r\n\r\n", (), b"307 Temporary Redirect"),
        (b"\x1f\x8b\x08\x00\x01\x02", (), b"gzip"),
        (b"*   Trying 127.0.0.1:8000...\n< HTTP/1.1 200 OK\n" + BODY, (), b"2>&1"),
        (b"", ("no-such-file",), b"cannot read no-such-file"),
        (b"", (".",), b"cannot read ."),
    ],
)
def test_nothing_is_printed_when_nothing_came(data, arguments, words):
    result = run(data, *arguments)
    assert (result.returncode, result.stdout, words in result.stderr) == (1, b"", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_text_cannot_drive_a_terminal():
    ours, theirs = os.openpty()
    body = stream(chunk({"content": "a\x1b[2J"}))
    subprocess.run([*COMMAND, "--text"], input=body, stdout=theirs, check=True)
    assert os.read(ours, 100).strip() == rb"a\u001b[2J"
    os.close(ours)
    os.close(theirs)
