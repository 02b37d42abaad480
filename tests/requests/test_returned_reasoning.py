"""A seal returns to its issuer through any API, and goes to nobody else as their own."""

import base64
import json

import pytest
from requests_support import HELLO, chat_call, chat_calls, chat_result, check_as_sdk, request

import tokenwire as tw

ANTHROPIC, OPENAI, GEMINI = "anthropic-claude-v1", "openai-responses-v1", "google-gemini-v1"
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
SIGNED = {"type": "reasoning.text", "signature": "SEAL", "format": ANTHROPIC}
REDACTED = {"type": "reasoning.encrypted", "data": "SEAL", "format": ANTHROPIC}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "SEAL", "id": "rs_1", "format": OPENAI}
THOUGHT = {"type": "reasoning.encrypted", "data": "SEAL", "id": "a", "format": GEMINI}


def envelope(*details):
    return "tokenwire1:" + base64.b64encode(json.dumps(details).encode()).decode()


def thinking(signature, text="Hm"):
    return {"type": "thinking", "thinking": text, "signature": signature}


def reasoning(data, text="Hm"):
    summary = [{"type": "summary_text", "text": text}] if text else []
    return {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": data}


def from_messages(*blocks):
    return request("messages", HELLO, {"role": "assistant", "content": [*blocks, USE]})


def from_responses(*items):
    return request("responses", HELLO, *items, CALL)


def from_chat(**members):
    return request("chat", HELLO, chat_calls(chat_call("a"), **members), chat_result("a"))


def through_chat(parsed):
    return tw.parse_request(parsed.to_json("chat"))


def blocks_of(parsed):
    check_as_sdk("messages", written := parsed.to_dict("messages"))
    *blocks, call = written["messages"][1]["content"]
    assert call == USE
    return blocks


def items_of(parsed):
    check_as_sdk("responses", written := parsed.to_dict("responses"))
    return [item for item in written["input"] if item.get("type") == "reasoning"]


ANTHROPICS = {
    "messages": lambda: from_messages(thinking("SEAL")),
    "responses": lambda: from_responses(reasoning(envelope(SIGNED))),
    "two gateways": lambda: from_messages(thinking(envelope({"data": envelope(SIGNED)}))),
    "openrouter": lambda: from_chat(reasoning="Hm", reasoning_details=[SIGNED | {"text": "Hm"}]),
    "text apart": lambda: from_chat(reasoning_content="Hm", reasoning_details=[SIGNED]),
    "in pieces": lambda: from_chat(reasoning_details=[{"text": "H"}, {"text": "m"}, SIGNED]),
    "litellm": lambda: from_chat(reasoning_content="Hm", thinking_blocks=[thinking("SEAL")]),
}
OPENAIS = {
    "responses": lambda: from_responses(reasoning("SEAL")),
    "messages": lambda: from_messages(thinking(envelope(ENCRYPTED))),
    "openrouter": lambda: from_chat(reasoning_details=[{"summary": "Hm"}, ENCRYPTED]),
    "litellm": lambda: from_chat(reasoning_items=[reasoning("SEAL")]),
}


@pytest.mark.parametrize("client", ANTHROPICS)
def test_anthropics_signature_returns_to_anthropic_alone(client):
    for parsed in (first := ANTHROPICS[client](), through_chat(first)):
        assert blocks_of(parsed) == [thinking("SEAL")]
        assert items_of(parsed) == []
        assert parsed.dropped("responses")


@pytest.mark.parametrize("client", OPENAIS)
def test_openais_encrypted_reasoning_returns_to_openai_alone(client):
    for parsed in (first := OPENAIS[client](), through_chat(first)):
        assert items_of(parsed) == [reasoning("SEAL")]
        assert blocks_of(parsed) == []
        assert parsed.dropped("messages")


def test_blocks_keep_their_order_and_bounds():
    redacted = {"type": "redacted_thinking", "data": "R"}
    blocks = [thinking("A", "One"), redacted, thinking("B", ""), thinking("C", "Two")]
    assert blocks_of(through_chat(from_messages(*blocks))) == blocks
    items = [reasoning("A", ""), reasoning("B", "Two") | {"id": "rs_2"}]
    assert items_of(through_chat(from_responses(*items))) == items


def test_redacted_thinking_returns_from_responses():
    parsed = from_responses(reasoning(envelope(REDACTED), ""))
    assert blocks_of(parsed) == [{"type": "redacted_thinking", "data": "SEAL"}]


@pytest.mark.parametrize("seal", [envelope(), envelope(THOUGHT), "tokenwire1:damaged!"])
def test_no_envelope_reaches_a_provider_even_of_the_clients_api(seal):
    for parsed, path in (
        (from_messages(thinking(seal)), "messages[1].content[0]"),
        (from_responses(reasoning(seal)), "input[1]"),
    ):
        assert blocks_of(parsed) == items_of(parsed) == []
        assert parsed.dropped("messages") == parsed.dropped("responses") == [path]
        assert b"tokenwire1" not in parsed.to_json("chat")


def test_a_message_of_unsigned_thinking_alone_is_left_out():
    turn = {"role": "assistant", "content": [thinking(envelope())]}
    assert request("messages", HELLO, turn, HELLO).to_dict("messages")["messages"] == [HELLO] * 2


def test_a_signature_of_no_known_issuer_goes_to_neither():
    parsed = from_chat(reasoning_details=[{"text": "Hm", "signature": "SEAL"}])
    assert blocks_of(parsed) == items_of(parsed) == []
    assert parsed.dropped("messages") == ["messages[1].reasoning_details[0]"]


@pytest.mark.parametrize("seal", ["SEAL", envelope()])
def test_chat_gets_thinking_back_as_reasoning_content(seal):
    for parsed in (from_messages(thinking(seal)), from_responses(reasoning(seal))):
        assert parsed.to_dict("chat")["messages"][1]["reasoning_content"] == "Hm"
        assert parsed.dropped("chat") == []


def test_geminis_signature_returns_on_its_call():
    redacted = {"type": "redacted_thinking", "data": envelope(THOUGHT)}
    for parsed in (from_messages(redacted), from_responses(reasoning(envelope(THOUGHT), ""))):
        [call] = parsed.to_dict("chat")["messages"][1]["tool_calls"]
        assert call["extra_content"] == {"google": {"thought_signature": "SEAL"}}


def test_geminis_signature_is_listed_toward_the_others():
    call = chat_call("a", extra_content={"google": {"thought_signature": "SEAL"}})
    parsed = request("chat", HELLO, chat_calls(call))
    for api in ("messages", "responses"):
        assert b"SEAL" not in parsed.to_json(api)
        assert parsed.dropped(api) == ["messages[1].tool_calls[0].extra_content"]
