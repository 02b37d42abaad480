"""Finds the text of a tokenizer.json, and says what to do about a tokenizer in another format."""

import json
import os
from pathlib import Path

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
