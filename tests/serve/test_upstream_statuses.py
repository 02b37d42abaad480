"""An upstream's status reaches the client from every kind of failure, and its secrets do not."""

import json

import httpx
import openai
import pytest
from serving_support import BYTES, both_ways, post_chat, steps

import tokenwire as tw
from tokenwire.protocol import BackendOutput
from tokenwire.testing import ScriptedChatEngine, script

SECRET = "Traceback in /srv/worker.py"
CLASSES = {400: "InvalidRequest", 429: "RateLimited", 503: "Unavailable", 504: "DeadlineExceeded"}


def dynamo(status):
    return {"class": CLASSES[status], "reason": "r", "message": SECRET, "diagnostic": SECRET}


def reply(status):
    return httpx.Response(status, request=httpx.Request("POST", "http://127.0.0.1"))


FAILURES = {
    "exception": lambda status: tw.UpstreamError("no", code=status),
    "digits": lambda status: tw.UpstreamError("no", code=str(status)),
    "refusal": lambda status: tw.InvalidRequestError("no", status=status),
    "httpx": lambda status: httpx.HTTPStatusError(SECRET, request=None, response=reply(status)),
    "sdk": lambda status: openai.APIStatusError(SECRET, response=reply(status), body=None),
    "step": lambda status: BackendOutput(
        finish_reason="error: no", engine_data={"status_code": status}
    ),
    "chunk": lambda status: {"error": {"message": "no", "code": status}},
    "dynamo item": lambda status: tw.Annotated(event="error", error=dynamo(status)),
    "dynamo event": lambda status: tw.Annotated(event="note", error=dynamo(status)),
    "dynamo chunk": lambda status: {"error": dynamo(status)},
    "dynamo exception": lambda status: tw.UpstreamError(SECRET, body={"error": dynamo(status)}),
}


@both_ways
@pytest.mark.parametrize("kind", FAILURES)
def test_the_status_reaches_the_client(tokenwire_serve, stream, kind):
    cases = [
        (before, status) for before in ([], steps("a")[:1], script("a")[:1]) for status in CLASSES
    ]
    engine = ScriptedChatEngine([*before, FAILURES[kind](status)] for before, status in cases)
    url = tokenwire_serve(engine, vocabulary=BYTES)
    for before, status in cases:
        response = post_chat(url, stream=stream)
        assert SECRET not in response.text
        if stream and before:
            error = json.loads(response.text.split("data: ")[-2])["error"]
            assert int(error["code"]) == status
        else:
            assert response.status_code == status


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ({"error": {"message": "no", "code": "rate_limit_exceeded"}}, 429),
        ({"error": {"message": "no", "type": "overloaded_error"}}, 503),
        ({"error": {"message": "no", "code": "busy", "status": 503}}, 503),
        ({"error": {"message": "no", "code": 200}}, 500),
        (FAILURES["sdk"](401), 500),
    ],
)
def test_other_ways_to_give_a_status(tokenwire_serve, failure, status):
    assert post_chat(tokenwire_serve(ScriptedChatEngine([[failure]]))).status_code == status


def test_dynamos_diagnostic_goes_to_the_log(tokenwire_serve, caplog):
    post_chat(tokenwire_serve(ScriptedChatEngine([[FAILURES["dynamo item"](503)]])))
    assert SECRET in caplog.text
