"""Assistant turns go through real chat templates and come back from the parsers.

A template renders a conversation with and without a last assistant turn. The difference, up to a
stop token, is what the model was trained to write.
"""

import json
from typing import NamedTuple

import pytest
from parse_support import meaning, streamed, summary

import tokenwire as tw
from chat_templates import CHAT_TEMPLATES


def tool(name, **types):
    properties = {
        k: {**({"type": t} if isinstance(t, str) else t), "description": k}
        for k, t in types.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(types)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": name, "parameters": parameters},
    }


def shape(**properties):
    return {"type": "object", "properties": properties}


INT, BOOL, WORDS = (
    {"type": "integer"},
    {"type": "boolean"},
    {"type": "array", "items": {"type": "string"}},
)
TOOLS = [
    tool("get_tide", port="string"),
    tool("write_note", text="string", title="string"),
    tool("set_dial", count="integer", ratio="number", on="boolean", off="boolean"),
    tool(
        "plan_trip",
        stops={"type": "array", "items": {"type": "string"}},
        legs={"type": "array", "items": shape(days=INT, night=BOOL, tags=WORDS)},
        options=shape(cabin=shape(deck=INT, view=BOOL), pets=WORDS, deck=INT),
    ),
    tool("set_limit", limit={"type": ["integer", "null"]}),
    tool("list_ports"),
    tool("sea-maps.find_v2", **{"max-depth": "integer", "from": "string"}),
]
THOUGHT = "The tables will say.\nLook there first."
ANSWER = "High water is at noon.\n\nLow water is at six."
TIDE = ("get_tide", {"port": "Bergen"})


def note(text):
    return [("write_note", {"text": text, "title": "Log"})]


# Each case is a turn's reasoning, content and calls.
CASES = {
    "content": ("", ANSWER, []),
    "reasoning+content": (THOUGHT, ANSWER, []),
    "call": ("", "", [TIDE]),
    "reasoning+call": (THOUGHT, "", [TIDE]),
    "content+call": ("", "I will check.", [TIDE]),
    "reasoning+content+two": (THOUGHT, "I will check.", [TIDE, ("get_tide", {"port": "Cork"})]),
    "two": ("", "", [TIDE, *note("Calm")]),
    "no-arguments": ("", "", [("list_ports", {})]),
    "typed": ("", "", [("set_dial", {"count": -3, "ratio": 1.5e-07, "on": True, "off": False})]),
    "null": ("", "", [("set_limit", {"limit": None})]),
    "nested": ("", "", [("plan_trip", {
        "stops": ["Oslo", "St. John's"],
        "legs": [{"days": 2, "night": True}, {"days": 3, "tags": ["a", "b"]}],
        "options": {"cabin": {"deck": 4, "view": False}, "pets": []},
    })]),
    "nested-null": ("", "", [("plan_trip", {"options": {"cabin": None, "deck": 4}})]),
    "odd-names": ("", "", [("sea-maps.find_v2", {"max-depth": 40, "from": "Hull"})]),
    "multi-line": ("", "", note("def f(x):\n\tif x:\n\n        return 1")),
    "unicode": ("", "", note("Tromsø 東京 🌊 \u200d é")),
    "quotes": ("", "", note("""She said "it's late", and left""")),
    "code": ("", "", note("print('a', end=\"\"); d = {'k': f(\"x\")}")),
    "backslashes": ("", "", note(r"C:\new\table \d+")),
    "markup": ("", "", note("<b>1 < 2 && 3 > 2</b> &amp; ```")),
    "digits-as-string": ("", "", [("write_note", {"text": "42", "title": "null"})]),
    "json-as-string": ("", "", note('{"a": [1, 2]}')),
    "quoted-string": ("", "", note('"Calm"')),
    "edge-space": ("", "", note("    indented\n")),
    "empty-string": ("", "", note("")),
}  # fmt: skip


QUESTION = {"role": "user", "content": "When is high water?"}
WITH_PARSERS = [it for it in CHAT_TEMPLATES if it.reasoning_parser or it.tool_call_parser]

# These templates put quotes around a string without escaping it, so their text has two meanings.
AMBIGUOUS = {
    "lcpp-LFM2.5-8B-A1B": {"code", "backslashes"},
    "lcpp-LFM2.5-VL": {"quotes", "code", "backslashes"},
    "trl-lfm2_2_5_v2": {"code", "backslashes"},
}


class Sample(NamedTuple):
    prompt: str
    output: str
    # What the output means, which lacks whatever the template leaves out.
    turn: tuple
    tools: list
    arguments_are_text: bool


def message_of(template, turn, arguments_are_text):
    reasoning, content, calls = turn
    message = {"role": "assistant", "content": content}
    if reasoning and template.family == "Apertus":
        blocks = [{"type": "thoughts", "text": reasoning}, {"type": "response", "text": content}]
        message["content"] = {"blocks": blocks}
    elif reasoning and template.family == "Mistral (reasoning)":
        thinking = {"type": "thinking", "thinking": reasoning}
        message["content"] = [thinking, {"type": "text", "text": content}]
    elif reasoning:
        keys = ["reasoning_content", "reasoning", "thinking", "tool_plan"]
        message |= dict.fromkeys(keys, reasoning)
    for n, (name, arguments) in enumerate(calls):
        call_id = f"functions.{name}:{n}" if template.family == "Kimi K2" else f"abcdefgh{n}"
        written = json.dumps(arguments, ensure_ascii=False) if arguments_are_text else arguments
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": written}}
        message.setdefault("tool_calls", []).append(call)
    return message


def render(template, messages, tools, **given):
    """The text, or `None` if the template refuses the conversation."""
    if template.family == "FireFunction 2":
        given |= {"functions": json.dumps(TOOLS), "datetime": "2 January 2026"}
    try:
        return template.render(messages, tools=tools, **given)
    except Exception:
        return None


def shared_start(prompt, whole):
    """Past turns may lack the markers that end a prompt. This is as far as whole markers agree."""
    end = next((at for at, it in enumerate(prompt) if it != whole[at : at + 1]), len(prompt))
    marker = max(prompt.rfind(bracket, 0, end + 1) for bracket in "<[")
    is_in_marker = end < len(prompt) and marker >= 0 and not {*">]"} & {*prompt[marker:end]}
    return prompt[: marker if is_in_marker else end]


def sample(template, turn):
    """What a model writes for this turn, or `None` if its template cannot write it."""
    reasoning, content, calls = turn
    used = {name for name, _ in calls} | {"get_tide", "write_note"}
    tools = [it for it in TOOLS if it["function"]["name"] in used]
    prompt = render(template, [QUESTION], tools, add_generation_prompt=True)
    for as_text in (False, True):
        whole = render(template, [QUESTION, message_of(template, turn, as_text)], tools)
        # A template that pastes its arguments in wants them as JSON, not as Python's repr.
        if whole and (as_text or not any(it and str(it) in whole for _, it in calls)):
            break
    if not prompt or not whole:
        return None
    prompt = shared_start(prompt, whole)
    output = whole[len(prompt) :]
    for stop in [template.eos_token, *template.other_stops.split()]:
        output = output.split(stop)[0]
    # GigaChat's end of turn also comes before a call.
    output = output.removesuffix("<|message_sep|>\n\n")
    # Reka's end of turn starts with a blank line, which is no part of the token.
    output = output.removesuffix("\n\n" if template.family == "Reka Edge" else "")
    if content[:12] not in output:
        content = ""
    if calls and content and f"<|channel|>analysis<|message|>{content}" in output:
        # Harmony's templates write the words before a call as analysis.
        reasoning, content = content, ""
    is_lacking = (
        QUESTION["content"] not in prompt
        or any(name not in output for name, _ in calls)
        or (turn[0] and "Look there" not in output)
        or (template.family == "MiniMax M3" and "None" in repr(calls))
        or (prompt.rstrip().endswith("<think>") and "</think>" not in output)
    )
    return (
        None if is_lacking else Sample(prompt, output, (reasoning, content, calls), tools, as_text)
    )


def options_for(template, found):
    reasoning = template.reasoning_parser or None
    # These models always reason, and their templates leave that out of a past turn.
    if reasoning in ("deepseek_r1", "minimax_m2") and "</think>" not in found.output:
        reasoning = None
    return tw.ParsingOptions(
        reasoning, template.tool_call_parser or None, found.tools, found.prompt
    )


@pytest.mark.parametrize("template", WITH_PARSERS, ids=lambda it: it.name)
def test_a_turn_comes_back_and_gives_the_same_prompt_again(template):
    samples = {name: found for name, turn in CASES.items() if (found := sample(template, turn))}
    assert samples
    for name, found in samples.items():
        if name in AMBIGUOUS.get(template.name, ()):
            continue
        options, output = options_for(template, found), found.output
        parsed = summary(tw.parse_output(output, options))
        for step in (1, 7):
            pieces = [output[at : at + step] for at in range(0, len(output), step)]
            assert summary(streamed(pieces, options).message) == parsed, name
        # As JSON, so that 1 is not true, nor 1.0 an integer.
        as_json = [json.dumps(it, sort_keys=True) for it in (meaning(parsed), found.turn)]
        assert as_json[0] == as_json[1], name

        ours = parsed[0] or "", parsed[1] or "", meaning(parsed)[2]
        sent, sent_back = (
            render(
                template,
                [QUESTION, message_of(template, it, found.arguments_are_text)],
                found.tools,
            )
            for it in (found.turn, ours)
        )
        assert sent_back == sent, name


THINKERS = [it for it in WITH_PARSERS if it.reasoning_parser]
MARKERS = [
    "<think>",
    "</think>",
    "<mm:think>",
    "<seed:think>",
    "[THINK]",
    "<|channel>",
    "</ifm|think>",
]


@pytest.mark.parametrize("template", THINKERS, ids=lambda it: it.name)
def test_markers_in_a_question_do_not_decide_whether_reasoning_is_open(template):
    def read_after(question):
        messages = [{"role": "user", "content": question}]
        prompt = template.render(messages, tools=TOOLS[:1], add_generation_prompt=True)
        options = tw.ParsingOptions(template.reasoning_parser, prompt_end=prompt)
        return summary(tw.parse_output("Noon.", options))

    for marker in MARKERS:
        assert read_after(f"What is {marker} for?") == read_after("What is it for?"), marker


@pytest.mark.parametrize("template", THINKERS, ids=lambda it: it.name)
def test_a_prefill_goes_on_where_it_stops(template):
    found = sample(template, CASES["reasoning+content"]) or sample(template, CASES["content"])
    if not found:
        pytest.skip("the template's past turns do not continue its prompt")
    reasoning, content, _ = found.turn
    rests = {"there first.": ("there first.", content), "at six.": ("", "at six.")}
    for rest, expected in list(rests.items())[0 if reasoning else 1 :]:
        at = found.output.index(rest)
        options = options_for(template, found._replace(prompt=found.prompt + found.output[:at]))
        assert meaning(summary(tw.parse_output(found.output[at:], options)))[:2] == expected
