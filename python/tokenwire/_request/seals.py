"""Reasoning that a client sends back, and the seals that only their issuer can check.

A seal is a signature or an encrypted payload. One that reached a client of another API did so in an
envelope, which the core's `dialect::turns::seal` writes and this module opens.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

from tokenwire import _native
from tokenwire._errors import LimitExceededError
from tokenwire._request.members import Json, get, need, objects, present
from tokenwire._request.trail import Trail, keys

ANTHROPIC = "anthropic-claude-v1"
OPENAI = "openai-responses-v1"
GEMINI = "google-gemini-v1"

_ENVELOPE = "tokenwire1:"
_SEAL_MEMBERS = ("format", "id", "signature", "data")
_THINKING = keys("type thinking signature data")
_REASONING = keys("type id status summary content encrypted_content")


@dataclass(slots=True)
class Thought:
    """One block of reasoning with at most one seal. `paths` are where the client put it."""

    paths: list[str]
    text: str = ""
    format: str = ""
    id: str = ""
    signature: str = ""
    data: str = ""

    @property
    def is_sealed(self) -> bool:
        return bool(self.signature or self.data)

    @property
    def takes_text(self) -> bool:
        """Whether text can belong to this seal. Anthropic's redacted thinking has none."""
        return bool(self.signature or (self.data and self.format != ANTHROPIC))


def is_envelope(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value.startswith(_ENVELOPE)


def _opened(envelope: str, path: str, trail: Trail) -> list[Thought]:
    """The seals in an envelope. A damaged one is dropped, so that the conversation can go on."""
    try:
        details = _native.loads(base64.b64decode(envelope[len(_ENVELOPE) :], validate=True))
        seals = [
            Thought([path], "", *(get(detail, key, str) or "" for key in _SEAL_MEMBERS))
            for detail, _ in objects(details, path)
        ]
    except (ValueError, LimitExceededError):
        trail.drop(path)
        return []
    return [each for seal in seals if seal.is_sealed for each in _unwrapped(seal, trail)]


def _unwrapped(seal: Thought, trail: Trail) -> list[Thought]:
    """Gateways in a row put one envelope in another."""
    value = seal.signature or seal.data
    return _opened(value, seal.paths[0], trail) if is_envelope(value) else [seal]


def add(thoughts: list[Thought], thought: Thought, trail: Trail) -> None:
    """Adds a block to a turn's reasoning. A seal with no text takes the unsigned text before it."""
    seals = _unwrapped(thought, trail) if thought.is_sealed else []
    owner = next((seal for seal in seals if seal.takes_text), None)
    if thought.text and owner:
        owner.text = thought.text
    elif thought.text or not seals:
        thoughts.append(Thought(thought.paths, thought.text))
    elif owner:
        start = len(thoughts)
        while start and not thoughts[start - 1].is_sealed:
            start -= 1
        earlier, thoughts[start:] = thoughts[start:], []
        owner.text = "".join(each.text for each in earlier)
        owner.paths = [path for each in earlier for path in each.paths] + owner.paths
    thoughts += seals


def from_block(block: Json, path: str, trail: Trail) -> Thought:
    """Reads a `thinking` or `redacted_thinking` block of Messages."""
    trail.drop_others(block, _THINKING, path)
    if block.get("type") == "redacted_thinking":
        return Thought([path], format=ANTHROPIC, data=need(block, "data", str, path))
    signature = get(block, "signature", str, path) or ""
    return Thought([path], get(block, "thinking", str, path) or "", ANTHROPIC, signature=signature)


def from_item(item: Json, path: str, trail: Trail) -> Thought:
    """Reads a `reasoning` item of Responses."""
    trail.drop_others(item, _REASONING, path)
    summary, content = (
        "\n\n".join(
            need(part, "text", str, at) for part, at in objects(item.get(key), f"{path}.{key}")
        )
        for key in ("summary", "content")
    )
    if content and summary and summary != content:
        trail.drop(f"{path}.summary")
    data = get(item, "encrypted_content", str, path) or ""
    id = get(item, "id", str, path) or ""
    if id and not data:
        trail.drop(f"{path}.id")
    return Thought([path], content or summary, OPENAI, id, data=data)


def from_message(message: Json, path: str, trail: Trail) -> list[Thought]:
    """Reads the reasoning of a chat message, in OpenRouter's, LiteLLM's or the plain form."""
    thoughts: list[Thought] = []
    for detail, at in objects(message.get("reasoning_details"), f"{path}.reasoning_details"):
        text = get(detail, "text", str, at) or get(detail, "summary", str, at) or ""
        seal = (get(detail, key, str, at) or "" for key in _SEAL_MEMBERS)
        add(thoughts, Thought([at], text, *seal), trail)
    for key, read in (("thinking_blocks", from_block), ("reasoning_items", from_item)):
        seen = {each.signature or each.data for each in thoughts}
        for value, at in objects(message.get(key), f"{path}.{key}"):
            thought = read(value, at, trail)
            if (thought.signature or thought.data) not in seen:
                add(thoughts, thought, trail)
    for key in ("reasoning_content", "reasoning"):
        if plain := message.get(key):
            _add_plain(thoughts, plain, f"{path}.{key}")
    return thoughts


def _add_plain(thoughts: list[Thought], text: Any, path: str) -> None:
    """The plain field usually repeats the blocks' text, and then shares their fate."""
    with_text = [each for each in thoughts if each.text]
    owner = next((each for each in thoughts if each.takes_text), None)
    if not isinstance(text, str):
        thoughts.append(Thought([path]))
    elif with_text and "".join(text.split()) == "".join(
        word for each in with_text for word in each.text.split()
    ):
        for each in with_text:
            each.paths = [*each.paths, path]
    elif owner and not with_text:
        owner.text, owner.paths = text, [*owner.paths, path]
    else:
        thoughts.append(Thought([path], text))


def to_block(thought: Thought) -> Json | None:
    """The block for Messages, if Anthropic sealed this reasoning."""
    if thought.format != ANTHROPIC or not thought.is_sealed:
        return None
    if thought.signature:
        return {"type": "thinking", "thinking": thought.text, "signature": thought.signature}
    return {"type": "redacted_thinking", "data": thought.data}


def to_item(thought: Thought) -> Json | None:
    """The item for Responses, if OpenAI sealed this reasoning."""
    if thought.format != OPENAI or not thought.data:
        return None
    summary = [{"type": "summary_text", "text": thought.text}] if thought.text else []
    return present(
        type="reasoning", id=thought.id or None, summary=summary, encrypted_content=thought.data
    )


def written(
    thoughts: list[Thought], write: Callable[[Thought], Json | None], trail: Trail
) -> list[Json]:
    """Writes the reasoning that the target's owner sealed, and drops the rest."""
    values = []
    for thought in thoughts:
        if value := write(thought):
            values.append(value)
        else:
            trail.dropped += thought.paths
    return values


def to_details(thoughts: list[Thought]) -> list[Json]:
    """OpenRouter's `reasoning_details`, where each seal names its issuer."""
    details: list[Json] = []
    for thought in thoughts:
        issuer = present(id=thought.id or None, format=thought.format or None)
        if thought.signature:
            signed = {"text": thought.text, "signature": thought.signature}
            details.append({"type": "reasoning.text", **signed, **issuer})
        elif thought.text and thought.format == OPENAI:
            details.append({"type": "reasoning.summary", "summary": thought.text, **issuer})
        elif thought.text:
            details.append(
                present(type="reasoning.text", text=thought.text, format=thought.format or None)
            )
        if thought.data:
            details.append({"type": "reasoning.encrypted", "data": thought.data, **issuer})
    for index, detail in enumerate(details):
        detail["index"] = index
    return details


def put_in_message(thoughts: list[Thought], message: Json) -> None:
    """Gives a chat message its reasoning in each form that some upstream requires."""
    if text := "".join([thought.text for thought in thoughts]):
        message["reasoning_content"] = text
    if any(thought.is_sealed for thought in thoughts):
        message["reasoning_details"] = to_details(thoughts)
    gemini = [thought for thought in thoughts if thought.format == GEMINI]
    if gemini and (calls := [call for call, _ in objects(message.get("tool_calls"), "tool_calls")]):
        by_id = {str(call.get("id")): call for call in calls}
        # Gemini signs the first call of a turn, so a seal that names no call falls to that one.
        for thought in sorted(gemini, key=lambda each: each.id not in by_id):
            google = {"thought_signature": thought.data or thought.signature}
            by_id.get(thought.id, calls[0]).setdefault("extra_content", {"google": google})
