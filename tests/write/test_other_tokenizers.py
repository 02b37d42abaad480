"""Vocabularies from other packages' tokenizers, each held to that package's own decoding."""

import pickle
import random
from pathlib import Path

import mistral_common
import pytest
import sentencepiece
import tiktoken
import tokenizers
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import tokenwire as tw
from support import tokenizer_file

MISTRAL_FILES = Path(mistral_common.__file__).parent / "data"
SENTENCEPIECE = str(MISTRAL_FILES / "mistral_instruct_tokenizer_240323.model.v3")
TEKKEN = str(MISTRAL_FILES / "tekken_240911.json")
TEXTS = ["Hello, world", "  two spaces", "\nnaïve 水 🍵𓀀\tend ", ""]


def with_sentencepiece():
    processor = sentencepiece.SentencePieceProcessor(model_file=SENTENCEPIECE)
    return processor, processor.encode, processor.decode, 4


def with_mistral(path):
    tokenizer = MistralTokenizer.from_file(path)
    inner = tokenizer.instruct_tokenizer.tokenizer
    return tokenizer, lambda text: inner.encode(text, bos=True, eos=True), inner.decode, 4


def with_tiktoken():
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"He": 256, b"ll": 257, b" w": 258}
    encoding = tiktoken.Encoding(
        "small", pat_str=r" ?\S+|\s", mergeable_ranks=ranks, special_tokens={"<|end|>": 300}
    )
    return (
        encoding,
        encoding.encode,
        lambda ids: encoding.decode([id for id in ids if id != 300]),
        300,
    )


def with_compiled_tokenizers():
    compiled = tokenizers.Tokenizer.from_file(
        tokenizer_file("HuggingFaceTB/SmolLM2-135M-Instruct")
    ).compile()
    return compiled, lambda text: list(compiled.encode(text).ids), compiled.decode, 2


@pytest.mark.parametrize(
    "load",
    [
        with_sentencepiece,
        lambda: with_mistral(SENTENCEPIECE),
        lambda: with_mistral(TEKKEN),
        with_tiktoken,
        with_compiled_tokenizers,
    ],
    ids=["sentencepiece", "mistral sentencepiece", "tekken", "tiktoken", "compiled"],
)
def test_a_vocabulary_decodes_as_its_tokenizer_does(load):
    tokenizer, encode, decode, special = load()
    vocabulary, rng = (
        pickle.loads(pickle.dumps(tw.Vocabulary.from_tokenizer(tokenizer))),
        random.Random(0),
    )

    def ours(ids, **options):
        detokenizer = tw.Detokenizer(vocabulary, **options)
        return detokenizer.push(ids) + detokenizer.flush()

    def is_whole(id):
        token = vocabulary.token_bytes(id)
        return token and token.decode(errors="ignore").encode() == token

    whole = list(filter(is_whole, range(len(vocabulary))))
    runs = [
        *map(encode, TEXTS),
        *([id] for id in whole[:1200]),
        *(rng.choices(whole, k=5) for _ in range(500)),
    ]
    for ids in runs:
        assert ours(ids) == ours([special, *ids]) == decode(ids), ids
    assert ours([special], skip_special_tokens=False).endswith(("]", ">"))


def test_only_the_first_token_of_a_text_loses_its_space():
    tokens = [b"<s>", b" Hello", b" ", b","]
    vocabulary = tw.Vocabulary.from_bytes(tokens, special=[0], strip_leading_space=True)
    assert tw.Detokenizer(vocabulary).push([0, 1, 3, 1]) == "Hello, Hello"
    assert tw.Detokenizer(vocabulary).push([2, 1]) == " Hello"
    assert tw.Detokenizer(vocabulary, prompt=[3]).push([1]) == " Hello"
    assert tw.Detokenizer(tw.Vocabulary.from_bytes(tokens)).push([1]) == " Hello"


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("tokenizer.model", lambda: Path(SENTENCEPIECE).read_bytes(), "SentencePieceProcessor"),
        ("tokenizer.model.v3", lambda: Path(SENTENCEPIECE).read_bytes(), "SentencePieceProcessor"),
        ("tekken.json", lambda: Path(TEKKEN).read_bytes(), "MistralTokenizer.from_file"),
        ("model.q4.gguf", lambda: b"GGUF\x03\0\0\0\xff", "strip_leading_space"),
    ],
)
def test_a_file_in_another_format_is_named_with_what_to_do(tmp_path, name, start, advice):
    (tmp_path / name).write_bytes(start()[:4096])
    with pytest.raises(ValueError, match=f"{name}: .*reads a tokenizer.json.*{advice}"):
        tw.Vocabulary.from_file(tmp_path / name)
    with pytest.raises(FileNotFoundError, match=f"tokenizer.json does not exist.*{advice}"):
        tw.Vocabulary.from_file(tmp_path)
