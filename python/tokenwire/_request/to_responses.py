"""From the chat form to a request of OpenAI's Responses API."""

from __future__ import annotations

from typing import Any

from tokenwire._request import chat_form, seals
from tokenwire._request.from_responses import LOGPROBS, SEALS, SHARED_FIELDS
from tokenwire._request.members import Json, get, name_of, need, objects, parts_of, present
from tokenwire._request.tools import DEFAULT_FORMAT_NAME, LONGEST_NAME
from tokenwire._request.trail import Trail, keys

_FIELDS = keys("store verbosity logprobs top_logprobs").union(SHARED_FIELDS)
_PART = keys("type text image_url file")
_FILE = keys("file_data file_id file_url filename")
_FUNCTION = keys("name description parameters strict")
_CUSTOM = keys("name description format")
_FORMAT = keys("type name schema description strict")


def write(chat: Json, trail: Trail) -> Json:
    chat_form.drop_fields(chat, _FIELDS, trail)
    items = _items(chat, trail)
    instructions = None
    if len(items) > 1 and items[0].get("role") == "system" and isinstance(items[0]["content"], str):
        instructions = items.pop(0)["content"]
    effort, logprobs = get(chat, "reasoning_effort", str), chat.get("logprobs")
    # A model that does not reason refuses to be asked for its encrypted reasoning.
    reasons = effort not in (None, "none") or any(item["type"] == "reasoning" for item in items)
    if chat.get("top_logprobs") and not logprobs:
        trail.drop_field("top_logprobs")
    body = present(
        **{name: get(chat, name, kind) for name, kind in SHARED_FIELDS.items()},
        instructions=instructions,
        input=items,
        max_output_tokens=chat_form.max_tokens(chat),
        reasoning={"effort": effort} if effort else None,
        text=present(format=_format(chat, trail), verbosity=chat.get("verbosity")) or None,
        include=[SEALS] * reasons + [LOGPROBS] * bool(logprobs) or None,
        top_logprobs=chat.get("top_logprobs") if logprobs else None,
        # Responses stores by default, and the other two APIs do not.
        store=bool(chat.get("store")),
        **_tools(chat, trail),
    )
    if len(get(chat, "user", str) or "") > LONGEST_NAME:
        trail.drop_field("user")
        del body["user"]
    return body


def _items(chat: Json, trail: Trail) -> list[Json]:
    items: list[Json] = []
    ids = chat_form.CallIds()
    custom_ids = set()
    for message, path in objects(chat["messages"], "messages"):
        role = message["role"]
        if role == "assistant":
            thoughts, text, calls = chat_form.assistant(message, path, trail)
            if thoughts and (text or calls):
                items += seals.written(thoughts, seals.to_item, trail)
            elif thoughts:
                # OpenAI refuses a reasoning item without the output that followed it.
                trail.dropped += [at for thought in thoughts for at in thought.paths]
            if text:
                items.append({"type": "message", "role": role, "content": text})
            for call in calls:
                items.append(_call(call, id := ids.of_call(call.id)))
                if call.is_custom:
                    custom_ids.add(id)
        elif role == "tool":
            trail.drop_others(message, chat_form.RESULT, path)
            id = ids.of_result(name_of(message, path, "tool_call_id"))
            kind = "custom_tool_call_output" if id in custom_ids else "function_call_output"
            output = _content(message.get("content"), path, trail)
            items.append({"type": kind, "call_id": id, "output": output})
        elif role in ("user", "system", "developer"):
            trail.drop_others(message, chat_form.MESSAGE, path)
            content = _content(message.get("content"), path, trail)
            items.append({"type": "message", "role": role, "content": content})
        else:
            trail.drop(path)
    return items


def _call(call: chat_form.Call, id: str) -> Json:
    if call.is_custom:
        return {"type": "custom_tool_call", "call_id": id, "name": call.name, "input": call.text}
    arguments = call.text or "{}"
    return {"type": "function_call", "call_id": id, "name": call.name, "arguments": arguments}


def _content(content: Any, path: str, trail: Trail) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = []
    for part, at in parts_of(content, f"{path}.content"):
        kind = part.get("type")
        if kind == "text":
            parts.append({"type": "input_text", "text": need(part, "text", str, at)})
        elif kind == "image_url":
            image, within = chat_form.image(part, at), f"{at}.image_url"
            trail.drop_others(image, keys("url detail"), within)
            url, detail = need(image, "url", str, within), image.get("detail") or "auto"
            parts.append({"type": "input_image", "image_url": url, "detail": detail})
        elif kind == "file":
            file = need(part, "file", dict, at)
            trail.drop_others(file, _FILE, f"{at}.file")
            given = {key: value for key, value in file.items() if key in _FILE}
            parts.append(present(type="input_file", **given))
        else:
            trail.drop_made(part, at)
            continue
        trail.drop_others(part, _PART, at)
    return parts or ""


def _tools(chat: Json, trail: Trail) -> Json:
    tools = [_tool(*each, trail) for each in chat_form.tools(chat, trail)]
    choice = chat.get("tool_choice")
    if not tools:
        if choice not in (None, "auto", "none"):
            trail.drop_field("tool_choice")
        return {}
    if choice == "any":
        choice = "required"
    elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        mode, allowed = chat_form.allowed(choice)
        choice = {"type": "allowed_tools", "mode": mode, "tools": allowed}
    elif isinstance(choice, dict):
        choice = chat_form.chosen(choice, "tool_choice")
    parallel = get(chat, "parallel_tool_calls", bool)
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel}


def _tool(kind: str, definition: Json, path: str, trail: Trail) -> Json:
    trail.drop_others(definition, _CUSTOM if kind == "custom" else _FUNCTION, path)
    description = get(definition, "description", str, path)
    tool = present(type=kind, name=name_of(definition, path), description=description)
    if kind == "function":
        tool["parameters"] = definition.get("parameters") or {"type": "object", "properties": {}}
        # A function is strict in Responses unless it says otherwise.
        tool["strict"] = bool(get(definition, "strict", bool, path))
    elif wanted := get(definition, "format", dict, path):
        grammar = get(wanted, "grammar", dict, f"{path}.format") or {}
        tool["format"] = {key: value for key, value in wanted.items() if key != "grammar"} | grammar
    return tool


def _format(chat: Json, trail: Trail) -> Json | None:
    kind, holder, path = chat_form.output_format(chat, trail)
    if kind == "json_object":
        trail.drop_others(holder, keys("type"), path)
        return {"type": kind}
    if kind == "json_schema":
        trail.drop_others(holder, _FORMAT, path)
        return present(
            type=kind,
            name=holder.get("name") or DEFAULT_FORMAT_NAME,
            schema=holder.get("schema") or {},
            description=holder.get("description"),
            strict=bool(holder.get("strict")),
        )
    if kind != "text":
        trail.drop_field("response_format")
    return None
