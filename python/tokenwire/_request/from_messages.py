"""From a request of Anthropic's Messages API to the chat form."""

from __future__ import annotations

from typing import Any

from tokenwire import _native
from tokenwire._errors import InvalidRequestError
from tokenwire._request import seals
from tokenwire._request.conversation import Conversation
from tokenwire._request.fields import invalid
from tokenwire._request.members import Json, get, name_of, need, objects, parts_of, present
from tokenwire._request.tools import DEFAULT_FORMAT_NAME, is_closed, offer
from tokenwire._request.trail import Trail, keys

_SAME = ("model", "stream", "temperature", "top_p", "top_k")
_FIELDS = keys(
    "messages system max_tokens stop_sequences tools tool_choice thinking output_config "
    "output_format metadata service_tier n"
).union(_SAME)
_MESSAGE = keys("role content")
_TEXT = keys("type text")
_CALL = keys("type id name input")
_RESULT = keys("type tool_use_id content is_error")
_MEDIA = keys("type source")
_TITLED = keys("type source title")
_SOURCE = keys("type media_type data url content")
_TOOL = keys("type name description input_schema strict")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TIERS = {"auto": "auto", "standard_only": "default"}


def read(body: Json, trail: Trail) -> Json:
    trail.drop_others(body, _FIELDS, "")
    trail.fields |= {
        "max_completion_tokens": "max_tokens",
        "stop": "stop_sequences",
        "user": "metadata.user_id",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    }
    metadata = get(body, "metadata", dict) or {}
    trail.drop_others(metadata, keys("user_id"), "metadata")
    tier = get(body, "service_tier", str)
    if tier and tier not in _TIERS:
        trail.drop("service_tier")
    stops = get(body, "stop_sequences", list)
    if stops and not all(isinstance(stop, str) for stop in stops):
        raise invalid("stop_sequences", "a list of strings", stops)
    config = get(body, "output_config", dict) or {}
    trail.drop_others(config, keys("effort format"), "output_config")
    return present(
        **{name: body.get(name) for name in _SAME},
        messages=_messages(body, trail),
        max_completion_tokens=need(body, "max_tokens", int),
        stop=stops or None,
        user=get(metadata, "user_id", str, "metadata"),
        service_tier=_TIERS.get(tier or ""),
        reasoning_effort=_effort(body, config, trail),
        response_format=_format(body, config, trail),
        **_tools(body, trail),
    )


def _messages(body: Json, trail: Trail) -> list[Json]:
    conversation = Conversation(trail)
    if system := _content(body.get("system"), "system", trail):
        conversation.say("system", system)
    if not need(body, "messages", list):
        raise InvalidRequestError("messages must not be empty", "messages")
    for message, path in objects(body["messages"], "messages"):
        trail.drop_others(message, _MESSAGE, path)
        role, content, at = (
            need(message, "role", str, path),
            message.get("content"),
            path + ".content",
        )
        if content is None:
            raise InvalidRequestError(f"{at} is required", at)
        if role == "assistant":
            _assistant(content, at, conversation, trail)
        elif role not in ("user", "system"):
            raise invalid(f"{path}.role", "user, assistant or system", role)
        elif isinstance(content, str):
            conversation.say(role, content)
        else:
            _user(role, parts_of(content, at), conversation, trail)
    return conversation.messages()


def _assistant(content: Any, path: str, conversation: Conversation, trail: Trail) -> None:
    if isinstance(content, str):
        conversation.turn.texts.append(content)
        return
    for block, at in parts_of(content, path):
        kind = need(block, "type", str, at)
        if kind == "text":
            trail.drop_others(block, _TEXT, at)
            conversation.turn.texts.append(need(block, "text", str, at))
        elif kind == "tool_use":
            trail.drop_others(block, _CALL, at)
            arguments = _arguments(need(block, "input", dict, at), at)
            conversation.call(name_of(block, at, "id"), name_of(block, at), arguments, at)
        elif kind in ("thinking", "redacted_thinking"):
            conversation.think(seals.from_block(block, at, trail))
        else:
            trail.drop(at)


def _arguments(input: Json, path: str) -> str:
    try:
        return _native.dumps(input, finite=True).decode()
    except (TypeError, ValueError):
        raise invalid(f"{path}.input", "JSON data", input) from None


def _user(
    role: str, blocks: list[tuple[Json, str]], conversation: Conversation, trail: Trail
) -> None:
    parts: list[Json] = []
    has_results = False
    for block, at in blocks:
        if block.get("type") != "tool_result":
            parts += _parts(block, at, trail)
            continue
        has_results = True
        trail.drop_others(block, _RESULT, at)
        if get(block, "is_error", bool, at):
            trail.drop(f"{at}.is_error")
        content = _content(block.get("content"), f"{at}.content", trail)
        conversation.result(name_of(block, at, "tool_use_id"), content)
    if parts or not has_results:
        conversation.say(role, parts)


def _content(content: Any, path: str, trail: Trail) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [part for block, at in parts_of(content, path) for part in _parts(block, at, trail)]


def _parts(block: Json, path: str, trail: Trail) -> list[Json]:
    kind = need(block, "type", str, path)
    if kind == "text":
        trail.drop_others(block, _TEXT, path)
        return [{"type": "text", "text": need(block, "text", str, path)}]
    if kind == "search_result":
        trail.drop_others(block, keys("type content"), path)
        return _inner_parts(block, path, trail)
    if kind in ("image", "document"):
        return _media(block, path, trail)
    trail.drop(path)
    return []


def _inner_parts(owner: Json, path: str, trail: Trail) -> list[Json]:
    content = _content(owner.get("content"), f"{path}.content", trail)
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _media(block: Json, path: str, trail: Trail) -> list[Json]:
    source, at = need(block, "source", dict, path), f"{path}.source"
    kind, is_image = need(source, "type", str, at), block["type"] == "image"
    has_url = kind == "url" and (is_image or not trail.bends_for_chat())
    if not has_url and kind not in ("base64", "text", "content"):
        trail.drop(path)
        return []
    is_file = not is_image and kind in ("base64", "url")
    trail.drop_others(block, _TITLED if is_file else _MEDIA, path)
    trail.drop_others(source, _SOURCE, at)
    if kind == "text":
        return [{"type": "text", "text": need(source, "data", str, at)}]
    if kind == "content":
        return _inner_parts(source, at, trail)
    if has_url:
        url = need(source, "url", str, at)
    else:
        url = f"data:{need(source, 'media_type', str, at)};base64,{need(source, 'data', str, at)}"
    if is_image:
        return [trail.made({"type": "image_url", "image_url": {"url": url}}, path)]
    title = get(block, "title", str, path)
    # OpenAI refuses a file's data without a name.
    inline = {"file_data": url, "filename": title or "document.pdf"}
    file = present(file_url=url, filename=title) if has_url else inline
    return [trail.made({"type": "file", "file": file}, path)]


def _tools(body: Json, trail: Trail) -> Json:
    tools, built_in = [], []
    for tool, path in objects(body.get("tools"), "tools"):
        if get(tool, "type", str, path) not in (None, "custom"):
            trail.drop(path)
            built_in.append(tool.get("name"))
            continue
        trail.drop_others(tool, _TOOL, path)
        function = present(
            name=name_of(tool, path),
            description=get(tool, "description", str, path),
            parameters=get(tool, "input_schema", dict, path),
            strict=get(tool, "strict", bool, path),
        )
        tools.append({"type": "function", "function": function})
    given = get(body, "tool_choice", dict)
    if given is None:
        return offer(tools, None, None, built_in, trail)
    trail.drop_others(given, keys("type name disable_parallel_tool_use"), "tool_choice")
    kind = need(given, "type", str, "tool_choice")
    choice: str | Json | None = _CHOICES.get(kind)
    if kind == "tool":
        choice = {"type": "function", "function": {"name": name_of(given, "tool_choice")}}
    elif choice is None:
        raise invalid("tool_choice.type", "auto, any, tool or none", kind)
    serial = get(given, "disable_parallel_tool_use", bool, "tool_choice")
    return offer(tools, choice, None if serial is None else not serial, built_in, trail)


def _effort(body: Json, config: Json, trail: Trail) -> str | None:
    effort = get(config, "effort", str, "output_config")
    trail.fields["reasoning_effort"] = "output_config.effort" if effort else "thinking"
    if (thinking := get(body, "thinking", dict)) is None:
        return effort
    kind = need(thinking, "type", str, "thinking")
    if kind == "disabled":
        if effort:
            trail.drop("output_config.effort")
        effort = "none"
    elif kind == "enabled":
        budget = need(thinking, "budget_tokens", int, "thinking")
        if effort:
            trail.drop("thinking.budget_tokens")
        effort = effort or ("low" if budget < 2048 else "medium" if budget < 4096 else "high")
    elif kind != "adaptive" or not effort:
        trail.drop("thinking")
        return effort
    trail.drop_others(thinking, keys("type budget_tokens"), "thinking")
    return effort


def _format(body: Json, config: Json, trail: Trail) -> Json | None:
    wanted, path = get(config, "format", dict, "output_config"), "output_config.format"
    # `output_format` is the field's name from its beta.
    if wanted is None:
        wanted, path = get(body, "output_format", dict), "output_format"
    elif body.get("output_format") is not None:
        trail.drop("output_format")
    if wanted is None:
        return None
    if need(wanted, "type", str, path) != "json_schema":
        trail.drop(path)
        return None
    trail.drop_others(wanted, keys("type schema"), path)
    schema = need(wanted, "schema", dict, path)
    # Messages always enforces the schema, but OpenAI refuses `strict` for one that is not closed.
    named = present(name=DEFAULT_FORMAT_NAME, schema=schema, strict=is_closed(schema) or None)
    return {"type": "json_schema", "json_schema": named}
