"""Generated calls go through each format's template and come back, whole or damaged."""

import json
import random
import re

import pytest
from parse_support import meaning, names, streamed, summary, tool
from templates import TEMPLATE_OF, TEMPLATES

import tokenwire as tw
from support import ROOT, cuts

PLACE = {"type": "object", "properties": {"name": {"type": "string"}, "size": {"type": "integer"}}}
SCHEMAS = {
    "text": "string",
    "count": "integer",
    "ratio": "number",
    "flag": "boolean",
    "nothing": {"type": ["integer", "null"]},
    "words": {"type": "array", "items": {"type": "string"}},
    "place": PLACE,
    "places": {"anyOf": [{"type": "array", "items": PLACE}, {"type": "null"}]},
}
TOOLS = [tool(name, **SCHEMAS) for name in ("f", "web.get-page_2")]
PIECES = [*"a \n\t\"'\\{}[]()<>,:=&`", "12", "true", "é🍵", "\0", "&amp;", "</b>", "<|x|>", "\\n"]
FIRST_NAMES = [names.split()[0] for names in TEMPLATES]


def random_calls(rng):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(0, 6)))

    def place():
        return {"name": text(), "size": rng.randint(-9, 9)}

    def arguments():
        values = {
            "text": text(),
            "count": rng.randint(-5, 10**20),
            "ratio": rng.random() * 10.0 ** rng.randint(-9, 20),
            "flag": rng.random() < 0.5,
            "nothing": None,
            "words": [text() for _ in range(rng.randint(0, 2))],
            "place": place(),
            "places": [place(), place()],
        }
        return dict(rng.sample(list(values.items()), rng.randint(0, 4)))

    return [(rng.choice(TOOLS)["function"]["name"], arguments()) for _ in range(rng.randint(1, 3))]


def at_many_cuts(text, options, seed):
    whole, *others = (summary(streamed(it, options).message) for it in cuts(text, seed))
    assert others == [whole] * len(others), text
    return whole


def test_every_name_has_a_template():
    assert sorted(names("tool_call_parser")) == sorted(TEMPLATE_OF)


@pytest.mark.parametrize("name", TEMPLATE_OF)
def test_generated_calls_come_back(name):
    options = tw.ParsingOptions(None, name, TOOLS)
    for seed in range(12):
        calls = random_calls(random.Random(f"{name} {seed}"))
        text = TEMPLATE_OF[name](calls)
        assert json.dumps(meaning(at_many_cuts(text, options, seed))) == json.dumps(
            ("", "", calls)
        ), text


@pytest.mark.parametrize("name", FIRST_NAMES)
def test_damaged_calls_lose_no_words(name):
    options = tw.ParsingOptions(None, name, TOOLS)
    calls = [("f", {"text": " 水 ", "words": [" 水 "]}), ("f", {"count": 1, "text": " 水 "})]
    for seed in range(25):
        rng = random.Random(f"{name} {seed}")
        text = list(TEMPLATE_OF[name](calls))
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text))
            text[place : place + rng.randint(0, 4)] = rng.choice(["", *'<>"}{][\n,'])
        text = "".join(text)
        assert repr(at_many_cuts(text, options, seed)).count("水") >= text.count("水"), text


@pytest.mark.parametrize("name", TEMPLATE_OF)
def test_a_call_that_is_cut_short_in_its_arguments_is_never_whole(name):
    text = TEMPLATE_OF[name]([("f", {"count": 123, "text": "rm -rf /tmp/x"})])
    for end in range(text.index("123"), text.index("/tmp/x") + 6):
        choice = streamed([text[:end]], tw.ParsingOptions(None, name, TOOLS), "length")
        [(_, arguments)] = summary(choice.message)[2]
        assert choice.finish_reason == "length"
        with pytest.raises(json.JSONDecodeError):
            json.loads(arguments)


ARGUMENTS = {"count": 123, "words": ["a"], "text": "x"}


def stopped(text, stop, options):
    gen = tw.DeltaGenerator("m", parsing=options, stop=tw.StopConditions(stop=[stop]), stream=False)
    gen.text(text, finish_reason="stop")
    return gen.response().choices[0]


@pytest.mark.parametrize("name", FIRST_NAMES)
def test_no_ending_finishes_a_call_that_lacks_anything(name):
    text, options = TEMPLATE_OF[name]([("f", ARGUMENTS)]), tw.ParsingOptions(None, name, TOOLS)
    for start in (text[:end] for end in range(len(text))):
        endings = {"stop string": stopped(start + "\a", "\a", options)}
        # Beam's calls have no closer but the end token.
        if name != "beam" or not start.endswith(("<|message|>", "</rfl:parameter>")):
            endings["end token"] = streamed([start], options)
        if name in ("openai", "muse", "inkling"):
            marker = {"openai": "<|call|>", "muse": "<|eot|>", "inkling": "<|end_message|>"}[name]
            endings["end marker"] = streamed([start, marker], options)
        for ending, choice in endings.items():
            if choice.message.tool_calls and choice.finish_reason != "length":
                assert meaning(summary(choice.message))[2] == [("f", ARGUMENTS)], (ending, start)


@pytest.mark.parametrize("name", ["hermes", "qwen3_xml", "glm45"])
def test_a_stop_string_may_be_the_closer_of_a_call(name):
    options = tw.ParsingOptions(None, name, TOOLS)
    choice = stopped(TEMPLATE_OF[name]([("f", ARGUMENTS)]), "</tool_call>", options)
    assert meaning(summary(choice.message))[2] == [("f", ARGUMENTS)]
    assert choice.finish_reason == "tool_calls"
    text = TEMPLATE_OF[name]([("f", {"text": "a</tool_call>b"})])
    assert stopped(text, "</tool_call>", options).finish_reason == "length"


@pytest.mark.parametrize("name", FIRST_NAMES)
def test_a_call_that_the_request_excludes_is_content(name):
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}}
    options = tw.ParsingOptions(None, name, TOOLS, tool_choice=allowed)
    good, bad = ("f", {"count": 1}), ("web.get-page_2", {"text": "水"})
    for calls in ([bad], [bad, good], [good, bad]):
        _, content, found = meaning(at_many_cuts(TEMPLATE_OF[name](calls), options, 0))
        assert found == [it for it in calls if it == good]
        assert "水" in content


@pytest.mark.parametrize(
    ("option", "heading"), [("tool_call_parser", "Tool calls"), ("reasoning_parser", "Reasoning")]
)
def test_the_manual_lists_every_name_once(option, heading):
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `")]
    listed = [name for row in rows for name in re.findall(r"`([^`]+)`", "".join(row))]
    assert sorted(listed) == sorted(names(option))
