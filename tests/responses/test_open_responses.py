"""Written responses have all that the Open Responses schema requires."""

import json

import httpx
import pytest
from open_responses import check_events, check_response
from responses_support import events_of

import tokenwire as tw
from support import chunk, frame, stream
from tokenwire.testing import MockEngine, serve

TOOL = {"type": "function", "name": "f"}
SCHEMA = {"type": "json_schema", "name": "n", "schema": {"type": "object"}}
PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": -1}
# Requests may leave out what responses must have. Each has a part of the response that is due.
REQUESTS = {
    "nothing": ({}, {"temperature": 1, "store": False, "text": {"format": {"type": "text"}}}),
    "nulls": ({"temperature": None, "text": {"format": None, "verbosity": None}}, {"top_p": 1}),
    "settings": ({"temperature": 0, "top_p": 0.5}, {"temperature": 0, "top_p": 0.5}),
    "penalties": (PENALTIES, PENALTIES),
    "a bare tool": (
        {"tools": [TOOL | {"strict": True}]},
        {"tools": [TOOL | {"description": None, "parameters": None, "strict": True}]},
    ),
    "allowed tools": (
        {"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "tools": [TOOL]}},
        {"tool_choice": {"type": "allowed_tools", "tools": [TOOL], "mode": "auto"}},
    ),
    "effort": ({"reasoning": {"effort": "low"}}, {"reasoning": {"effort": "low", "summary": None}}),
    "verbosity": (
        {"text": {"verbosity": "low"}},
        {"text": {"verbosity": "low", "format": {"type": "text"}}},
    ),
    "a schema": (
        {"text": {"format": SCHEMA}},
        {"text": {"format": SCHEMA | {"description": None, "strict": False}}},
    ),
}
every_request = pytest.mark.parametrize(("fields", "due"), REQUESTS.values(), ids=REQUESTS)


def check(output, is_stream, due):
    if is_stream:
        check_events(events := events_of(output))
        final = events[-1]["response"]
    else:
        check_response(final := json.loads(output))
    assert {name: final[name] for name in due} == due


@pytest.fixture(scope="module")
def url():
    with serve(MockEngine()) as url:
        yield url


@every_request
@pytest.mark.parametrize("is_stream", [True, False])
def test_the_app_and_a_relay(url, fields, due, is_stream):
    body = {"model": "mock", "input": "Hi", "stream": is_stream} | fields
    check(httpx.post(f"{url}/v1/responses", json=body).content, is_stream, due)
    relay = tw.parse_request(body, api="responses").relay()
    output = relay.feed(stream(chunk({"content": "a"}, finish="stop"))) + relay.close()
    check(output, is_stream, due)


def test_a_generator_without_a_request():
    generator = tw.DeltaGenerator("m", api="responses")
    check(generator.text("a", finish_reason="length") + generator.close(), True, {})


@pytest.mark.parametrize(("given", "written"), [(418, "418"), ("teapot", "teapot"), (None, None)])
def test_the_code_of_an_error_is_a_string_or_null(given, written):
    source = frame({"error": {"message": "No coffee.", "code": given}})
    check_events(events := events_of(tw.convert(source, "responses")))
    assert events[-2]["error"]["code"] == written
