"""An edit to a request reaches every upstream, or raises."""

import pytest
from requests_support import APIS, HELLO, request
from test_request_mapping import TOOLS

import tokenwire as tw

each_pair = pytest.mark.parametrize(("api", "target"), [(a, b) for a in APIS for b in APIS])


def set_text(parsed):
    parsed.messages[0]["content"] = "Edited"


def set_messages(parsed):
    parsed.messages = [{"role": "user", "content": "Edited"}]


def set_in_body(parsed):
    parsed.body["messages"] = [{"role": "user", "content": "Edited"}]


def set_body(parsed):
    parsed.body = request(parsed.client_api, {"role": "user", "content": "Edited"}).body


@each_pair
@pytest.mark.parametrize("edit", [set_text, set_messages, set_in_body, set_body])
def test_an_edited_message_reaches_each_target(api, target, edit):
    parsed = request(api)
    edit(parsed)
    assert tw.parse_request(parsed.to_json(target), api=target).messages == [
        {"role": "user", "content": "Edited"}
    ]


@each_pair
def test_reading_is_no_edit(api, target):
    parsed = request(api, tools=TOOLS[api], new=1)
    before = parsed.to_json(target), parsed.dropped(target)
    assert parsed.messages == parsed.body["messages"]
    assert (parsed.to_json(target), parsed.dropped(target)) == before


@each_pair
@pytest.mark.parametrize("stream", [False, True])
def test_model_and_stream_reach_each_target(api, target, stream):
    parsed = request(api, stream=not stream)
    parsed.model, parsed.stream = "other", stream
    assert parsed.to_dict(target) == request(api, stream=stream).to_dict(target, model="other")


@each_pair
@pytest.mark.parametrize("temperature", [None, 0.2])
def test_an_edited_setting_is_sent_or_listed_and_the_old_one_is_not_sent(api, target, temperature):
    parsed = request(api, temperature=0.7)
    parsed.body["temperature"] = temperature
    is_refused = target == "messages" != api
    assert parsed.to_dict(target).get("temperature") == (None if is_refused else temperature)
    if temperature is not None:
        assert parsed.dropped(target) == ["temperature"] * is_refused


def test_an_edit_to_a_setting_keeps_what_the_chat_form_lacks():
    system = [{"type": "text", "text": "A", "cache_control": {"type": "ephemeral"}}]
    parsed = request("messages", system=system, new=1)
    before = parsed.to_dict("messages")
    parsed.body["max_completion_tokens"] = 5
    assert parsed.to_dict("messages") == before | {"max_tokens": 5}
    parsed.messages.append(HELLO)
    assert parsed.dropped("messages") == ["system[0].cache_control"]


@pytest.mark.parametrize(("effort", "thinking"), [("none", {"type": "disabled"}), (None, None)])
def test_thinking_is_replaced_whole(effort, thinking):
    parsed = request("messages", thinking={"type": "enabled", "budget_tokens": 9000})
    parsed.body["reasoning_effort"] = effort
    assert parsed.to_dict("messages").get("thinking") == thinking


def test_an_edited_conversation_is_still_fitted_to_the_server():
    parsed = request("messages", tools=[{"name": "f" * 70, "input_schema": {"type": "object"}}])
    tools = parsed.to_dict("chat")["tools"]
    set_text(parsed)
    parsed.body["top_k"] = 3
    assert parsed.to_dict("chat").items() >= {"tools": tools, "top_k": 3}.items()


def test_options_follow_a_body_that_was_replaced_unread():
    parsed = request("chat", max_tokens=9)
    parsed.body = request("chat", max_tokens=5).body
    assert parsed.stop_conditions().max_tokens == 5


@each_pair
def test_edits_that_disagree_or_break_the_request_raise(api, target):
    parsed = request(api)
    parsed.model, parsed.body["model"] = "a", "b"
    with pytest.raises(ValueError, match="edited to differ"):
        parsed.to_json(target)
    parsed = request(api)
    parsed.messages.clear()
    with pytest.raises(tw.InvalidRequestError, match="messages must not be empty"):
        parsed.to_json(target)


@pytest.mark.parametrize("target", APIS)
@pytest.mark.parametrize("given", [{}, {"temperature": 0.2}])
def test_an_edited_temperature_of_messages_reaches_each_target(given, target):
    parsed = request("messages", **given)
    parsed.body["temperature"] = 0.5
    assert parsed.to_dict(target)["temperature"] == 0.5


@pytest.mark.parametrize("target", APIS)
def test_an_edited_limit_that_another_would_outrank_raises(target):
    parsed = request("messages")
    parsed.body["max_tokens"] = 20
    with pytest.raises(ValueError, match="max_completion_tokens"):
        parsed.to_json(target)
