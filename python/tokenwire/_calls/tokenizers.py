"""Reads a tokenizer's file, or another package's tokenizer without importing that package."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# The bytes of the tokens, the special ids, and any other bytes that tokens have at a text's start.
Tokens = tuple[list[bytes] | dict[int, bytes], list[int], list[bytes] | None]

_SENTENCEPIECE_SPACE = "\u2581"
_WHAT_TO_DO = (
    "Vocabulary.from_file reads a tokenizer.json, which with Git LFS needs `git lfs pull`. "
    "Load another format with its own package, such as SentencePieceProcessor, tiktoken or "
    "MistralTokenizer.from_file, and pass that to from_tokenizer. Pass the tokens of a GGUF model "
    "to from_bytes, with strip_leading_space=True if they are SentencePiece's"
)


def read_file(path: str | os.PathLike[str], load: Callable[[str, bytes], T]) -> T:
    """Gives `load` the name of a tokenizer.json, or of the one in a folder, and its UTF-8."""
    file = Path(path)
    if file.is_dir() and not (file := file / "tokenizer.json").exists():
        raise FileNotFoundError(f"{file} does not exist. {_WHAT_TO_DO}")
    try:
        with file.open("rb") as opened:
            data = opened.read(1024)
            encoding = json.detect_encoding(data)
            # The start of anything else is enough to refuse it, and it may be a whole model.
            if data.decode(encoding, "replace").lstrip()[:1] in ("{", ""):
                data += opened.read()
        text = data.decode(encoding)
        return load(str(file), data if encoding == "utf-8" else text.encode())
    except UnicodeError as error:
        raise ValueError(f"{file}: {error}, so this is not UTF-8. {_WHAT_TO_DO}") from None
    except ValueError as error:
        raise ValueError(f"{error}. {_WHAT_TO_DO}") from None


def read_tokenizer(tokenizer: Any) -> bytes | Tokens:
    """The tokenizer.json of another package's tokenizer, or else its tokens."""
    name, inner = type(tokenizer).__name__, _unwrapped(tokenizer)
    if hasattr(inner, "to_str"):
        return str(inner.to_str()).encode()
    if hasattr(inner, "decode_stream") and hasattr(inner, "_unpickle"):
        # A compiled tokenizer gives its tokenizer.json only to pickle.
        return bytes(inner.__reduce__()[1][0])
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


def _from_tiktoken(encoding: Any) -> Tokens:
    tokens = {encoding.encode_single_token(token): token for token in encoding.token_byte_values()}
    special = {id: text.encode() for text, id in encoding._special_tokens.items()}
    return tokens | special, list(special), None


def _from_tekken(tokenizer: Any) -> Tokens:
    special = range(tokenizer.num_special_tokens)
    tokens = [tokenizer.id_to_piece(id).encode() for id in special]
    tokens += map(tokenizer.id_to_byte_piece, range(len(special), tokenizer.n_words))
    return tokens, list(special), None


def _from_sentencepiece(processor: Any) -> Tokens:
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
    return tokens, special, first_forms
