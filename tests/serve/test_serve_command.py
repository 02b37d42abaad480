"""`tokenwire serve`, as a process."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import tokenwire as tw
from serve.serving_support import PATIENCE, get, post_chat
from serve.upstream_support import HANG, Canned, Stage, events, send
from tokenwire._cli import main
from tokenwire.testing import script

WORDS = events(script("one two", prompt_tokens=7))
URL = "http://127.0.0.1:1"


@contextmanager
def serving(*options):
    command = [sys.executable, "-m", "tokenwire", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_a_config_file_routes_models_and_names_the_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "our-key")
    monkeypatch.setenv("THEIRS", "their-key")
    log, config, upstream = tmp_path / "usage", tmp_path / "serve.toml", Canned(*WORDS)
    with Stage() as stage:
        config.write_text(f"""
            api_key_env = "OURS"
            usage_log = '{log}'
            [models.m]
            upstream = ["{stage.url(None)}", "{stage.url(upstream)}/v1"]
            model = "theirs"
            upstream_key_env = "THEIRS"
        """)
        with serving("--config", config) as (_, url):
            assert [get(url + it).status_code for it in ("/health", "/metrics")] == [200, 401]
            assert send(url, "messages", {"x-api-key": "our-key"}).status_code == 200
    [(_, headers, body)], [line] = upstream.requests, lines(log)
    assert (headers["authorization"], body["model"]) == ("Bearer their-key", "theirs")
    assert line["usage"] == {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    assert (line["model"], line["estimated"], line["error"]) == ("m", False, None)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_streams_finish_and_ends_the_rest(tmp_path, workers):
    log, config = tmp_path / "usage", tmp_path / "serve.toml"
    upstreams = {
        "quick": Canned(*WORDS),
        "slow": Canned(WORDS[0], 1.0, *WORDS[1:]),
        "stuck": Canned(WORDS[0], HANG),
        "mute": Canned(HANG, status=None),
    }
    options = "--config", config, "--usage-log", log, "--shutdown-timeout", 2, "--workers", workers
    with Stage() as stage, ThreadPoolExecutor() as pool:
        tables = [
            f'[models.{name}]\nupstream = "{stage.url(it)}"' for name, it in upstreams.items()
        ]
        config.write_text("\n".join(tables))
        with serving(*options) as (process, url):
            for _ in range(8):
                post_chat(url, model="quick")
            assert 'kind="prompt",model="quick"} 56.0' in get(f"{url}/metrics").text
            slow, stuck, mute = (
                pool.submit(send, url, "responses", model=name, stream=True)
                for name in ("slow", "stuck", "mute")
            )
            while not all(each.requests for each in upstreams.values()):
                upstreams["stuck"].hung_up.wait(0.01)
            process.send_signal(signal.SIGTERM)
            assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == ("", 0)
    assert tw.aggregate(slow.result().content).choices[0].message.content == "one two"
    with pytest.raises(tw.UpstreamError, match="shutting down") as caught:
        tw.aggregate(stuck.result().content)
    assert caught.value.partial.choices[0].message.content == "one"
    assert mute.result().status_code == 503
    ends = sorted((line["model"], line["error"]) for line in lines(log)[8:])
    assert ends == [("mute", "cancelled"), ("slow", None), ("stuck", "cancelled")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --upstream"),
        (["--upstream", URL, "--host", "0.0.0.0"], "give --api-key-env"),
        (["--upstream", URL, "--host", "::"], "give --api-key-env"),
        (["--upstream", URL, "--host", ""], "--host must be"),
        (["--upstream", URL, "--api-key-env", "NO_SUCH"], "variable NO_SUCH is empty"),
        (["--upstream", URL, "--upstream-key-env", "sk-secret"], "--upstream-key-env: "),
        (["--upstream", "http://a:secret@localhost"], "--upstream: "),
        (["--upstream", URL, "--server", "other"], "--server: "),
        (["--upstream", URL, "--api", "sglang"], "--renderer is required"),
        (["--upstream", URL, "--renderer", "./no/such/folder"], "--renderer: "),
        (["--upstream", URL, "--tool-call-parser", "hermes"], "--tool-call-parser is only"),
        (["--upstream", URL, "--model", "a="], "--model must be"),
        (["--upstream", URL, "--usage-log", "/"], "--usage-log: cannot open"),
        (["--upstream", URL, "--config", "x"], "--upstream cannot be given with --config"),
        ("port = ", "is not TOML"),
        ("prot = 1", ": prot is unknown"),
        ("\ufeffprot = 1\r\n", ": prot is unknown"),
        ("port = true", ": port must be an integer"),
        ("port = 1", ": models must have"),
        ("[models.a]", ": models.a.upstream is required"),
        ("[models.a]\nupstream = [1]", ": models.a.upstream must be a URL"),
        (f"[models.a]\nupstream = '{URL}'\napi = 'x'", ": models.a.api: "),
        (f"[models.a]\nupstream = '{URL}'\ntimeout = 0", ": models.a.timeout: "),
        (f"[models.a]\nupstream = '{URL}'\napi_key = 'secret'", ": models.a.api_key is unknown"),
    ],
)
def test_a_wrong_setting_is_named(options, message, tmp_path, capsys):
    if isinstance(options, str):
        (config := tmp_path / "serve.toml").write_text(options, "utf-8", newline="")
        options = ["--config", str(config)]
    assert main(["serve", *options]) == 1
    shown = capsys.readouterr().err
    assert message in shown
    assert "secret" not in shown
