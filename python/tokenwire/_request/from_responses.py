"""From a request of OpenAI's Responses API to the chat form."""

from __future__ import annotations

from typing import Any

from tokenwire._errors import InvalidRequestError
from tokenwire._request import seals
from tokenwire._request.conversation import Conversation
from tokenwire._request.fields import invalid
from tokenwire._request.members import Json, get, name_of, need, parts_of, present
from tokenwire._request.responses_tools import LOADING_ITEMS, Toolbox
from tokenwire._request.tools import DEFAULT_FORMAT_NAME, custom_arguments
from tokenwire._request.trail import Trail, keys

# Fields that chat and Responses spell alike.
SHARED_FIELDS: dict[str, type] = {
    "model": str,
    "stream": bool,
    "temperature": float,
    "top_p": float,
    "user": str,
    "safety_identifier": str,
    "metadata": dict,
    "moderation": dict,
    "service_tier": str,
    "prompt_cache_key": str,
    "prompt_cache_options": dict,
    "prompt_cache_retention": str,
}
LOGPROBS = "message.output_text.logprobs"
SEALS = "reasoning.encrypted_content"

_STATEFUL = ("previous_response_id", "conversation", "background")
_FIELDS = keys(
    "input instructions max_output_tokens tools tool_choice parallel_tool_calls reasoning text "
    "include top_logprobs store truncation n"
).union(SHARED_FIELDS, _STATEFUL)
_MESSAGE = keys("type status role content")
_CALL = keys("type status call_id name namespace arguments input")
_RESULT = keys("type status call_id output")
_TEXT = keys("type text")
_TEXT_TYPES = ("input_text", "output_text", "text")
_IMAGE = keys("type image_url detail")
_FILE_MEMBERS: tuple[str, ...] = ("file_data", "file_id", "filename", "file_url")


def read(body: Json, trail: Trail) -> tuple[Json, dict[str, Json]]:
    """Returns the chat form, and what each of its tools stands for."""
    for name in _STATEFUL:
        if body.get(name):
            raise _needs_storage(name, name)
    trail.drop_others(body, _FIELDS, "")
    trail.fields |= {
        "max_completion_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "response_format": "text.format",
        "verbosity": "text.verbosity",
    }
    if get(body, "store", bool):
        trail.drop("store")
    # Chat has no place for it, but the response repeats it.
    get(body, "max_tool_calls", int)
    if get(body, "truncation", str) not in (None, "disabled"):
        trail.drop("truncation")
    reasoning, text = get(body, "reasoning", dict) or {}, get(body, "text", dict) or {}
    trail.drop_others(reasoning, keys("effort"), "reasoning")
    trail.drop_others(text, keys("format verbosity"), "text")
    items = _items(body)
    toolbox = Toolbox(body, items, trail)
    chat = present(
        **{name: get(body, name, kind) for name, kind in SHARED_FIELDS.items()},
        messages=_messages(body, items, toolbox, trail),
        max_completion_tokens=body.get("max_output_tokens"),
        reasoning_effort=get(reasoning, "effort", str, "reasoning"),
        response_format=_format(text, trail),
        verbosity=get(text, "verbosity", str, "text"),
        **_logprobs(body, trail),
        **toolbox.fields(body),
    )
    return chat, toolbox.originals


def read_tools(body: Json, trail: Trail) -> Json:
    """The chat form's fields for tools, without the cost of reading the conversation."""
    return Toolbox(body, _items(body), trail).fields(body)


def _needs_storage(what: str, param: str) -> InvalidRequestError:
    message = f"{what} is not supported, because nothing is stored between requests"
    return InvalidRequestError(message, param, code="unsupported_parameter")


def _items(body: Json) -> list[tuple[Json, str]]:
    given = body.get("input")
    if isinstance(given, str):
        return [({"role": "user", "content": given}, "input")]
    items = parts_of(given, "input")
    if not (items or body.get("instructions") or body.get("prompt")):
        fault = "is required" if given is None else "must not be empty"
        raise InvalidRequestError(f"input {fault}", "input")
    return items


def _messages(
    body: Json, items: list[tuple[Json, str]], toolbox: Toolbox, trail: Trail
) -> list[Json]:
    conversation = Conversation(trail)
    if instructions := get(body, "instructions", str):
        conversation.say("system", instructions)
    for item, path in items:
        kind = get(item, "type", str, path)
        if kind is None:
            kind = "item_reference" if "id" in item and "role" not in item else "message"
        if kind == "message":
            _message(item, path, conversation, trail)
        elif kind in ("function_call", "custom_tool_call"):
            trail.drop_others(item, _CALL, path)
            if kind == "function_call":
                arguments = need(item, "arguments", str, path)
            else:
                arguments = custom_arguments(need(item, "input", str, path))
            id = name_of(item, path, "call_id")
            conversation.call(id, toolbox.chat_name(item, path), arguments, path)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            trail.drop_others(item, _RESULT, path)
            conversation.result(
                name_of(item, path, "call_id"), _content(item, "output", path, trail)
            )
        elif kind == "reasoning":
            conversation.think(seals.from_item(item, path, trail))
        elif kind == "item_reference":
            raise _needs_storage(f"{path} (an item_reference)", path)
        elif kind in LOADING_ITEMS:
            trail.drop_others(item, keys("type status tools"), path)
        else:
            trail.drop(path)
    return conversation.messages()


def _message(item: Json, path: str, conversation: Conversation, trail: Trail) -> None:
    trail.drop_others(item, _MESSAGE, path)
    role = need(item, "role", str, path)
    if role in ("user", "system", "developer"):
        conversation.say(role, _content(item, "content", path, trail))
        return
    if role != "assistant":
        raise invalid(f"{path}.role", "user, assistant, system or developer", role)
    turn, content = conversation.turn, item.get("content")
    text = content if isinstance(content, str) else ""
    for part, at in [] if isinstance(content, str) else parts_of(content, f"{path}.content"):
        kind = need(part, "type", str, at)
        if kind in _TEXT_TYPES:
            trail.drop_others(part, _TEXT, at)
            text += need(part, "text", str, at)
        elif kind == "refusal":
            trail.drop_others(part, keys("type refusal"), at)
            turn.refusals.append(need(part, "refusal", str, at))
        else:
            trail.drop(at)
    if text:
        turn.texts.append(f"\n\n{text}" if turn.texts else text)


def _content(item: Json, key: str, path: str, trail: Trail) -> str | list[Json]:
    content: Any = item.get(key)
    if isinstance(content, str):
        return content
    if content is None:
        raise InvalidRequestError(f"{path}.{key} is required", f"{path}.{key}")
    given = parts_of(content, f"{path}.{key}")
    return [part for each, at in given if (part := _part(each, at, trail))]


def _part(part: Json, path: str, trail: Trail) -> Json | None:
    kind = need(part, "type", str, path)
    if kind in _TEXT_TYPES:
        trail.drop_others(part, _TEXT, path)
        return {"type": "text", "text": need(part, "text", str, path)}
    if kind == "input_image" and (url := get(part, "image_url", str, path)):
        trail.drop_others(part, _IMAGE, path)
        image = trail.made(present(url=url, detail=get(part, "detail", str, path)), path)
        return trail.made({"type": "image_url", "image_url": image}, path)
    if kind == "input_file":
        members = _FILE_MEMBERS
        if part.get("file_url") is not None and trail.bends_for_chat():
            members = members[:-1]
        file = present(**{key: get(part, key, str, path) for key in members})
        if file.keys() - {"filename"}:
            trail.drop_others(part, frozenset(("type", *members)), path)
            return trail.made({"type": "file", "file": trail.made(file, path)}, path)
    if kind == "input_audio":
        trail.drop_others(part, keys("type input_audio"), path)
        return trail.made({"type": kind, kind: need(part, kind, dict, path)}, path)
    trail.drop(path)
    return None


def _format(text: Json, trail: Trail) -> Json | None:
    wanted, path = get(text, "format", dict, "text"), "text.format"
    if wanted is None or (kind := need(wanted, "type", str, path)) == "text":
        return None
    if kind == "json_object":
        trail.drop_others(wanted, keys("type"), path)
        return {"type": kind}
    if kind != "json_schema":
        trail.drop(path)
        return None
    trail.drop_others(wanted, keys("type name schema description strict"), path)
    named = present(
        name=get(wanted, "name", str, path) or DEFAULT_FORMAT_NAME,
        schema=need(wanted, "schema", dict, path),
        description=get(wanted, "description", str, path),
        strict=get(wanted, "strict", bool, path),
    )
    return {"type": kind, "json_schema": trail.made(named, path)}


def _logprobs(body: Json, trail: Trail) -> Json:
    top = get(body, "top_logprobs", int)
    wanted = bool(top)
    trail.fields["logprobs"] = "top_logprobs"
    for at, name in enumerate(get(body, "include", list) or ()):
        if name == LOGPROBS:
            wanted, trail.fields["logprobs"] = True, f"include[{at}]"
        elif name != SEALS:
            trail.drop(f"include[{at}]")
    return {"logprobs": True, "top_logprobs": top} if wanted else {}
