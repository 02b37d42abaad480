"""Reads a tokenizer's file, or another package's tokenizer without importing that package."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tokenwire._native import Vocabulary

_SENTENCEPIECE_SPACE = "\u2581"


def vocabulary_of(tokenizer: Any) -> Vocabulary:
    """What `Vocabulary.from_tokenizer` does."""
    name, inner = type(tokenizer).__name__, _unwrapped(tokenizer)
    if hasattr(inner, "to_str"):
        return Vocabulary._from_json(name, inner.to_str().encode())
    if hasattr(inner, "decode_stream") and hasattr(inner, "_unpickle"):
        # A compiled tokenizer gives its tokenizer.json only to pickle.
        return Vocabulary._from_json(name, inner.__reduce__()[1][0])
    if hasattr(inner, "id_to_byte_piece"):
        return _from_tekken(inner)
    if hasattr(inner, "decode_single_token_bytes"):
        return _from_tiktoken(inner)
    if hasattr(inner, "is_control"):
        return _from_sentencepiece(inner)
    raise TypeError(
        "tokenizer must be a tokenizers.Tokenizer, a fast tokenizer of transformers, a tiktoken "
        f"Encoding, a SentencePieceProcessor or a tokenizer of mistral_common, not {name}"
    )


def _unwrapped(tokenizer: Any) -> Any:
    """The object that does the decoding for a tokenizer of transformers or of Mistral."""
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    # transformers and vLLM each keep a MistralTokenizer within a class of their own.
    holders = [tokenizer, *(getattr(tokenizer, name, None) for name in ("tokenizer", "mistral"))]
    for holder in holders:
        tokenizer = getattr(holder, "instruct_tokenizer", tokenizer)
    if hasattr(tokenizer, "encode_instruct"):
        tokenizer = tokenizer.tokenizer
    model = getattr(tokenizer, "_model", None)
    return model if hasattr(model, "is_control") else tokenizer


def _from_tiktoken(encoding: Any) -> Vocabulary:
    tokens = {encoding.encode_single_token(token): token for token in encoding.token_byte_values()}
    special = {id: text.encode() for text, id in encoding._special_tokens.items()}
    return Vocabulary.from_bytes(tokens | special, special=list(special))


def _from_tekken(tokenizer: Any) -> Vocabulary:
    special = range(tokenizer.num_special_tokens)
    tokens = [tokenizer.id_to_piece(id).encode() for id in special]
    tokens += map(tokenizer.id_to_byte_piece, range(len(special), tokenizer.n_words))
    return Vocabulary.from_bytes(tokens, special=special)


def _from_sentencepiece(processor: Any) -> Vocabulary:
    tokens, first_forms, special = [], [], []
    for id in range(processor.get_piece_size()):
        piece = processor.id_to_piece(id)
        if processor.is_byte(id):
            token = first = bytes([int(piece[1:-1], 16)])
        elif processor.is_control(id):
            token = first = piece.encode()
            special.append(id)
        elif processor.is_unknown(id):
            token = first = processor.decode([id]).encode()
        else:
            token = first = piece.replace(_SENTENCEPIECE_SPACE, " ").encode()
            # Whether a text loses its first space depends on how the model was trained.
            if piece.startswith(_SENTENCEPIECE_SPACE):
                first = processor.decode([id]).encode()
        tokens.append(token)
        first_forms.append(first)
    return Vocabulary._from_forms(tokens, first_forms, special)


# The pattern of a file's name, what such a file is, and how to make a vocabulary from it.
_OTHER_FORMATS = (
    (
        "*tekken*.json",
        "Mistral's Tekken tokenizer",
        "load it with mistral_common's MistralTokenizer.from_file and pass that to "
        "Vocabulary.from_tokenizer",
    ),
    (
        "*.gguf",
        "a GGUF model",
        "use the tokenizer.json of the model that it was made from, or pass the bytes of its "
        "tokens to Vocabulary.from_bytes, with strip_leading_space=True for a SentencePiece one",
    ),
    (
        "*.model*",
        "a SentencePiece or tiktoken model",
        "load it as a sentencepiece.SentencePieceProcessor or a tiktoken.Encoding and pass that to "
        "Vocabulary.from_tokenizer",
    ),
)


def read_file(path: str | os.PathLike[str]) -> tuple[str, bytes]:
    """The file's name for messages, and its text as UTF-8."""
    file = Path(path)
    if file.is_dir():
        others = (each for pattern, *_ in _OTHER_FORMATS for each in sorted(file.glob(pattern)))
        file = own if (own := file / "tokenizer.json").exists() else next(others, own)
    with file.open("rb") as opened:
        start = opened.read(1024)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError(f"{file}: this is a Git LFS pointer; run `git lfs pull`")
        _refuse_other_format(file, start)
        text = start + opened.read()
    encoding = json.detect_encoding(text)
    try:
        # UTF-8 is decoded only to check it, since the core would replace what is invalid.
        decoded = text.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{file}: {error}; the file is damaged or was not saved as UTF-8"
        ) from None
    return str(file), text if encoding.startswith("utf-8") else decoded.encode()


def _refuse_other_format(file: Path, start: bytes) -> None:
    # A tokenizer.json may have any name. Tekken's file is JSON too, but starts with its config.
    text = start.decode(json.detect_encoding(start), errors="replace").lstrip()
    if text.startswith("{") and not text[1:].lstrip().startswith('"config"'):
        return
    for pattern, kind, advice in _OTHER_FORMATS:
        if file.match(pattern):
            raise ValueError(f"{file}: this is {kind}, not a tokenizer.json; {advice}")
