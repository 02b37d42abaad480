"""What the parsers cost, for one format of each family, against the same tokens without them."""

import json
from functools import partial

import tokenwire as tw
import workloads
from bench_write import answer, encode, ours, stepped, token_ids
from race import OURS, Contender, Race

NO_PARSERS, SHORT = "no parsers", "10 KB of arguments"
TOOLS = [{"name": "write", "parameters": {"properties": {"text": {"type": "string"}}}}]
MINIMAX = "]<]minimax[>["


def as_json(text):
    return json.dumps(text, ensure_ascii=False)[1:-1]


def as_python(text):
    return repr(text + '"')[1:-2]


# The name of the reasoning parser, a call with `@` for its one argument, and how that is escaped.
FAMILIES = {
    "hermes": (
        "think",
        '<tool_call>{"name": "write", "arguments": {"text": "@"}}</tool_call>',
        as_json,
    ),
    "granite": ("think", '<|tool_call|>[{"name": "write", "arguments": {"text": "@"}}]', as_json),
    "mistral": ("mistral", '[TOOL_CALLS]write[ARGS]{"text": "@"}', as_json),
    "qwen3_xml": (
        "think",
        "<tool_call>\n<function=write>\n<parameter=text>\n@\n</parameter>\n</function>\n</tool_call>",
        str,
    ),
    "minimax_m3": (
        "minimax_m3",
        '<tool_call><invoke name="write"><text>@</text></invoke></tool_call>'.replace(
            "<", MINIMAX + "<"
        ),
        str,
    ),
    "gemma4": ("gemma4", '<|tool_call>call:write{text:<|"|>@<|"|>}<tool_call|>', str),
    "pythonic": ("think", "[write(text='@')]", as_python),
    "openai": (
        "openai_gptoss",
        '<|channel|>commentary to=functions.write<|message|>{"text": "@"}',
        as_json,
    ),
}


def options(name):
    return tw.ParsingOptions(FAMILIES[name][0], name, TOOLS)


def against_no_parsers(title, name, ids):
    def parsed_later(frames):
        message = tw.parse_output(answer(frames)[0], options(name))
        return message.content, [call.function for call in message.tool_calls or ()]

    contenders = {
        OURS: Contender(
            lambda: stepped(ours(len(ids), parsing=options(name)), ids), lambda it: answer(it)[:2]
        ),
        NO_PARSERS: Contender(lambda: stepped(ours(len(ids)), ids), parsed_later),
    }
    return Race(f"parse {name}: {title}", len(ids), "token", contenders)


def plain_text(name):
    header = encode("<|channel|>final<|message|>") if name == "openai" else []
    return against_no_parsers("plain text", name, header + token_ids(workloads.LENGTH))


def call_in_parts(name, text):
    """The ids before the argument, those of the argument, and those after it."""
    _, call, escape = FAMILIES[name]
    start, end = call.split("@")
    return encode(start), encode(escape(text)), encode(end)


def source_code():
    """An agent's largest arguments are files, whose quotes and line feeds all need work."""
    return (workloads.ROOT / "python/tokenwire/_types/responses.py").read_text("utf-8")[:4000]


def arguments(name):
    ids = [id for part in call_in_parts(name, source_code()) for id in part]
    return against_no_parsers("source code as an argument", name, ids)


def short_arguments(name):
    """A hundred calls with one word each, so that nearly every token is markup."""
    call = FAMILIES[name][1].replace("@", "Oslo")
    return against_no_parsers("short calls", name, encode("\n".join([call] * 100)))


def long_arguments(name):
    """The same tokens of arguments as one call of 1 MB, and as a hundred calls of 10 KB."""
    text = "".join(workloads.pieces(2500)).replace("##", "# ")[:10_000]
    start, body, end = call_in_parts(name, text)

    def call(repeats):
        generator = ours(len(start + end) + repeats * len(body), parsing=options(name))
        return [b"".join(stepped(generator, ids)) for ids in (start, *[body] * repeats, end)]

    def written(calls):
        return "".join(json.loads(answer(each)[1][0].arguments)["text"] for each in calls)

    contenders = {
        OURS: Contender(lambda: [call(100)], written),
        SHORT: Contender(lambda: [call(1) for _ in range(100)], written),
    }
    return Race(f"parse {name}: 1 MB of arguments", 100 * len(body), "token", contenders)


def for_family(build, name):
    race = partial(build, name)
    race.__name__ = f"{build.__name__}_{name}"
    return race


RACES = {
    for_family(build, name): [peer]
    for build, peer in [(plain_text, NO_PARSERS), (arguments, NO_PARSERS), (long_arguments, SHORT)]
    for name in FAMILIES
} | {for_family(short_arguments, name): [NO_PARSERS] for name in ("hermes", "qwen3_xml", "gemma4")}


def test_parse(run_entry):
    run_entry()
