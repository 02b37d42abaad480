import json
import pickle
import random
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import tokenizers

import tokenwire as tw
from support import random_cut, tokenizer_file

MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
]
REPLACE = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
FALLBACK, FUSE = {"type": "ByteFallback"}, {"type": "Fuse"}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
WORDS = ["<unk>", "<s>", "▁", "▁▁", "▁A", "▁cold", "▁rain", "y", "▁ok", "▁no", "no", "é"]
IDS = {token: id for id, token in enumerate(WORDS + [f"<0x{byte:02X}>" for byte in range(256)])}


def sequence(*decoders):
    return {"type": "Sequence", "decoders": decoders}


LLAMA2 = sequence(REPLACE, FALLBACK, FUSE, STRIP)


def spec(decoder=LLAMA2):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": 1, "content": "<s>", "special": True, **flags}],
        "decoder": decoder,
        "model": {
            "type": "BPE",
            "vocab": IDS,
            "merges": [],
            "byte_fallback": True,
            "unk_token": "<unk>",
        },
    }


def load(described):
    return tw.Vocabulary.from_tokenizer(SimpleNamespace(to_str=lambda: json.dumps(described)))


def decode(vocabulary, pieces, **options):
    detokenizer = tw.Detokenizer(vocabulary, **options)
    return "".join(map(detokenizer.push, pieces)) + detokenizer.flush()


def check_against(oracle, vocabulary, ids, rng):
    for skip in (True, False):
        expected = oracle.decode(ids, skip_special_tokens=skip)
        assert decode(vocabulary, ids, skip_special_tokens=skip) == expected, ids
        assert decode(vocabulary, random_cut(ids, rng), skip_special_tokens=skip) == expected
        split = rng.randint(0, len(ids))
        prompt = tw.Detokenizer(vocabulary, skip_special_tokens=skip).push(ids[:split])
        assert (
            prompt + decode(vocabulary, ids[split:], prompt=ids[:split], skip_special_tokens=skip)
            == expected
        )


@pytest.mark.parametrize("model", MODELS)
def test_equals_tokenizers_on_random_ids(model):
    path, rng = tokenizer_file(model), random.Random(0)
    tokenizer, vocabulary = tokenizers.Tokenizer.from_file(path), tw.Vocabulary.from_file(path)
    assert json.loads(tokenizer.to_str())["version"] == "2.0"
    assert tw.Vocabulary.from_tokenizer(SimpleNamespace(backend_tokenizer=tokenizer)) == vocabulary
    assert pickle.loads(pickle.dumps(vocabulary)) == vocabulary
    oracle, size = tokenizer.compile(), len(vocabulary)
    assert size == oracle.get_vocab_size()
    check_against(oracle, vocabulary, list(range(size)), rng)
    for _ in range(1500):
        # Bytes and special tokens sit at the ends.
        pools = [range(size), range(size), range(8), range(1100), range(size - 3, size + 2)]
        ids = [rng.choice(rng.choice(pools)) for _ in range(rng.randint(0, 10))]
        check_against(oracle, vocabulary, ids, rng)


@pytest.mark.parametrize(
    "decoder",
    [
        LLAMA2,
        sequence(REPLACE, FALLBACK, FUSE),
        sequence(REPLACE, {**STRIP, "start": 2}),
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        None,
    ],
)
def test_equals_tokenizers_with_byte_fallback_and_other_decoders(decoder):
    oracle = tokenizers.Tokenizer.from_str(json.dumps(spec(decoder))).compile()
    vocabulary, rng = load(spec(decoder)), random.Random(0)
    spelled = [[IDS[f"<0x{byte:02X}>"] for byte in text.encode()] for text in " \nñ水🍵"]
    for _ in range(500):
        runs = rng.choices(spelled + [[id] for id in range(len(WORDS))], k=rng.randint(0, 6))
        check_against(oracle, vocabulary, [id for run in runs for id in run], rng)


@pytest.mark.parametrize("seed", range(100))
def test_any_bytes_decode_as_standard_lossy_utf8(seed):
    rng = random.Random(seed)
    awkward = b"a\x80\x9f\xa0\xbf\xc0\xc3\xe0\xe6\xed\xf0\xf4\xff"
    tokens = [bytes(rng.choices(awkward, k=rng.randint(0, 3))) for _ in range(30)]
    expected = b"".join(tokens).decode("utf-8", "replace")
    assert decode(tw.Vocabulary.from_bytes(tokens), range(30)) == expected


def test_invalid_byte_does_not_rewrite_earlier_text():
    ids = [IDS[token] for token in ("<0xC3>", "<0xB1>", "<0xFF>", "▁ok")]
    assert decode(load(spec()), ids) == "ñ\ufffd ok"


def test_sentencepiece_spaces_survive_streaming():
    ids = [IDS[token] for token in ("▁cold", "▁rain", "y")]
    for prompt, first in (([IDS["▁A"]], " cold"), ([], "cold"), ([IDS["<s>"]], "cold")):
        detokenizer = tw.Detokenizer(load(spec()), prompt=prompt)
        assert list(map(detokenizer.push, ids)) == [first, " rain", "y"]


def test_top_logprob_tokens_keep_their_leading_space():
    ids = [IDS["▁no"], IDS["no"]]
    generator = tw.DeltaGenerator(
        "m", vocabulary=load(spec()), output=tw.OutputOptions(2), stream=False
    )
    generator.step(
        ids[0], logprobs=-0.5, top_ids=ids, top_logprobs=[-0.5, -2], finish_reason="stop"
    )
    assert generator.response().choices[0].logprobs.content[0].top_logprobs == [
        tw.TopLogprob(" no", -0.5, [32, 110, 111]),
        tw.TopLogprob("no", -2.0, [110, 111]),
    ]


def test_character_split_over_tokens_is_emitted_whole():
    detokenizer = tw.Detokenizer(tw.Vocabulary.from_bytes([b"\xe6\xb0", b"\xb4\xe7", b"\x81\xab"]))
    assert list(map(detokenizer.push, range(3))) == ["", "水", "火"]


def test_real_replacement_character_is_not_held():
    detokenizer = tw.Detokenizer(tw.Vocabulary.from_bytes(["\ufffd".encode(), b"\xff"]))
    assert list(map(detokenizer.push, [0] * 1000 + [1] * 1000)) == ["\ufffd"] * 2000


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4"])
def test_ids_of_any_integer_type_and_stride(dtype):
    detokenizer = tw.Detokenizer(tw.Vocabulary.from_bytes([b"a", b"b", b"c"]))
    ids = np.array([0, 1, 2], dtype)
    assert [detokenizer.push(each) for each in (ids, ids[::-2], ids[1], np.array(ids[2]))] == [
        "abc",
        "ca",
        "b",
        "c",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_model_folder(tmp_path, encoding):
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec(), ensure_ascii=False), encoding)
    assert tw.Vocabulary.from_file(tmp_path) == load(spec())


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "expected an object, found the end"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ('{"a": 1}', "no model.vocab"),
        (json.dumps(spec())[:500], "byte"),
        (json.dumps({**spec(), "version": "3.0"}), "3.0"),
        ('{"model": {"vocab": {"a": 4000000000}}}', "far beyond"),
        ('{"model": {"vocab": {"a": -1}}}', "integer"),
        ('{"a":' + "[" * 1000, "nested"),
        (json.dumps(spec({"type": "CTC"})), "CTC"),
        (json.dumps(spec({"type": "BPEDecoder"})), "BPEDecoder"),
        (json.dumps(spec(sequence(FUSE, REPLACE))), "Replace"),
        (json.dumps(spec({**REPLACE, "pattern": {"Regex": "a+"}})), "Replace"),
        (json.dumps(spec(sequence(FUSE, {**STRIP, "stop": 1}))), "Strip"),
        (json.dumps(spec(sequence(*[{**REPLACE, "content": "▁▁"}] * 60))), "64 KiB"),
        (json.dumps(spec({**STRIP, "start": None})), "Strip decoder's start must be a count"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_names_itself_and_the_fault(tmp_path, text, fault):
    (tmp_path / "broken.json").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"broken.json: .*{fault}"):
        tw.Vocabulary.from_file(tmp_path / "broken.json")


@pytest.mark.parametrize(
    ("tokens", "by_id"),
    [
        ({b"b": 1, b"a": 0}, [b"a", b"b"]),
        ({1: b"b", 0: b"a"}, [b"a", b"b"]),
        (MappingProxyType({b"b": np.int64(1), b"a": 0}), [b"a", b"b"]),
        ({b"c": 2, b"a": 0}, [b"a", b"", b"c"]),
        ({b"a": 0, b"b": 1}.keys(), [b"a", b"b"]),
        (iter([b"a", b"b"]), [b"a", b"b"]),
    ],
)
def test_tokens_get_the_ids_that_they_were_given(tokens, by_id):
    assert tw.Vocabulary.from_bytes(tokens) == tw.Vocabulary.from_bytes(by_id)


@pytest.mark.parametrize(
    ("tokens", "error", "words"),
    [
        ({b"a", b"b"}, TypeError, "id order.*not set"),
        (frozenset([b"a", b"b"]), TypeError, "id order.*not frozenset"),
        ({"a": 0}, TypeError, "bytes.*not str"),
        ({b"a": 0.5}, TypeError, "each id"),
        ({b"a": -1}, ValueError, "negative"),
        ({b"a": 0, b"b": 0}, ValueError, "id 0 twice"),
        ({b"a": 1 << 40}, ValueError, "only 1 entries"),
    ],
)
def test_tokens_without_clear_ids_are_refused(tokens, error, words):
    with pytest.raises(error, match=words):
        tw.Vocabulary.from_bytes(tokens)


def test_wrong_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        tw.Vocabulary.from_file(tmp_path)
    with pytest.raises(TypeError, match="tokenizer"):
        tw.Vocabulary.from_tokenizer("gpt2")
    with pytest.raises(TypeError, match="tokens"):
        tw.Vocabulary.from_bytes(["a"])
    with pytest.raises(ValueError, match="special"):
        tw.Vocabulary.from_bytes([b"a"], special=[1])


@pytest.mark.parametrize(
    ("added", "text"), [("Ġword", " word"), ("Ã©", "é"), ("two Ġwords", "two Ġwords"), ("水", "水")]
)
def test_an_added_token_goes_through_byte_level_if_it_is_in_that_alphabet(added, text):
    described = spec({"type": "ByteLevel"})
    described["added_tokens"][0] |= {"content": added, "special": False}
    assert decode(load(described), [1]) == text
