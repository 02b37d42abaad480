"""Runs the parsers over a text in every way that must give the same message."""

import json
import re

import pytest

import tokenwire as tw
from support import every_cut, generator

# What a tokenizer may hold as a special token: a whole marker, or a part of several.
SPECIAL_TOKENS = re.compile(
    r"""(\]<\]minimax\[>\[|｜DSML｜|<\|plamo:(?:begin|end)_|:plamo\|>(?<!msg:plamo\|>)
    |<\|(?!x\|)[\w":]+\|>|<\|(?:channel|tool_call)>|<(?:channel|tool_call)\|>|<｜tool[^<>]+｜>
    |\[(?:TOOL_CALLS|ARGS|CALL_ID|/?THINK)\]|<escape>|<(?:start|end)_function_call>
    |</?(?:seed:|mm:|minimax:|ifm\||zyphra_|longcat_)?(?:think|tool_calls?|arg_key|arg_value)>)""",  # noqa: RUF001
    re.VERBOSE,
)


def names(option):
    """Every name that an option takes, as its error message lists them."""
    with pytest.raises(ValueError, match="All the names are ") as raised:
        tw.parse_output("", tw.ParsingOptions(**{option: "?"}))
    return str(raised.value).partition("All the names are ")[2].split(", ")


def summary(message):
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    return message.reasoning_content, message.content, calls


def streamed(pieces, options, finish="stop"):
    gen = tw.DeltaGenerator("m", parsing=options)
    frames = [*map(gen.text, pieces), gen.text("", tokens=0, finish_reason=finish), gen.close()]
    return tw.aggregate(frames).choices[0]


def from_token_ids(text, options):
    """Markers are special tokens, which are skipped. The rest is three characters a token."""
    parts = SPECIAL_TOKENS.split(text)
    tokens, special = [], []
    for position, part in enumerate(parts):
        if position % 2:
            special.append(len(tokens))
        tokens += [part] if position % 2 else re.findall(r"(?s).{1,3}", part)
    gen = generator([*tokens, "<eos>"], special=special, eos=len(tokens), parsing=options)
    return tw.aggregate([*map(gen.step, range(len(tokens) + 1)), gen.close()]).choices[0]


def parse(text, options, finish="stop"):
    """The reasoning, content and calls, which must be the same at every cut."""
    whole = summary(streamed([text], options, finish).message)
    for pieces in (list(text), *every_cut(text)):
        assert summary(streamed(pieces, options, finish).message) == whole, pieces
    if finish == "stop":
        assert summary(tw.parse_output(text, options)) == whole
    return whole


def meaning(found):
    """A summary without outer white space, and with its arguments as strict JSON values."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    reasoning, content, calls = found
    calls = [(name, json.loads(arguments, parse_constant=refuse)) for name, arguments in calls]
    return (reasoning or "").strip(), (content or "").strip(), calls


def tool(name, **properties):
    schemas = {key: {"type": it} if isinstance(it, str) else it for key, it in properties.items()}
    parameters = {"type": "object", "properties": schemas}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}
