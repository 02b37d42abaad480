"""Dynamo's errors give a client their class's status, and never their diagnostic."""

import pytest

import tokenwire as tw

SECRET = "Traceback in /srv/worker.py"


def dynamo(name, reason="runtime.internal", **more):
    return {"class": name, "reason": reason, "message": SECRET, "diagnostic": SECRET, **more}


def older(kind, **more):
    return {"error_type": kind, "message": SECRET, **more}


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (dynamo("InvalidRequest", "request.invalid"), 400, "Invalid request"),
        (dynamo("NotFound", "request.not_found", error_type="Unknown"), 404, "Resource not found"),
        (
            dynamo("RateLimited", "request.rate_limited", error_type="ResourceExhausted"),
            429,
            "Rate limit exceeded",
        ),
        (dynamo("Cancelled", "request.cancelled"), 499, "Request cancelled"),
        (dynamo("Internal", "runtime.unclassified"), 500, "Internal server error"),
        (dynamo("FromALaterRelease"), 500, "Internal server error"),
        (dynamo([]), 500, "Internal server error"),
        (dynamo("Unavailable", "backend.unavailable"), 503, "Service temporarily unavailable"),
        (dynamo("DeadlineExceeded", "request.deadline_exceeded"), 504, "Request deadline exceeded"),
        (older("Unknown"), 500, "Internal server error"),
        (older({"Backend": "EngineShutdown"}), 503, "Service temporarily unavailable"),
        (older("ResourceExhausted"), 529, "Service temporarily overloaded"),
        (older("Unknown", caused_by=older("ResponseTimeout")), 504, "Request deadline exceeded"),
        (
            dynamo(
                "Internal", "runtime.unclassified", caused_by=dynamo("Conflict", "request.conflict")
            ),
            409,
            "Request conflict",
        ),
        (dynamo("Internal", caused_by=older("Unavailable")), 500, "Internal server error"),
        (
            dynamo(
                "InvalidRequest", "request.invalid", public={"type": "message", "message": "No"}
            ),
            400,
            "No",
        ),
        (
            dynamo(
                "InvalidRequest",
                "request.invalid",
                public={"type": "context_length", "limit": 8, "actual": 9},
            ),
            400,
            "Invalid request: the context length is 8, and the request has 9",
        ),
    ],
)
def test_a_client_gets_the_status_and_the_public_message(error, status, message):
    item = tw.Annotated(event="error", comment=[SECRET], error=error)
    with pytest.raises(tw.UpstreamError) as caught:
        item.ok()
    assert (caught.value.code, caught.value.message, caught.value.body) == (status, message, error)
    assert SECRET not in repr(caught.value) + item.to_sse().decode()
    with pytest.raises(tw.UpstreamError) as relayed:
        tw.aggregate(item.to_sse())
    assert (relayed.value.code, relayed.value.message) == (status, message)
    assert tw.Annotated.from_json(item.to_json()) == item


def test_an_error_in_openais_form_keeps_its_own_words():
    error = {"message": "Slow down", "type": "rate_limit_error", "code": 429}
    with pytest.raises(tw.UpstreamError) as caught:
        tw.Annotated(event="error", error=error).ok()
    assert {key: getattr(caught.value, key) for key in error} == error
