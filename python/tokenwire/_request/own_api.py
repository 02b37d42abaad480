"""A request for an upstream of the client's own API: the body as it came, without envelopes."""

from __future__ import annotations

from collections.abc import Callable

from tokenwire._request import seals
from tokenwire._request.members import Json, copied, objects
from tokenwire._request.trail import QuietTrail, Trail

_CHAT_LISTS = ("reasoning_details", "thinking_blocks", "reasoning_items")


def write(api: str, body: Json, trail: Trail) -> Json:
    if api == "responses" and not isinstance(given := body.get("input"), str):
        if any(map(_has_envelope, given or ())):
            items = objects(given, "input")
            return body | {"input": _opened(items, seals.from_item, seals.to_item, trail)}
    elif api in ("messages", "chat"):
        reopen = _anthropic_message if api == "messages" else _chat_message
        messages = [reopen(each, at, trail) for each, at in objects(body["messages"], "messages")]
        return body | {"messages": [message for message in messages if message is not None]}
    return body


def _has_envelope(value: object) -> bool:
    return isinstance(value, dict) and seals.is_envelope(
        value.get("signature") or value.get("data") or value.get("encrypted_content")
    )


def _anthropic_message(message: Json, path: str, trail: Trail) -> Json | None:
    """`None` if nothing is left of the message, since Anthropic refuses an empty one."""
    content = message["content"]
    if isinstance(content, str) or not any(map(_has_envelope, content)):
        return message
    blocks = _opened(objects(content, f"{path}.content"), seals.from_block, seals.to_block, trail)
    return message | {"content": blocks} if blocks else None


def _chat_message(message: Json, path: str, trail: Trail) -> Json:
    if message.keys().isdisjoint(_CHAT_LISTS):
        return message
    lists = [value for key in _CHAT_LISTS if isinstance(value := message.get(key), list)]
    if not any(_has_envelope(each) for values in lists for each in values):
        return message
    opened: Json = {key: copied(value) for key, value in message.items() if key not in _CHAT_LISTS}
    seals.put_in_message(seals.from_message(message, path, trail), opened)
    return opened


def _opened(
    values: list[tuple[Json, str]],
    read: Callable[[Json, str, Trail], seals.Thought],
    write: Callable[[seals.Thought], Json | None],
    trail: Trail,
) -> list[Json]:
    """Replaces the reasoning that has an envelope by what this API's owner sealed, if anything."""
    kinds = ("reasoning",) if read is seals.from_item else ("thinking", "redacted_thinking")
    # What a reader could not carry is no loss here, where all other members stay as they are.
    unused = QuietTrail(trail.target)
    turns: list[list[seals.Thought]] = [[]]
    enveloped = set()
    for value, path in values:
        kind = str(value.get("type"))
        if kind in kinds:
            seals.add(turns[-1], read(value, path, unused), unused)
            if _has_envelope(value):
                enveloped.add(path)
        elif kind.endswith("_output") or value.get("role") not in (None, "assistant"):
            turns.append([])
    replaced: dict[str, list[Json]] = {}
    for thought in (thought for turn in turns for thought in turn):
        if not enveloped.isdisjoint(thought.paths):
            for path in thought.paths:
                replaced.setdefault(path, [])
            replaced[thought.paths[0]] += seals.written([thought], write, trail)
    return [each for value, path in values for each in replaced.get(path, (value,))]
