"""Mistakes that show only when a client sends a translated answer back in its next request."""

import json

import pytest
from translation_support import (
    WRITTEN,
    call_chunk,
    call_item,
    every_target,
    gemini_events,
    message_item,
    messages_events,
    responses_events,
    sdk_body,
    text_block,
    thinking_block,
    tool_block,
    translated,
)

import tokenwire as tw
from support import chunk, stream

SIGNATURE = "c2VhbC1vZi1pc3N1ZXI="
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
ANSWERS = {
    "chat": stream(
        chunk({"reasoning_content": "hm"}),
        chunk({"content": "Hi"}),
        call_chunk(0, "{}", "functions.f:0", "f"),
        chunk(finish="tool_calls"),
    ),
    "messages": messages_events(
        thinking_block("hm", SIGNATURE),
        text_block("Hi"),
        tool_block("a", "f", "{}"),
        stop="tool_use",
    ),
    "responses": responses_events(REASONING, message_item("Hi"), call_item("a", "f", "{}")),
    "gemini": gemini_events(
        {"text": "Hi"}, {"functionCall": {"name": "f", "args": {}}, "thoughtSignature": SIGNATURE}
    ),
}


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def next_request(issuer, client):
    """What a client of one API sends after it has run the call that `issuer` made."""
    answer = without_nulls(sdk_body(client, translated(ANSWERS[issuer], client)))
    question = {"role": "user", "content": "Go"}
    if client == "chat":
        message = answer["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}
        body = {"messages": [question, message, result]}
    elif client == "messages":
        [call] = [it for it in answer["content"] if it["type"] == "tool_use"]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "ok"}
        turn = {"role": "assistant", "content": answer["content"]}
        body = {"messages": [question, turn, {"role": "user", "content": [result]}]}
        body["max_tokens"] = 9
    else:
        [call] = [it for it in answer["output"] if it["type"] == "function_call"]
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "ok"}
        body = {"input": [question, *answer["output"], result]}
    return tw.parse_request({"model": "m", **body}, api=client)


def other_clients(*issuers):
    pairs = [(issuer, client) for issuer in issuers for client in WRITTEN if client != issuer]
    return pytest.mark.parametrize(("issuer", "client"), pairs)


@other_clients("messages")
def test_a_signature_returns_to_anthropic(issuer, client):
    blocks = next_request(issuer, client).to_dict("messages")["messages"][1]["content"]
    assert blocks[0] == {"type": "thinking", "thinking": "hm", "signature": SIGNATURE}


@other_clients("responses")
def test_encrypted_reasoning_returns_to_openai(issuer, client):
    item = next_request(issuer, client).to_dict("responses")["input"][1]
    assert (item["id"], item["encrypted_content"]) == ("rs_1", SIGNATURE)


@other_clients("chat", "responses", "gemini")
def test_no_foreign_or_made_up_signature_reaches_anthropic(issuer, client):
    blocks = next_request(issuer, client).to_dict("messages")["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["text", "tool_use"]


@other_clients("chat", "messages", "gemini")
def test_no_foreign_encrypted_content_reaches_openai(issuer, client):
    items = next_request(issuer, client).to_dict("responses")["input"]
    assert "encrypted_content" not in json.dumps(items)


@other_clients("chat")
def test_a_chat_server_gets_its_own_turn_back(issuer, client):
    """Kimi needs one message, with its reasoning and its own call id."""
    _, turn, result = next_request(issuer, client).to_dict("chat")["messages"]
    assert turn["reasoning_content"] == "hm"
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.f:0"


@every_target
def test_geminis_signature_returns_on_its_call(to):
    [call] = next_request("gemini", to).to_dict("chat")["messages"][1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": SIGNATURE}}


def test_anthropic_gets_a_call_id_that_it_takes():
    _, turn, results = next_request("chat", "responses").to_dict("messages")["messages"]
    id = turn["content"][-1]["id"]
    assert id == results["content"][0]["tool_use_id"]
    assert id.replace("_", "").replace("-", "").isalnum()


@pytest.mark.parametrize("form", ["body", "object", "stream of the body", "spaced", "listed only"])
@pytest.mark.parametrize("client", ["messages", "responses"])
def test_each_signature_in_a_whole_chat_message_keeps_its_own_text(form, client):
    redacted = {"type": "redacted_thinking", "data": "ZGF0YQ=="}
    thoughts = [thinking_block("One.", "c2lnMQ=="), thinking_block("Two.", "c2lnMg==")]
    events = messages_events(thoughts[0], (redacted,), thoughts[1], text_block("Hi"))
    answer = b"".join(events)
    body = json.loads(tw.convert(answer, "chat", stream=False))
    if form == "spaced":
        body["choices"][0]["message"]["reasoning_content"] = "One.\n\nTwo."
    if form == "listed only":
        del body["choices"][0]["message"]["reasoning_content"]
    source = json.dumps(body).encode()
    if form == "object":
        source = tw.aggregate(answer, api="messages")
    if form == "stream of the body":
        source = tw.convert(source)
    back = tw.convert(tw.convert(source, client), "messages", stream=False)
    assert json.loads(back)["content"] == [
        {"type": "thinking", "thinking": "One.", "signature": "c2lnMQ=="},
        redacted,
        {"type": "thinking", "thinking": "Two.", "signature": "c2lnMg=="},
        {"type": "text", "text": "Hi"},
    ]


def test_summaries_beside_encrypted_reasoning_keep_their_blank_lines():
    details = [{"type": "reasoning.summary", "summary": text} for text in ("One.", "Two.")]
    details.append(
        {"type": "reasoning.encrypted", "data": SIGNATURE, "format": "openai-responses-v1"}
    )
    message = {"content": "Hi", "reasoning": "One.\n\nTwo.", "reasoning_details": details}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    item = json.loads(tw.convert(body, "responses", stream=False))["output"][0]
    assert (item["summary"][0]["text"], item["encrypted_content"]) == ("One.\n\nTwo.", SIGNATURE)
