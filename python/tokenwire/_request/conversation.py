"""Builds chat's messages from the blocks or items of another API."""

from __future__ import annotations

from tokenwire._request import seals
from tokenwire._request.members import Json
from tokenwire._request.trail import Trail


class _Turn:
    """One assistant message and the results of its calls, which chat wants right after it."""

    __slots__ = ("calls", "media", "refusals", "results", "texts", "thoughts")

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.refusals: list[str] = []
        self.thoughts: list[seals.Thought] = []
        self.calls: list[Json] = []
        self.results: list[Json] = []
        self.media: list[Json] = []


class Conversation:
    """All that the assistant says between two messages of others becomes one message."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._entries: list[Json | _Turn] = []
        self._open: _Turn | None = None
        self._callers: dict[str, _Turn] = {}

    @property
    def turn(self) -> _Turn:
        """The assistant's current turn, which begins if none is open."""
        if self._open is None:
            self._open = _Turn()
            self._entries.append(self._open)
        return self._open

    def say(self, role: str, content: str | list[Json]) -> None:
        """Adds a message that is not the assistant's."""
        self._open = None
        if not isinstance(content, str):
            if len(content) == 1 and "text" in content[0]:
                content = content[0]["text"]
            elif (role != "user" or not content) and all("text" in part for part in content):
                content = "\n\n".join([part["text"] for part in content])
        self._entries.append({"role": role, "content": content})

    def think(self, thought: seals.Thought) -> None:
        seals.add(self.turn.thoughts, thought, self._trail)

    def call(self, id: str, name: str, arguments: str, path: str) -> None:
        function = self._trail.made({"name": name, "arguments": arguments}, path)
        turn = self._callers[id] = self.turn
        turn.calls.append({"id": id, "type": "function", "function": function})

    def result(self, id: str, content: str | list[Json]) -> None:
        turn = self._callers.pop(id, None) or self.turn
        self._open = None
        if not isinstance(content, str):
            media = [part for part in content if part["type"] != "text"]
            if not media or self._trail.bends_for_chat():
                # Chat's results are text alone, so their media follow in a user message.
                turn.media += media
                content = "\n".join([part["text"] for part in content if part["type"] == "text"])
        turn.results.append({"role": "tool", "tool_call_id": id, "content": content})

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        for entry in self._entries:
            if not isinstance(entry, _Turn):
                messages.append(entry)
                continue
            if entry.texts or entry.calls or entry.thoughts or entry.refusals:
                messages.append(self._assistant(entry))
            messages += entry.results
            if entry.media:
                messages.append({"role": "user", "content": entry.media})
        # An engine may count on one message, even if chat can carry nothing that was said.
        return messages or [{"role": "user", "content": ""}]

    def _assistant(self, turn: _Turn) -> Json:
        message: Json = {"role": "assistant", "content": "".join(turn.texts)}
        if turn.refusals:
            message["refusal"] = "".join(turn.refusals)
        if turn.calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = turn.calls
        if turn.thoughts and self._trail.target == "chat":
            seals.put_in_message(turn.thoughts, message)
        elif turn.thoughts:
            self._trail.thoughts[id(message)] = turn.thoughts
        return message
