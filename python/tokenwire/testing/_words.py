"""The mock engine's language: a passage to recite, a vocabulary for it and a plain tokenizer."""

from __future__ import annotations

import re

from tokenwire._native import Vocabulary

PASSAGE = (
    " The river leaves the hills in spring and carries fine sand toward the sea."
    " Where the land grows flat the water slows, and the sand begins to settle."
    " Each year a new bank rises, a channel splits, and reeds take root in the mud."
    " Birds follow the reeds, boats follow the fish, and a town grows at the edge of the tide."
)

_PIECE = re.compile(rb" ?\w+|.", re.DOTALL)


def built_in_vocabulary() -> Vocabulary:
    """Ids 0 to 255 are the bytes, so any text has tokens. The passage's words follow."""
    words = dict.fromkeys(piece for piece in _PIECE.findall(PASSAGE.encode()) if len(piece) > 1)
    return Vocabulary.from_bytes([*(bytes([byte]) for byte in range(256)), *words])


class GreedyTokenizer:
    """Takes the longest token within each word. The ids decode to the text, in any vocabulary
    that can spell it, but are not always those that a model's own tokenizer would choose.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._ids = {vocabulary.token_bytes(id): id for id in reversed(range(len(vocabulary)))}
        self._longest = min(max(map(len, self._ids), default=1), 32)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for word in re.findall(rb" ?[\w\x80-\xff]+|[\s\S]", text.encode("utf-8", "replace")):
            start = 0
            while start < len(word):
                end = min(len(word), start + self._longest)
                while (id := self._ids.get(word[start:end])) is None and end > start + 1:
                    end -= 1
                if id is not None:
                    ids.append(id)
                start = end
        return ids
