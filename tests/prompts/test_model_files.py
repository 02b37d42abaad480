"""What `Renderer.from_pretrained` reads of a model's folder."""

import pytest
from prompts_support import CHATML, WITH_TOOLS, byte_tokenizer, chat, folder_of, function

import tokenwire as tw
from support import tokenizer_file

TOKENIZER = byte_tokenizer(["<|im_start|>", "<|im_end|>", "</s>"])
PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def load(**files):
    return tw.Renderer.from_pretrained(folder_of(**{"tokenizer": TOKENIZER} | files))


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": CHATML, "tokenizer_config": {"chat_template": "older"}},
        {"chat_template.jinja": "\ufeff" + CHATML.replace("\n", "\r\n") + "\r\n"},
        {"tokenizer_config": {"chat_template": CHATML}},
        {"tokenizer_config": {"chat_template": [{"name": "default", "template": CHATML}]}},
        {"chat_template": {"chat_template": CHATML}},
    ],
)
def test_the_template_is_found(files):
    assert load(**files).render(chat()) == PROMPT


def test_a_template_for_tools_is_used_with_tools():
    named = [{"name": "default", "template": CHATML}, {"name": "tool_use", "template": WITH_TOOLS}]
    renderer = load(tokenizer_config={"chat_template": named})
    assert renderer.render(chat()) == PROMPT
    assert renderer.render(chat(tools=[function()])).startswith("<|im_start|>tools")


def test_a_template_may_be_given_as_text_or_as_a_file():
    folder = folder_of(tokenizer=TOKENIZER, **{"ours.jinja": CHATML})
    for template in (CHATML, folder / "ours.jinja", str(folder / "ours.jinja")):
        assert tw.Renderer.from_pretrained(folder, template=template).render(chat()) == PROMPT


@pytest.mark.parametrize(
    ("files", "eos", "length"),
    [
        ({}, [257], None),
        ({"tokenizer_config": {"eos_token": "</s>", "model_max_length": 10**30}}, [258, 257], None),
        (
            {"config": {"eos_token_id": 258, "text_config": {"max_position_embeddings": 99}}},
            [258],
            99,
        ),
        (
            {
                "generation_config": {"eos_token_id": [257, 5]},
                "config": {"eos_token_id": 258},
                "tokenizer_config": {"model_max_length": 77},
            },
            [257, 5],
            77,
        ),
    ],
)
def test_end_ids_and_the_context_length(files, eos, length):
    renderer = load(**{"chat_template.jinja": CHATML}, **files)
    assert (renderer.eos, renderer.context_length) == (eos, length)


def test_a_missing_or_broken_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        tw.Renderer.from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match="no such folder"):
        tw.Renderer.from_pretrained(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"tokenizer_config\.json.*chat_template\.jinja"):
        load()
    with pytest.raises(ValueError, match=r"config\.json is not JSON"):
        load(**{"chat_template.jinja": CHATML, "config.json": "{"})


@pytest.mark.parametrize("source", [" \n", "chatml"])
def test_a_template_that_is_only_text_is_refused(source):
    with pytest.raises(ValueError, match="would show no message"):
        load(**{"chat_template.jinja": source})


def test_a_model_is_fetched_by_name():
    tokenizer_file(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    renderer = tw.Renderer.from_pretrained(name)
    assert (renderer.eos, renderer.context_length, renderer.parsing) == ([2], 8192, None)
    assert renderer.render(chat()).endswith(PROMPT)
    assert renderer.encode(chat())[0] == 1
