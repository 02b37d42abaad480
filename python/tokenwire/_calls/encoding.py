"""Encodes text with the `tokenizers` package, behind the core's cache of segments."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tokenwire._calls.extras import require_extra
from tokenwire._native import Encoder
from tokenwire._types.limits import Limits

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A list, or an array where `tokenizers` gives one, which saves making an int for each token.
_Ids = Sequence[int]
_EncodeBatch = Callable[[Sequence[str], bool], list[_Ids]]


def as_ids(buffer: bytearray) -> NDArray[np.int64]:
    import numpy as np

    return np.frombuffer(buffer, np.int64)


class TextEncoder:
    """Gives the ids that `tokenizers` gives, and encodes only what it has not seen before."""

    def __init__(self, tokenizer_json: str, limits: Limits) -> None:
        require_extra("prompts", "tokenizers")
        tokenizer = _Tokenizer(tokenizer_json)
        self.special_ids, self.added = tokenizer.special_ids, tokenizer.added_texts
        # What the tokenizer puts before and after a text unless it is told not to, such as BOS.
        self.around = tokenizer.around()
        self.native = tokenizer.encoder(limits.prompt_cache_bytes)

    def encode(self, text: str, salt: str = "") -> NDArray[np.int64]:
        """The ids of a text whose special tokens are meant."""
        return as_ids(self.native.encode(text, salt))


class _Tokenizer:
    """Encodes segments, in which special tokens are plain text."""

    def __init__(self, tokenizer_json: str) -> None:
        self._json = tokenizer_json
        # A segment that is not the first gets this token before it, which is then cut off again.
        # Some tokenizers add a space only at the very start.
        self._stand_in = f"<{secrets.token_hex(12)}>"
        self._encode, self._encode_whole = _load(tokenizer_json, self._stand_in)
        described = json.loads(tokenizer_json)
        self._added = described.get("added_tokens") or []
        self.special_ids = {it["content"]: it["id"] for it in self._added if it.get("special")}
        self.added_texts = [it["content"] for it in self._added]
        model = described["model"]
        unknown = {model.get("unk_id"), self.special_ids.get(model.get("unk_token"))}
        self._control = frozenset(self.special_ids.values()) - unknown

    def around(self) -> tuple[list[int], list[int]]:
        [ids], [[stand_in]] = (
            [[*map(int, it)] for it in self._encode([self._stand_in], adds)]
            for adds in (True, False)
        )
        return ids[: ids.index(stand_in)], ids[ids.index(stand_in) + 1 :]

    def encoder(self, cache_bytes: int) -> Encoder:
        flags = ("special", "lstrip", "rstrip")
        added: Any = [
            (it["content"], it["id"], *(bool(it.get(flag)) for flag in flags)) for it in self._added
        ]
        # A few special tokens match only as whole words, or only after text is normalized.
        odd = ("single_word", "normalized", "lstrip", "rstrip")
        doubtful = [
            it["content"] for it in self._added if it.get("special") and any(map(it.get, odd))
        ]
        trial = Encoder(added, self._encode_segments, True, 0)
        texts = [
            f"{before}{token}{after}"
            for token in doubtful[:256]
            for before, after in [
                ("a", "b"),
                ("a ", " b"),
                ("", "b"),
                ("a\n\n", "\n\nb"),
                ("a\t", ""),
            ]
        ]
        cuts = not texts or all(
            [*whole] == [*as_ids(trial.encode(text, ""))]
            for text, whole in zip(texts, self._encode_whole(texts, False), strict=True)
        )
        return Encoder(added, self._encode_segments, cuts, cache_bytes)

    def _encode_segments(self, segments: list[tuple[str, str, bool]]) -> list[_Ids]:
        if segments[0][1] == "whole":
            return self._encode_whole([segments[0][0]], False)
        found = self._encode_plain([(text, place == "first") for text, place, _ in segments])
        for at, (text, place, spells_special) in enumerate(segments):
            if spells_special and not self._control.isdisjoint(found[at]):
                # A Unigram model has special tokens among its pieces too, so they are cut apart.
                pieces = self._special.split(text)
                pieces = [each for at, it in enumerate(pieces) for each in (it if at % 2 else [it])]
                parts = [(it, place == "first" and at == 0) for at, it in enumerate(pieces) if it]
                found[at] = [id for ids in self._encode_plain(parts) for id in ids]
        return found

    def _encode_plain(self, texts: list[tuple[str, bool]]) -> list[_Ids]:
        given = [text if is_first else self._stand_in + text for text, is_first in texts]
        found = zip(self._encode(given, False), texts, strict=True)
        return [ids if is_first else ids[1:] for ids, (_, is_first) in found]

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, self.special_ids))})")


def _load(tokenizer_json: str, stand_in: str) -> tuple[_EncodeBatch, _EncodeBatch]:
    """Two functions, to which special tokens are plain text and tokens. The argument after the
    texts says whether BOS and the like are added."""
    import numpy as np
    import tokenizers

    def load() -> Any:
        try:
            tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        except Exception as error:
            raise ValueError(f"tokenizers cannot read tokenizer.json: {error}") from None
        tokenizer.add_tokens([tokenizers.AddedToken(stand_in, normalized=False)])
        return tokenizer

    tokenizer = load()
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        compiled = tokenizer.compile()
        from_dlpack: Any = np.from_dlpack

        def encoding(is_plain: bool) -> _EncodeBatch:
            return lambda texts, adds: [
                from_dlpack(it.ids_dlpack)
                for it in compiled.encode_batch(
                    texts, add_special_tokens=adds, encode_special_tokens=is_plain
                )
            ]

        return encoding(True), encoding(False)

    # Before 1.0 the choice is an attribute, so each function needs a tokenizer of its own.
    loaded = {True: tokenizer}

    def encode(is_plain: bool, texts: Sequence[str], adds: bool) -> list[_Ids]:
        if is_plain not in loaded:
            loaded[is_plain] = _unpadded(load())
        return [it.ids for it in loaded[is_plain].encode_batch_fast(texts, add_special_tokens=adds)]

    _unpadded(tokenizer).encode_special_tokens = True
    return lambda *given: encode(True, *given), lambda *given: encode(False, *given)


def _unpadded(tokenizer: Any) -> Any:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
