"""The special tokens that vLLM's parser engine drops.

A parser that is built on that engine turns `skip_special_tokens` off, to see its markers, and then
drops the other special tokens by itself. It knows only those that `all_special_tokens` lists.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any

from tokenwire._native import Vocabulary


def is_on_engine(part: Any) -> bool:
    """Whether a class of reasoning parser or tool parser is built on the engine."""
    return hasattr(part, "_parser_engine_cls")


def dropped_tokens(parser: Any, tokenizer: Any) -> dict[int, str]:
    """The id and text of each token that a server's parser class drops."""
    parts = (parser.reasoning_parser_cls, parser.tool_parser_cls) if parser else ()
    engines = [part._parser_engine_cls for part in parts if is_on_engine(part)]
    if not engines:
        return {}
    markers: set[str] = set()
    for engine in engines:
        config = engine(tokenizer).parser_engine_config
        markers.update(
            config.token_id_terminals.values(), config.terminal_literals, config.preserve_tokens
        )
    special = zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True)
    return {id: text for id, text in special if text not in markers}


def vocabulary_hiding(ids: Collection[int], tokenizer: Any) -> Vocabulary:
    """A vocabulary in which `skip_special_tokens` hides just these tokens."""
    # Mistral's tokenizer has no tokenizer.json, and lists every special token that it has.
    if not hasattr(tokenizer, "backend_tokenizer"):
        return Vocabulary.from_tokenizer(tokenizer)
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    for token in description["added_tokens"]:
        token["special"] = token["id"] in ids
    return Vocabulary._from_json(type(tokenizer).__name__, json.dumps(description).encode())


def can_overlap(stops: Sequence[str], token: str) -> bool:
    """Whether a stop string could match some of a token's text."""
    return any(
        stop in token or token in stop or _runs_into(stop, token) or _runs_into(token, stop)
        for stop in stops
    )


def _runs_into(first: str, second: str) -> bool:
    """Whether `first` ends with the start of `second`."""
    at = max(len(first) - len(second), 0)
    while (at := first.find(second[0], at)) >= 0:
        if second.startswith(first[at:]):
            return True
        at += 1
    return False
