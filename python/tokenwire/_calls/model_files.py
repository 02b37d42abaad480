"""Reads what a prompt needs from a model's folder, as Hugging Face lays it out."""

from __future__ import annotations

import errno
import json
import os
from pathlib import Path
from typing import Any

from tokenwire._calls.extras import require_extra

_TOOL_USE = "additional_chat_templates/tool_use.jinja"
_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    _TOOL_USE,
    "config.json",
    "generation_config.json",
]
# A tokenizer with no limit of its own has a huge number in its place.
_LONGEST_CONTEXT = 1 << 31


class ModelFiles:
    """A model's small files. Its weights are never read or fetched."""

    def __init__(self, name_or_folder: str | os.PathLike[str], revision: str | None) -> None:
        self.folder = _folder(name_or_folder, revision)
        self.tokenizer_json = read_text(self.folder / "tokenizer.json")
        self._tokenizer = self._json("special_tokens_map.json") | self._json(
            "tokenizer_config.json"
        )
        self._generation = self._json("generation_config.json")
        config = self._json("config.json")
        inner = config.get("text_config")
        self._configs = [config, inner if isinstance(inner, dict) else {}]

    def _json(self, name: str) -> dict[str, Any]:
        if not (path := self.folder / name).exists():
            return {}
        try:
            read = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
        if not isinstance(read, dict):
            raise ValueError(f"{path} must hold a JSON object")
        return read

    def templates(self) -> tuple[str, str]:
        """The template for requests without tools, and the one for those with tools."""
        named: dict[Any, Any]
        if (path := self.folder / "chat_template.jinja").exists():
            named = {"default": read_text(path)}
            if (self.folder / _TOOL_USE).exists():
                named["tool_use"] = read_text(self.folder / _TOOL_USE)
        else:
            given = (self._json("chat_template.json") | self._tokenizer).get("chat_template")
            listed = given if isinstance(given, list) else [{"name": "default", "template": given}]
            named = {it.get("name"): it.get("template") for it in listed if isinstance(it, dict)}
        usual = named.get("default") or named.get("tool_use")
        if not usual or not all(isinstance(it, str) for it in named.values()):
            fault = "there is no chat template in tokenizer_config.json, and no file"
            raise FileNotFoundError(errno.ENOENT, fault, str(path))
        return usual, named.get("tool_use") or usual

    def named_tokens(self) -> dict[str, str]:
        """`bos_token` and the like, which a template gets as variables."""
        extra = self._tokenizer.get("extra_special_tokens")
        given = self._tokenizer | (extra if isinstance(extra, dict) else {})
        texts = {
            name: it.get("content") if isinstance(it, dict) else it
            for name, it in given.items()
            if name.endswith("_token")
        }
        return {name: text for name, text in texts.items() if isinstance(text, str)}

    def end_ids(self) -> list[int]:
        """The ids that end an answer, as the model's configuration lists them."""
        for config in (self._generation, *self._configs):
            given: Any = config.get("eos_token_id")
            if ids := [
                it for it in (given if isinstance(given, list) else [given]) if _is_count(it)
            ]:
                return ids
        return []

    def context_length(self) -> int | None:
        keys = ("max_position_embeddings", "n_positions", "max_sequence_length", "seq_length")
        lengths = [config.get(key) for config in self._configs for key in keys]
        lengths.append(self._tokenizer.get("model_max_length"))
        return next((it for it in lengths if it and _is_count(it) and it < _LONGEST_CONTEXT), None)


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8: {error}") from None


def _folder(name_or_folder: str | os.PathLike[str], revision: str | None) -> Path:
    name, path = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
    if path.is_dir():
        return path
    is_name = isinstance(name_or_folder, str) and name.count("/") < 2 and name[:1].isalnum()
    if path.exists() or not is_name:
        raise FileNotFoundError(errno.ENOENT, "there is no such folder", name)
    require_extra("prompts", "huggingface_hub")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, revision=revision, allow_patterns=_FILES))
