"""Real clients' requests go to each API and back."""

import json

import pytest
from requests_support import APIS, calls_and_results, check_as_sdk, members, recorded_requests

import tokenwire as tw

pytestmark = pytest.mark.parametrize(("path", "api"), recorded_requests())


def parsed(path, api):
    body = json.loads(path.read_bytes())
    # Vertex names the model in its URL.
    body.setdefault("model", "m")
    for name in ("previous_response_id", "conversation", "background"):
        if body.get(name):
            with pytest.raises(tw.InvalidRequestError, match=name):
                tw.parse_request(body, api=api)
            del body[name]
    return body, tw.parse_request(json.dumps(body), api=api)


def test_within_its_api_a_request_is_as_it_came(path, api):
    body, request = parsed(path, api)
    assert (request.api, request.client_api) == ("chat", api)
    assert request.to_dict(api) == json.loads(request.to_json(api)) == body
    assert request.dropped(api) == []


def test_calls_and_results_go_to_each_api_and_back(path, api):
    body, request = parsed(path, api)
    expected = calls_and_results(api, body)
    for other in set(APIS) - {api}:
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
    for other in APIS:
        assert set(request.dropped(other)) <= paths


def test_seals_go_through_chat_to_their_issuer_alone(path, api):
    body, request = parsed(path, api)

    def seals(body):
        kinds = {"thinking": "signature", "redacted_thinking": "data"}
        kinds["reasoning"] = "encrypted_content"
        return [
            owner[key]
            for _, owner, key in members(body)
            if isinstance(owner, dict) and key == kinds.get(str(owner.get("type"))) and owner[key]
        ]

    in_chat = tw.parse_request(request.to_json("chat"))
    assert seals(in_chat.to_dict(api)) == seals(body)
    for other in {"messages", "responses"} - {api}:
        written = request.to_json(other) + in_chat.to_json(other)
        assert not any(seal.encode() in written for seal in seals(body))
