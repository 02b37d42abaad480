import pytest
from load_support import answer, canned, command, refusal, reply

from tokenwire import loadgen
from tokenwire.loadgen._endpoint import Endpoint

SECRET = "0123456789abcdefghij"


@pytest.mark.parametrize("name", ["load", "calibrate"])
def test_headers_go_with_every_request(name, capsys):
    options = ["--header", "X-Tenant: a:b ", "-H", "Content-Type:application/json; charset=utf-8"]
    options += ["--requests", 2] if name == "load" else ["--repeats", 1]
    with canned(*map(answer, range(1, 9))) as server:
        assert command(capsys, name, server.url, *options).status == 0
    assert server.gets and server.posts
    for headers in server.headers:
        assert headers.get_all("x-tenant") == ["a:b"]
        assert headers.get_all("content-type") == ["application/json; charset=utf-8"]


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        ("https://api.openai.com", True),
        ("HTTPS://API.OpenAI.com:443/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com", False),
        ("https://api.openai.com:8443", False),
        ("https://api.openai.com.example", False),
        ("https://notapi.openai.com", False),
        ("https://example.com/api.openai.com", False),
        ("https://localhost", False),
    ],
)
def test_only_openai_gets_the_environments_key_unasked(url, gets_key, monkeypatch):
    """An `Endpoint` only works out the URLs and headers. It opens no connection."""
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    unasked = {"authorization": "Bearer key"} if gets_key else {}
    assert Endpoint(url, "chat", None).headers == unasked
    assert Endpoint(url, "chat", "").headers == {}
    assert Endpoint(url, "chat", "own").headers == {"authorization": "Bearer own"}
    assert Endpoint(url, "chat", None, {"Authorization": "A b"}).headers == {"authorization": "A b"}


def test_a_key_is_sent_only_when_asked_for(capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    for options, keys in [((), {None}), (("--api-key-env", "OPENAI_API_KEY"), {"Bearer key"})]:
        with canned(answer()) as server:
            assert command(capsys, "load", server.url, "--requests", 1, *options).status == 0
        assert server.keys == keys
    with canned(answer()) as server:
        done = command(capsys, "load", server.url, "--api-key-env", SECRET)
    assert (done.status, SECRET in done.err, server.keys) == (2, False, set())


@pytest.mark.parametrize(
    ("header", "secret"),
    [
        (f"X-Anything: {SECRET}", SECRET),
        (f"Authorization: Token {SECRET}", SECRET),
        (f"Cookie: a=1; id={SECRET}; b=2", SECRET),
        ("Api-Key: hush", "hush"),
    ],
)
def test_values_that_a_server_repeats_are_hidden(header, secret, capsys, tmp_path):
    output = tmp_path / "run.json"
    options = "--concurrency", 1, "--requests", 2, "--output", output, "--header", header
    listing = reply({"data": [{"id": f"for {secret}"}]})
    with canned(answer(), refusal(500, f"got {secret} in {header}"), models=listing) as server:
        done = command(capsys, "load", server.url, *options)
    assert "got ***" in done.out
    assert secret not in done.out + done.err + output.read_text("utf-8")


def test_a_short_plain_value_is_not_hidden():
    with canned(refusal(400, "at most 1 image")) as server:
        report = loadgen.load(server.url, requests=1, headers={"X-Priority": "1"})
    assert report.first_errors == {"HTTP 400": "at most 1 image"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-H", f"X-Key {SECRET}"], "'Name: value'"),
        (["-H", f"X-Key {SECRET}: a"], "one word"),
        (["-H", "X-Key:", SECRET], "unrecognized"),
        (["-H", f"X-Key: {SECRET}\r\nHost: a"], "X-Key must be printable"),
        (["-H", f"X-Key: {SECRET}", "-H", "x-key: b"], "twice"),
        (["-H", "Content-Length: 1"], "cannot be set"),
        (["-H", f"Authorization: {SECRET}", "--api-key", "a"], "only one"),
    ],
)
def test_a_bad_header_is_refused_without_its_value(options, words, capsys):
    with canned(answer()) as server:
        done = command(capsys, "load", server.url, *options)
    assert (done.status in (1, 2), server.headers) == (True, [])
    assert words in done.err
    assert SECRET not in done.err


@pytest.mark.parametrize("headers", [["X-A: b"], {"X-A": 1}, {b"X-A": "b"}])
def test_headers_must_map_strings_to_strings(headers):
    with canned(answer()) as server, pytest.raises(TypeError, match="headers"):
        loadgen.load(server.url, headers=headers)
