"""Clients' requests, recorded and made up, go to each API and back."""

import hashlib
import json

import pytest
from requests_support import (
    APIS,
    calls_and_results,
    check_as_sdk,
    members,
    recorded_requests,
    refusal,
)

import tokenwire as tw
from support import MADE_UP, TESTS, at

pytestmark = pytest.mark.parametrize(("path", "api"), recorded_requests())

# For each recorded request and API, the digest of its translation or the field that refuses it.
PINNED = json.loads((TESTS / "requests/translations.json").read_bytes())


def parsed(path, api):
    body = json.loads(path.read_bytes())
    # Vertex names the model in its URL.
    body.setdefault("model", "m")
    return body, tw.parse_request(json.dumps(body), api=api)


def expectations(path, api):
    if path.is_relative_to(MADE_UP):
        return json.loads(path.with_suffix(".expect.json").read_bytes())
    return PINNED[f"{api}/{path.name}"]


def targets(path, api):
    """The other APIs that can carry this request."""
    expected = expectations(path, api)
    return [other for other in expected if not str(expected[other]).startswith("refused")]


def outcome(request, api, expected):
    """The refusal, the values at the dotted paths that are expected, or else a digest."""
    try:
        body, dropped = request.to_dict(api), request.dropped(api)
    except tw.InvalidRequestError:
        return f"refused by {refusal(request.to_json, api)}"
    if isinstance(expected, dict):
        return {path: at(body | {"dropped": sorted(dropped)}, path) for path in expected}
    return hashlib.sha256(json.dumps([body, dropped], sort_keys=True).encode()).hexdigest()[:12]


def test_a_translation_is_as_expected(path, api):
    (_, request), expected = parsed(path, api), expectations(path, api)
    found = {other: outcome(request, other, expected[other]) for other in APIS if other != api}
    assert found == expected


def test_within_its_api_a_request_is_as_it_came(path, api):
    body, request = parsed(path, api)
    assert (request.api, request.client_api) == ("chat", api)
    assert request.to_dict(api) == json.loads(request.to_json(api)) == body
    assert request.dropped(api) == []


def test_calls_and_results_go_to_each_api_and_back(path, api):
    body, request = parsed(path, api)
    expected = calls_and_results(api, body)
    for other in targets(path, api):
        there = request.to_dict(other)
        assert there == json.loads(request.to_json(other))
        back = tw.parse_request(there, api=other).to_dict(api)
        assert calls_and_results(other, there) == calls_and_results(api, back) == expected
        check_as_sdk(other, there)
        for item in back.get("input", ()):
            if item["type"] == "reasoning" and "id" not in item:
                # The SDK requires an id, but Codex sends none, and none may be made up.
                assert item["encrypted_content"] in {
                    each.get("encrypted_content") for each in body["input"] if "id" not in each
                }
                item["id"] = "rs_1"
        check_as_sdk(api, back)
    assert request.to_dict(api) == body


def test_dropped_paths_are_in_the_body_as_it_came(path, api):
    body, request = parsed(path, api)
    paths = {each for each, _, _ in members(body)}
    for other in targets(path, api):
        assert set(request.dropped(other)) <= paths


def test_signatures_go_through_chat_to_their_issuer_alone(path, api):
    body, request = parsed(path, api)

    def signatures(body):
        kinds = {"thinking": "signature", "redacted_thinking": "data"}
        kinds["reasoning"] = "encrypted_content"
        return [
            owner[key]
            for _, owner, key in members(body)
            if isinstance(owner, dict) and key == kinds.get(str(owner.get("type"))) and owner[key]
        ]

    readings = [request]
    if api == "chat" or "chat" in targets(path, api):
        readings.append(tw.parse_request(request.to_json("chat")))
    assert signatures(readings[-1].to_dict(api)) == signatures(body)
    for other in set(targets(path, api)) - {"chat"}:
        written = b"".join(each.to_json(other) for each in readings)
        assert not any(signature.encode() in written for signature in signatures(body))
