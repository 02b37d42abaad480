"""What a translation leaves behind, by its path in the body as the client sent it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tokenwire._request.members import Json, join

if TYPE_CHECKING:
    from tokenwire._request.seals import Thought

# Longer than any path that has others inside it, however long a client makes its own keys.
_DEEPEST = 200
_STEP = re.compile(r"[.\[]")


class Trail:
    """The record of one translation, which a reader and then a writer add to.

    A writer sees only the chat form. So a reader notes where each object that it makes came from,
    and the writer's losses are then named as the client would name them.
    """

    __slots__ = ("_origins", "bent", "dropped", "fields", "target", "thoughts")

    def __init__(self, target: str) -> None:
        self.target = target
        self.dropped: list[str] = []
        # The chat fields where a reader changed something that the third API takes as it was.
        self.bent: set[str] = set()
        # The client's path for each top-level chat field that it names differently.
        self.fields: dict[str, str] = {}
        # The reasoning of each assistant message that a reader made, by the message's `id()`.
        self.thoughts: dict[int, list[Thought]] = {}
        # Holding each object keeps its `id()` from being used again.
        self._origins: dict[int, tuple[Json, str]] = {}

    def made(self, value: Json, origin: str) -> Json:
        self._origins[id(value)] = value, origin
        return value

    def bends_for_chat(self, field: str = "messages") -> bool:
        """Asked by a reader that has met something which chat alone cannot take as it is."""
        self.bent.add(field)
        return self.target == "chat"

    def drop(self, path: str) -> None:
        self.dropped.append(path)

    def drop_field(self, name: str) -> None:
        """Drops a top-level field of the chat form."""
        self.dropped.append(self.fields.get(name, name))

    def drop_made(self, value: Json, path: str, key: str = "") -> None:
        """Drops an object of the chat form, which is at `path` there, or one of its members."""
        self.dropped.append(join(self._origins.get(id(value), (value, path))[1], key))

    def drop_others(self, value: Json, carried: frozenset[str], path: str) -> None:
        """Drops each member that is not carried, unless it says nothing."""
        if not carried.issuperset(value):
            for key, member in value.items():
                if key not in carried and member is not None and member != []:
                    self.drop_made(value, path, str(key))

    def outermost(self) -> list[str]:
        """Each dropped path once, without those inside another."""
        paths = dict.fromkeys(self.dropped)
        return [
            path
            for path in paths
            if not any(path[: step.start()] in paths for step in _STEP.finditer(path, 0, _DEEPEST))
        ]


class QuietTrail(Trail):
    """Skips the search for losses, which only `dropped` needs."""

    __slots__ = ()

    def made(self, value: Json, origin: str) -> Json:
        return value

    def drop_others(self, value: Json, carried: frozenset[str], path: str) -> None:
        pass


def keys(names: str) -> frozenset[str]:
    return frozenset(names.split())
