"""Finds a tokenizer.json's text. Each function returns a name for messages, and UTF-8."""

import json
import os
from pathlib import Path
from typing import Any


def read_file(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    file = Path(path)
    if file.is_dir():
        file /= "tokenizer.json"
    text = file.read_bytes()
    if text.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file}: this is a Git LFS pointer; run `git lfs pull`")
    try:
        return str(file), text.decode(json.detect_encoding(text)).encode()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{file}: {error}; the file is damaged or was not saved as UTF-8"
        ) from None


def read_tokenizer(tokenizer: Any) -> tuple[str, bytes]:
    name = type(tokenizer).__name__
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise TypeError(
            "tokenizer must be a tokenizers.Tokenizer (before compile()) or a fast tokenizer of "
            f"transformers, not {name}"
        )
    return name, backend.to_str().encode()
