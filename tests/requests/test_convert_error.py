"""An upstream's HTTP error, for a client of each API."""

import json

import pytest

import tokenwire as tw


def openais(message, type="invalid_request_error", code=None):
    return json.dumps({"error": {"message": message, "type": type, "param": None, "code": code}})


def anthropics(message, type, **more):
    return json.dumps({"type": "error", "error": {"type": type, "message": message}, **more})


def converted(status, body, to):
    status, body = tw.convert_error(status, body, to)
    return status, json.loads(body)["error"]


@pytest.mark.parametrize(
    ("status", "body", "message", "kind"),
    [
        (401, openais("Bad key"), "Bad key", "authentication_error"),
        (429, anthropics("Slow down", "rate_limit_error"), "Slow down", "rate_limit_error"),
        (400, '[{"error": {"code": 400, "message": "No"}}]', "No", "invalid_request_error"),
        (404, '{"object": "error", "message": "No model"}', "No model", "not_found_error"),
        (500, "It broke\n", "It broke", "api_error"),
        (502, "<html>10.0.0.1</html>", "the upstream answered with HTTP status 502", "api_error"),
        (500, "", "the upstream answered with HTTP status 500", "api_error"),
    ],
)
@pytest.mark.parametrize("form", [str, str.encode, lambda text: memoryview(text.encode())])
def test_any_body_takes_the_clients_form(status, body, message, kind, form):
    assert converted(status, form(body), "messages") == (status, {"type": kind, "message": message})
    for api in ("chat", "completions", "responses"):
        found, error = converted(status, form(body), api)
        assert (found, error["message"]) == (status, message)


def test_an_overflow_is_told_in_the_words_on_which_each_client_compacts():
    body = openais("The maximum context length is 8 tokens", code="context_length_exceeded")
    assert converted(400, body, "messages")[1]["message"].startswith("prompt is too long")
    body = anthropics("prompt is too long: 9 tokens > 8 maximum", "invalid_request_error")
    assert converted(400, body, "responses")[1]["code"] == "context_length_exceeded"


def test_only_anthropics_clients_get_its_status_for_overload_and_its_body_as_it_came():
    body = anthropics("Overloaded", "overloaded_error", request_id="req_1").encode()
    assert tw.convert_error(529, body, "messages") == (529, body)
    assert converted(529, body, "chat")[0] == 503


@pytest.mark.parametrize("status", [200, 302])
def test_a_status_that_is_no_error_does_not_look_like_success(status):
    assert converted(status, "Moved", "chat")[0] == 502


def test_an_api_that_is_only_read_is_the_programs_mistake():
    with pytest.raises(ValueError, match="gemini"):
        tw.convert_error(400, b"", "gemini")


@pytest.mark.parametrize("code", [None, "tpm"])
def test_a_rate_limit_in_an_overflows_words_stays_a_rate_limit(code):
    body = openais("Too many input tokens in a minute", "tokens", code)
    assert converted(429, body, "chat")[0] == converted(429, body, "messages")[0] == 429
