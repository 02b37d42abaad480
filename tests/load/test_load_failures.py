import base64
import re
import signal
import socket
import subprocess
import sys

import pytest
from load_support import KEEP_ALIVE, PATIENCE, answer, canned, command, refusal, reply

from support import chunk, frame, stream
from tokenwire import loadgen
from tokenwire.protocol import CalibrationResults, LoadgenResults

WORD = frame(chunk({"content": "a"}))
KEY = "sk-0123456789abcdefghij"
WHOLE = {"choices": [{"index": 0, "message": {"content": "a"}, "finish_reason": "stop"}]}

both_commands = pytest.mark.parametrize("name", ["load", "calibrate"])


@both_commands
@pytest.mark.parametrize("model", [[], ["--model", "m"]])
def test_an_unreachable_endpoint_is_one_line(name, model, capsys, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        done = command(capsys, name, url, *model, "--output", tmp_path / "run.json")
    assert (done.status, done.out) == (1, "")
    # Some systems drop what Linux refuses.
    cause = "Connection refused|no connection within .*"
    assert re.fullmatch(f"tokenwire: cannot reach {url}/v1: ({cause})\n", done.err)
    assert list(tmp_path.iterdir()) == []


@both_commands
def test_a_401_for_the_models_stops_before_any_request(name, capsys):
    with canned(answer(), models=refusal(401, "who?")) as server:
        done = command(capsys, name, server.url, "--api-key", "")
    assert (done.status, done.out, server.posts) == (1, "", [])
    [line] = done.err.splitlines()
    assert line.endswith(
        "answered HTTP 401: who? (no key was sent; give one with --api-key or --api-key-env)"
    )


@pytest.mark.parametrize("status", [307, 401, 403, 404])
def test_a_hopeless_first_answer_stops_at_once(status):
    with canned(refusal(status)) as server, pytest.raises(loadgen.EndpointError, match=f"{status}"):
        loadgen.load(server.url, concurrency=1)
    assert len(server.posts) == 1


def test_a_late_401_keeps_what_was_measured(capsys, tmp_path):
    output = tmp_path / "run.json"
    with canned(answer(), answer(), refusal(401)) as server:
        done = command(capsys, "load", server.url, "--concurrency", 1, "--output", output)
    assert (done.status, len(LoadgenResults.from_file(output).traces)) == (1, 2)
    assert "2 succeeded" in done.out
    assert "HTTP 401" in done.err


@pytest.mark.parametrize("listing", [reply(b"<html>"), reply({"data": []}), refusal(404)])
def test_no_model_to_find(listing):
    with canned(models=listing) as server, pytest.raises(loadgen.EndpointError, match="no model"):
        loadgen.load(server.url)


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("HTTP 429", refusal(429)),
        ("HTTP 404", refusal(404)),
        ("HTTP 502", reply(b"<html>", 502, content_type="text/html")),
        ("error in stream", reply(WORD + stream({"error": {"message": "out of memory"}}))),
        ("truncated", reply(WORD)),
        ("disconnected", reply(WORD, content_length=9999)),
        ("disconnected", b""),
        ("malformed", reply(WORD + b"data: {oops\n\n")),
        ("malformed", b"not HTTP\r\n\r\n"),
        ("no tokens", reply(stream(chunk({"role": "assistant"}, finish="stop")))),
        ("not streamed", reply(WHOLE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_are_counted_by_kind_and_have_no_trace(kind, bad):
    with canned(answer(1), bad, bad, answer(4)) as server:
        report = loadgen.load(server.url, concurrency=1, requests=4)
    assert (report.failures, report.completion_tokens) == ({kind: 2}, 4)
    assert [trace.initial_tokens for trace in report.results.traces] == [1, 4]
    assert str(report).splitlines()[-1].split() == f"{kind} 2 {report.first_errors[kind]}".split()


def test_a_request_that_meets_a_closed_connection_is_sent_once_more(caplog):
    kept = answer().replace(b"connection: close", KEEP_ALIVE)
    with canned(kept, answer(), kept, b"") as server:
        report = loadgen.load(server.url, model="m", concurrency=1, requests=4)
    assert (len(report.results.traces), report.failures) == (3, {"disconnected": 1})
    assert "2 requests were sent again" in caplog.text


def test_silence_is_a_timeout_and_a_run_without_a_success_fails(capsys, tmp_path):
    options = "--model", "m", "--requests", 2, "--timeout", 0.05, "--output", tmp_path / "run.json"
    with canned(None) as server:
        done = command(capsys, "load", server.url, *options)
    assert done.status == 1
    assert done.out.splitlines()[-1].split()[:2] == ["timeout", "2"]
    assert done.err.endswith("no request succeeded\n")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
@pytest.mark.parametrize(
    ("arguments", "kind", "traces"),
    [(["load", "--concurrency=1"], LoadgenResults, 3), (["calibrate"], CalibrationResults, 2)],
    ids=["load", "calibrate"],
)
def test_ctrl_c_writes_what_was_measured(arguments, kind, traces, tmp_path):
    output = tmp_path / "run.json"
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    code = (
        "import signal, sys; from tokenwire._cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )

    def interrupt():
        process.send_signal(signal.SIGINT)

    with canned(answer(1), answer(2), answer(3), interrupt) as server:
        line = [sys.executable, "-c", code, *arguments, server.url, "--output", output]
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
    assert (process.returncode, err.splitlines()[-1]) == (130, b"tokenwire: interrupted")
    assert b"To first token" in out
    assert len(kind.from_file(output).traces) == traces


@pytest.mark.parametrize("source", ["option", "environment", "password", "user"])
@pytest.mark.parametrize("status", [401, 500])
def test_secrets_are_sent_but_never_shown(source, status, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY if source == "environment" else "another")
    userinfo = {"password": f"someone:{KEY}", "user": f"{KEY}:"}.get(source)
    header = (
        f"Basic {base64.b64encode(userinfo.encode()).decode()}" if userinfo else f"Bearer {KEY}"
    )
    echo = refusal(status, f"got {header}, {userinfo}, {KEY} and {KEY[:14]}...")
    output, plot = tmp_path / "run.json", tmp_path / "run.svg"
    options = ["--concurrency", 1, "--requests", 2, "--output", output]
    options += ["--api-key", KEY, "--plot", plot] if source == "option" else []
    options += ["--api-key-env", "OPENAI_API_KEY"] if source == "environment" else []
    with canned(answer(), echo, models=reply({"data": [{"id": f"for {KEY}"}]})) as server:
        url = server.url.replace("//", f"//{userinfo}@") if userinfo else server.url
        done = command(capsys, "load", url, *options)
    assert server.keys == {header}
    shown = done.out + done.err + "".join(path.read_text("utf-8") for path in tmp_path.iterdir())
    assert "got " in shown
    assert [each for each in (KEY[:12], header.split()[1], "someone") if each in shown] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["load", "URL", f"--api_key={KEY}"],
        ["load", "URL", "--key", KEY],
        ["calibrate", "URL", "--api", KEY],
        ["load", "URL", f"--ap={KEY}"],
        ["--api-key", KEY, "load", "URL"],
        ["load", "--rate", f"http://me:{KEY}@127.0.0.1"],
        [f"http://me:{KEY}@127.0.0.1"],
        ["load", f"me:{KEY}@127.0.0.1"],
        ["load", f"http://me:{KEY}@127.0.0.1:port"],
        ["load", f"http://127.0.0.1:1/{KEY}@127.0.0.1"],
    ],
)
def test_a_mistyped_command_does_not_repeat_secrets(arguments, capsys):
    done = command(capsys, *arguments)
    assert done.status in (1, 2)
    assert KEY not in done.out + done.err


@pytest.mark.parametrize("status", [401, 500])
def test_a_servers_text_stays_text(status, capsys):
    text = "a\x1b[2J\x9b\u202e\r\nb"
    with canned(refusal(status, text), models=reply({"data": [{"id": text}]})) as server:
        done = command(capsys, "load", server.url, "--requests", 1)
    assert r"a\x1b[2J\x9b\u202e b" in done.out + done.err
    assert (done.out + done.err).replace("\n", "").isprintable()


def test_a_redirect_is_not_followed():
    with canned(answer()) as elsewhere:
        moved = reply(b"", 307, location=f"{elsewhere.url}/v1/chat/completions")
        with canned(moved) as server, pytest.raises(loadgen.EndpointError, match="redirect"):
            loadgen.load(server.url, api_key=KEY)
    assert elsewhere.keys == set()
