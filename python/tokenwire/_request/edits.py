"""How an edit to a request's chat form reaches an upstream of any API.

The chat form of a Messages or Responses request lacks some of what the client sent. So the target's
body is first written from the client's own, and only what the edit changes there is replaced.
"""

from __future__ import annotations

from typing import Any

from tokenwire._native import Conversation, dumps, loads

# These refer to each other, so if one has changed, they are all taken from the edited chat form.
_CONVERSATION = ("messages", "system", "input", "instructions", "tools", "tool_choice")


def write(
    original: Conversation, edited: Conversation, api: str, model: str | None, server: str | None
) -> bytes:
    """The body for an upstream, with the edit applied."""
    body, before, after = (
        loads(each.write(api, model, server)) for each in (original, _unedited(original), edited)
    )
    if _has_other_conversation(before, after):
        for key in _CONVERSATION:
            body.pop(key, None)
            before.pop(key, None)
        original.has_adapted_tools = api == original.api == "responses"
    _apply(body, before, after)
    return dumps(body)


def dropped(
    original: Conversation, edited: Conversation, api: str, server: str | None
) -> list[str]:
    """What `write` leaves out. What only the edit has is named as in the chat form."""
    unedited, paths = _unedited(original), original.dropped(api, server)
    before, after = (loads(each.write(api, None, server)) for each in (unedited, edited))
    if _has_other_conversation(before, after):
        paths += [path for path in original.dropped("chat", None) if path.startswith(_CONVERSATION)]
    earlier = set(unedited.dropped(api, server))
    paths += [path for path in edited.dropped(api, server) if path not in earlier]
    return list(dict.fromkeys(paths))


def _unedited(original: Conversation) -> Conversation:
    return Conversation(original.chat_form(), "chat")


def _has_other_conversation(before: dict[str, Any], after: dict[str, Any]) -> bool:
    return any(before.get(key) != after.get(key) for key in _CONVERSATION)


def _apply(body: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> None:
    """Makes in `body` the changes that turn `before` into `after`."""
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if isinstance(body.get(key), dict) and isinstance(old or new, dict):
            _apply(body[key], old or {}, new or {})
            if not body[key]:
                del body[key]
        elif new is None:
            body.pop(key, None)
        else:
            body[key] = new
