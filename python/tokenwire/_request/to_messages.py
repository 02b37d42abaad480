"""From the chat form to a request of Anthropic's Messages API."""

from __future__ import annotations

import base64
import mimetypes
import re
from typing import Any

from tokenwire import _native
from tokenwire._errors import LimitExceededError
from tokenwire._request import chat_form, seals
from tokenwire._request.members import Json, get, name_of, need, objects, parts_of, present
from tokenwire._request.tools import DEFAULT_FORMAT_NAME, custom_parameters
from tokenwire._request.trail import Trail, keys

# Messages requires a bound, and this one is within that of Anthropic's current models.
DEFAULT_MAX_TOKENS = 8192

_NOT_IN_IDS = re.compile(r"[^a-zA-Z0-9_-]")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_EFFORTS = {"minimal": "low"} | {each: each for each in ("low", "medium", "high", "xhigh", "max")}
_TIERS = {"auto": "auto", "default": "standard_only"}
_PART = keys("type text image_url file cache_control")
_FILE = keys("file_data file_url filename")
_FUNCTION = keys("name description parameters strict")
_CUSTOM = keys("name description format")


def write(chat: Json, trail: Trail) -> Json:
    chat_form.drop_fields(chat, keys("stop top_k cache_control"), trail)
    system, messages = _messages(chat, trail)
    tier, top_k = get(chat, "service_tier", str), get(chat, "top_k", int) or 0
    if tier and tier not in _TIERS:
        trail.drop_field("service_tier")
    body = present(
        model=chat["model"],
        max_tokens=chat_form.max_tokens(chat) or DEFAULT_MAX_TOKENS,
        system=_simplest(_with_billing_apart(system)) or None,
        messages=messages,
        stream=chat.get("stream"),
        temperature=_temperature(chat, trail),
        top_p=chat.get("top_p"),
        top_k=top_k if top_k > 0 else None,
        stop_sequences=_stops(chat.get("stop"), trail) or None,
        metadata=_metadata(chat, trail),
        service_tier=_TIERS.get(tier or ""),
        cache_control=chat.get("cache_control"),
        **_tools(chat, trail),
    )
    if wanted := _format(chat, trail):
        body["output_config"] = {"format": wanted}
    _add_effort(get(chat, "reasoning_effort", str), body, trail)
    return body


def _messages(chat: Json, trail: Trail) -> tuple[list[Json], list[Json]]:
    """The system prompt's blocks, and turns that alternate between the user and the assistant."""
    system: list[Json] = []
    turns: list[Json] = []
    ids = chat_form.CallIds(_NOT_IN_IDS)
    for message, path in objects(chat["messages"], "messages"):
        role = message["role"]
        if role == "assistant":
            blocks = _assistant(message, path, ids, trail)
        elif role == "tool":
            role, blocks = "user", [_result(message, path, ids, trail)]
        elif role in ("user", "system", "developer"):
            trail.drop_others(message, chat_form.MESSAGE, path)
            blocks = _blocks(message.get("content"), path, trail, has_media=role == "user")
            if role != "user":
                system += blocks
                continue
        else:
            trail.drop(path)
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    if turns and turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        # Anthropic refuses to continue a text that ends in whitespace.
        last["text"] = last["text"].rstrip()
    for turn in turns:
        blocks = turn["content"]
        if len(blocks) == 1:
            turn["content"] = _simplest(blocks)
        elif turn["role"] == "user":
            blocks.sort(key=lambda block: block["type"] != "tool_result")
    return system, turns


def _with_billing_apart(system: list[Json]) -> list[Json]:
    """Claude Code's billing line must be a block of its own, but chat has joined the blocks."""
    if not (system and system[0]["text"].startswith("x-anthropic-billing-header")):
        return system
    line, _, rest = system[0]["text"].partition("\n\n")
    return [*_text(line), system[0] | {"text": rest}, *system[1:]] if rest.strip() else system


def _simplest(blocks: list[Json]) -> str | list[Json]:
    is_plain = len(blocks) == 1 and len(blocks[0]) == 2 and "text" in blocks[0]
    return blocks[0]["text"] if is_plain else blocks


def _text(text: str) -> list[Json]:
    """Anthropic refuses a text block that is empty or only whitespace."""
    return [{"type": "text", "text": text}] if text and not text.isspace() else []


def _assistant(message: Json, path: str, ids: chat_form.CallIds, trail: Trail) -> list[Json]:
    thoughts, text, calls = chat_form.assistant(message, path, trail)
    blocks = _text(text)
    if thoughts:
        blocks[:0] = seals.written(thoughts, seals.to_block, trail)
    for call in calls:
        input = {"input": call.text} if call.is_custom else _input(call, trail)
        id = ids.of_call(call.id)
        blocks.append({"type": "tool_use", "id": id, "name": call.name, "input": input})
    return blocks


def _input(call: chat_form.Call, trail: Trail) -> Json:
    try:
        input = _native.loads(call.text.encode("utf-8", "surrogatepass") or b"{}")
    except (ValueError, LimitExceededError):
        input = None
    if isinstance(input, dict):
        return input
    trail.drop_made(call.called, call.path, "arguments")
    return {}


def _result(message: Json, path: str, ids: chat_form.CallIds, trail: Trail) -> Json:
    trail.drop_others(message, chat_form.RESULT, path)
    id, content = ids.of_result(name_of(message, path, "tool_call_id")), message.get("content")
    if not isinstance(content, str):
        content = _blocks(content, path, trail, has_media=True) or ""
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def _blocks(content: Any, path: str, trail: Trail, *, has_media: bool) -> list[Json]:
    if isinstance(content, str):
        return _text(content)
    blocks = []
    for part, at in parts_of(content, f"{path}.content"):
        block, kind = None, part.get("type")
        if kind == "text":
            if not (text := _text(need(part, "text", str, at))):
                continue
            block = text[0]
        elif has_media and kind == "image_url":
            block = _image(part, at, trail)
        elif has_media and kind == "file":
            block = _file(need(part, "file", dict, at), f"{at}.file", trail)
        if block is None:
            trail.drop_made(part, at)
            continue
        trail.drop_others(part, _PART, at)
        # OpenRouter and LiteLLM let a chat client set Anthropic's cache marks.
        if (mark := part.get("cache_control")) is not None:
            block["cache_control"] = mark
        blocks.append(block)
    return blocks


def _image(part: Json, path: str, trail: Trail) -> Json | None:
    image, at = chat_form.image(part, path), f"{path}.image_url"
    url = need(image, "url", str, at)
    trail.drop_others(image, keys("url detail"), at)
    if image.get("detail") not in (None, "auto"):
        trail.drop_made(image, at, "detail")
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    source = _inline(url)
    return {"type": "image", "source": source} if source["media_type"] in _IMAGE_TYPES else None


def _inline(url: str) -> Json:
    """The source for a data URL. Its media type is empty if the data is not in base64."""
    head, _, data = url.partition(",")
    media_type, *options = head.removeprefix("data:").lower().split(";")
    media_type = "image/jpeg" if media_type == "image/jpg" else media_type
    return {"type": "base64", "media_type": media_type if "base64" in options else "", "data": data}


def _file(file: Json, path: str, trail: Trail) -> Json | None:
    trail.drop_others(file, _FILE, path)
    name, data = get(file, "filename", str, path), get(file, "file_data", str, path)
    if url := get(file, "file_url", str, path):
        return present(type="document", source={"type": "url", "url": url}, title=name)
    if not data:
        return None
    if not data.startswith("data:"):
        data = f"data:{mimetypes.guess_type(name or '.pdf')[0] or 'application/pdf'};base64,{data}"
    source = _inline(data)
    if source["media_type"] in _IMAGE_TYPES:
        trail.drop_others(file, keys("file_data"), path)
        return {"type": "image", "source": source}
    if source["media_type"].startswith("text/"):
        try:
            text = base64.b64decode(source["data"]).decode()
        except ValueError:
            return None
        source = {"type": "text", "media_type": "text/plain", "data": text}
    elif source["media_type"] != "application/pdf":
        return None
    return present(type="document", source=source, title=name)


def _temperature(chat: Json, trail: Trail) -> float | None:
    temperature: float | None = chat.get("temperature")
    if temperature is not None and temperature > 1:
        trail.drop_field("temperature")
        return 1.0
    return temperature


def _stops(stop: Any, trail: Trail) -> list[str]:
    """Anthropic takes neither token ids nor stops that are only whitespace."""
    stops = []
    for at, each in enumerate([stop] if isinstance(stop, str) else stop or ()):
        if isinstance(each, str) and not each.isspace():
            stops.append(each)
        else:
            trail.drop("stop" if isinstance(stop, str) else f"stop[{at}]")
    return stops


def _metadata(chat: Json, trail: Trail) -> Json | None:
    user, newer = get(chat, "user", str), get(chat, "safety_identifier", str)
    if user and newer and user != newer:
        trail.drop_field("user")
    return {"user_id": newer or user} if newer or user else None


def _tools(chat: Json, trail: Trail) -> Json:
    given, names = chat.get("tool_choice"), None
    if isinstance(given, dict) and given.get("type") == "allowed_tools":
        # Messages cannot restrict the choice, so it is given only the allowed tools.
        given, allowed = chat_form.allowed(given)
        names = {tool["name"] for tool in allowed}
    tools = []
    for kind, definition, path in chat_form.tools(chat, trail):
        if names is None or name_of(definition, path) in names:
            tools.append(_tool(kind, definition, path, trail))
        else:
            trail.drop_made(definition, path.removesuffix(f".{kind}"))
    if not tools:
        if given not in (None, "auto", "none"):
            trail.drop_field("tool_choice")
        return {}
    choice: Json | None = None
    if isinstance(given, dict):
        choice = chat_form.chosen(given, "tool_choice") | {"type": "tool"}
    elif given:
        choice = {"type": "any" if given == "required" else given}
    if get(chat, "parallel_tool_calls", bool) is False and given != "none":
        choice = (choice or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    return {"tools": tools, "tool_choice": choice}


def _tool(kind: str, definition: Json, path: str, trail: Trail) -> Json:
    trail.drop_others(definition, _CUSTOM if kind == "custom" else _FUNCTION, path)
    if kind == "custom" and definition.get("format") not in (None, {"type": "text"}):
        trail.drop(f"{path}.format")
    schema = custom_parameters() if kind == "custom" else get(definition, "parameters", dict, path)
    return present(
        name=name_of(definition, path),
        description=get(definition, "description", str, path),
        input_schema={"type": "object"} | (schema or {"properties": {}}),
        strict=get(definition, "strict", bool, path) or None,
    )


def _format(chat: Json, trail: Trail) -> Json | None:
    kind, holder, path = chat_form.output_format(chat, trail)
    if kind == "json_schema" and holder.get("schema") is not None:
        trail.drop_others(holder, keys("type name schema strict"), path)
        if holder.get("name") not in (None, DEFAULT_FORMAT_NAME):
            trail.drop_made(holder, path, "name")
        return {"type": "json_schema", "schema": holder["schema"]}
    if kind != "text":
        trail.drop_field("response_format")
    return None


def _add_effort(effort: str | None, body: Json, trail: Trail) -> None:
    if effort == "none":
        body["thinking"] = {"type": "disabled"}
    elif effort in _EFFORTS:
        body.setdefault("output_config", {})["effort"] = _EFFORTS[effort]
        if _may_think(body):
            body["thinking"] = {"type": "adaptive"}
    elif effort is not None:
        trail.drop_field("reasoning_effort")


def _may_think(body: Json) -> bool:
    """Anthropic refuses thinking with a forced call, changed sampling or a text to continue."""
    return (
        body.get("tool_choice", {}).get("type") not in ("any", "tool")
        and body.get("temperature", 1) == 1
        and body.get("top_p", 1) >= 0.95
        and "top_k" not in body
        and all(turn["role"] == "user" for turn in body["messages"][-1:])
    )
