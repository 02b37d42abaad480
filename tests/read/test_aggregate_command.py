import contextlib
import json
import os
import subprocess
import sys

import pytest

import tokenwire as tw
from support import DONE, chunk, frame, provider_streams, stream
from tokenwire._cli.capture import Capture, CaptureError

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
    "one event indented": BODY.replace(b"\n\ndata: {", b"\n\n data: {"),
    "all indented": b"".join(b"\t\xc2\xa0" + line for line in BODY.splitlines(keepends=True)),
    "a chunk after the end": BODY + frame({"choices": [], "cost": "0"}) + DONE,
    "curl -i with JSON in a header": b'HTTP/2 200\r\nnel: {"max_age":1}\r\n\r\n' + BODY,
    "trimmed": BODY.rstrip(),
    "json lines": "\n".join(map(json.dumps, CHUNKS)).encode(),
    "markdown": f"```json\n{json.dumps(CHUNKS)}\n```\n".encode(),
    "json list": json.dumps(CHUNKS, indent=2).encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "capture").write_bytes(data)
        return Capture(str(tmp_path / "capture"))

    return save


def run(data, *arguments):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, env=environment)


@pytest.mark.parametrize("name", CAPTURES)
def test_captures_as_people_save_them(name, tmp_path):
    expected = tw.aggregate(BODY)
    (tmp_path / "capture").write_bytes(CAPTURES[name])
    result = run(b"", str(tmp_path / "capture"))
    assert (result.returncode, json.loads(result.stdout)) == (0, expected.to_dict())


@pytest.mark.parametrize(
    "message",
    [
        b"\r  0     0 --:--:--     0",
        b"\r######## 100.0%",
        b"\r100   512 --:--:--  9000\n",
        b"* Connection #0 to host localhost left intact\n",
        b"{ [5 bytes data]\n",
    ],
)
def test_curls_own_messages_never_hide_an_event(message, saved):
    """With 2>&1, curl's meter and trace may land at any byte."""
    expected = tw.aggregate(BODY).choices
    for at in range(len(BODY)):
        with contextlib.suppress(CaptureError, tw.StreamError):
            assert tw.aggregate(saved(BODY[:at] + message + BODY[at:])).choices == expected, at


@pytest.mark.parametrize(
    "message",
    [
        b"  % Total    % Received\n\r100   512 --:--:--  9000\n",
        b"Note: Unnecessary use of -X or --request, POST is already inferred.\n",
        b"* Host localhost:8000 was resolved.\n",
    ],
)
def test_a_message_of_curl_that_hides_nothing_is_passed_over(message, saved):
    assert tw.aggregate(saved(message + BODY)) == tw.aggregate(BODY)


def answer(id, api):
    deltas = [{"role": "assistant"}, {"content": id}, {"content": "!"}]
    chunks = [chunk(delta, top={"id": id}) for delta in deltas]
    return tw.convert(stream(*chunks, chunk(finish="stop", top={"id": id})), api)


def check_refused(capture, words):
    with pytest.raises(CaptureError, match=words):
        list(capture)


@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses"])
@pytest.mark.parametrize("between", [b"", HEADERS, b"\xef\xbb\xbf"])
def test_a_second_response_is_refused_wherever_the_first_was_cut(api, between, saved):
    events = [event + b"\n\n" for event in answer("one", api).split(b"\n\n")]
    spoken = next(
        at for at, it in enumerate(events) if b'":"one"' in it.replace(b'"id":"one"', b"")
    )
    for end in range(spoken + 1, len(events)):
        check_refused(
            saved(b"".join(events[:end]) + between + answer("two", api)), "a second response"
        )


@pytest.mark.parametrize(("id", "text"), [("one", "a"), ("two", "b")])
def test_a_second_response_is_refused_where_no_event_ends_the_first(id, text, saved):
    def gemini(id, text):
        candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "STOP"}
        return frame({"candidates": [candidate], "responseId": id})

    check_refused(saved(gemini("one", "a") + gemini(id, text)), "a second response")


def test_a_retry_is_refused_after_a_single_chunk(saved):
    chunks = [("one", "a"), ("two", "b"), ("two", "")]
    frames = [frame({"id": id, "choices": [{"delta": {"content": text}}]}) for id, text in chunks]
    check_refused(saved(b"".join(frames)), "a second response")


def test_a_resumed_stream_is_refused_if_it_goes_back(saved):
    delta = {"type": "response.output_text.delta", "delta": "a"}
    frames = [frame(delta | {"sequence_number": number}) for number in (7, 8, 7)]
    check_refused(saved(b"".join(frames)), "a second response")


def test_a_retry_with_the_same_id_is_refused(saved):
    whole = answer("one", "chat")
    check_refused(saved(whole[: whole.rindex(b"data: {")] + whole), "a second response")


@pytest.mark.parametrize("command", [["aggregate"], ["convert", "--to", "messages"]])
def test_the_first_of_two_responses_is_printed(command):
    data = answer("one", "chat") + answer("two", "chat")
    result = subprocess.run([*COMMAND[:-1], *command], input=data, capture_output=True)
    assert (result.returncode, b"one" in result.stdout, b"two" in result.stdout) == (1, True, False)
    assert result.stderr.startswith(b"tokenwire: a second response begins after event")


@pytest.mark.parametrize(
    "start", [b"> data:", b"12:00:01 data:", b"Data:", b"[12:00] data:", b"ata:"]
)
def test_an_event_that_would_be_passed_over_is_refused(start, saved):
    check_refused(saved(BODY.replace(b"\ndata: {", b"\n" + start + b" {")), "event 2 would be lost")


def test_ids_and_roles_on_every_chunk_are_one_response(saved):
    chunks = [chunk({"role": "assistant", "content": "a"}, top={"id": id}) for id in "wxyz"]
    assert tw.aggregate(saved(stream(*chunks))).choices[0].message.content == "aaaa"


def test_a_very_long_line_is_passed_on_whole(saved):
    data = stream(chunk({"content": " data: {" * 400_000}))
    assert b"".join(saved(data)) == data


@pytest.mark.parametrize(
    "path", provider_streams("chat", "completions", "anthropic", "responses", "gemini")
)
def test_no_providers_stream_is_taken_for_two(path, saved):
    data = path.read_bytes()
    assert b"".join(saved(data)).split() == data.removeprefix(b"\xef\xbb\xbf").split()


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
        (b"  % Total    % Received\n\r  0     0 --:--:--     0" + BODY, (), b"2>&1"),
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
