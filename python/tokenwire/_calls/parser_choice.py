"""Chooses the parsers for a model by what its chat template writes.

A template that is given an answer writes what the model was trained to write. So sample answers are
rendered, and the parsers that read the most of them back are kept. What a template never writes,
such as reasoning that it drops, is told by the markers in its text and in the vocabulary.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenwire._calls.reading import parse_output
from tokenwire._native import ChatTemplate, Conversation, parser_names
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.options import ParsingOptions

# Markers that give a format away. The first row whose markers are all there counts.
_REASONING_MARKERS: list[tuple[tuple[str, ...], str]] = [
    (("<think>", "<response>"), "granite"),
    (("[BEGIN FINAL RESPONSE]",), "apriel"),
    (("[THINK]",), "mistral"),
    (("<channel|>",), "gemma4"),
    (("think>",), "think"),
]
_CALL_MARKERS: list[tuple[tuple[str, ...], str]] = [
    (("<function_calls>",), "olmo3"),
    (("<|tool_calls_section_begin|>",), "kimi_k2"),
    (("List of tools: ",), "lfm2"),
    (("<|tool_call_start|>",), "lfm2"),
    (("functools",), "phi4_mini_json"),
    (("<|tool|>",), "phi4_mini_json"),
    (("<|tool_call|>",), "granite"),
    (("<tool_calls>",), "jamba"),
    (("<tool_call>",), "hermes"),
    (("[TOOL_CALLS]",), "mistral"),
    (("<|python_tag|>",), "llama3_json"),
]
# Ways to write earlier calls for a template that does not: before, after, and whether as one list.
_CALL_TEXTS = [
    ("<tool_call>\n", "\n</tool_call>", False),
    ("<|tool_call|>", "", True),
    ("functools", "", True),
    ("<tool_calls>", "</tool_calls>", True),
    ("[TOOL_CALLS]", "", True),
    ("", "", False),
]

_TYPES = {"port": "string", "days": "integer", "night": "boolean", "stops": "array"}
_SCHEMA = {"type": "object", "properties": {key: {"type": it} for key, it in _TYPES.items()}}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": name, "parameters": _SCHEMA}}
    for name in ("get_tide", "plan_trip")
]
_THOUGHT, _ANSWER = "The tables will say.\nLook there.", "High water is at noon.\n\nLow is at six."
_TIDE = ("get_tide", {"port": "Bergen"})

_Meaning = tuple[str, str, list[tuple[str, dict[str, Any]]]]
_TURNS: list[_Meaning] = [
    ("", _ANSWER, []),
    (_THOUGHT, _ANSWER, []),
    ("", "", [_TIDE]),
    ("", "I will check.", [_TIDE]),
    (_THOUGHT, "", [_TIDE]),
    ("", "", [_TIDE, ("plan_trip", {"days": 2, "night": True, "stops": ["Oslo", "Hull"]})]),
    ("", "", [("get_tide", {"port": "42"})]),
    ("", "", [("get_tide", {"port": '    a "b" <c> &amp;\n\td\n'})]),
]


@dataclass(frozen=True, slots=True)
class _Sample:
    prompt: str
    # What the model writes. Where its end is not clear, there are several guesses.
    outputs: list[str]
    meaning: _Meaning


class Samples:
    """The sample answers as one template writes them."""

    def __init__(
        self, template: ChatTemplate, special: Collection[str], ends: Iterable[str]
    ) -> None:
        self._template, self._special = template, special
        closed = self._render([{"role": "assistant", "content": _ANSWER}], "") or ""
        after = closed.partition(_ANSWER)[2]
        found = [(after.find(it), -len(it), it) for it in special if it in after]
        # The special token with which the template ends an answer, if it has one.
        self.end_of_turn = min(found)[2] if found else None
        self._ends = [*ends, *filter(None, [self.end_of_turn])]
        self._after = after.strip()

    @cached_property
    def _samples(self) -> list[_Sample]:
        return [sample for turn in _TURNS if (sample := self._sample(turn))]

    def _render(
        self, turns: list[dict[str, Any]], effort: str, is_prompt: bool = False
    ) -> str | None:
        body: dict[str, Any] = {"model": "m", "add_generation_prompt": is_prompt}
        body["messages"] = [{"role": "user", "content": "When is high water?"}, *turns]
        body |= {"reasoning_effort": effort} if effort else {}
        body |= {"tools": _TOOLS} if self._template.shows_tools else {}
        try:
            return self._template.render(Conversation(body, "chat"))
        except InvalidRequestError:
            return None

    def _sample(self, turn: _Meaning) -> _Sample | None:
        reasoning, content, calls = turn
        message: dict[str, Any] = {"role": "assistant", "content": content}
        message |= {"reasoning_content": reasoning} if reasoning else {}
        message["tool_calls"] = [
            {"id": f"functions.{name}:{at}", "function": {"name": name, "arguments": arguments}}
            for at, (name, arguments) in enumerate(calls)
        ]
        effort = "high" if reasoning else ""
        prompt, whole = self._render([], effort, True), self._render([message], effort)
        if prompt is None or whole is None or (calls and not self._template.writes_calls):
            return None
        # Earlier turns may lack the markers that end a prompt. Whole markers agree up to here.
        end = next((at for at, it in enumerate(prompt) if it != whole[at : at + 1]), len(prompt))
        shared = prompt[:end]
        marker = max(shared.rfind("<"), shared.rfind("["))
        if shared != prompt and marker >= 0 and not {*">]"} & {*shared[marker:]}:
            shared = shared[:marker]
        output = whole[len(shared) :]
        if reasoning.partition("\n")[0] not in output:
            return None
        outputs = [
            output.rpartition(it)[0] for it in (*self._ends, self._after) if it and it in output
        ]
        outputs += [output.partition(it)[0] for it in self._ends]
        # A turn of calls may end with a token of its own.
        outputs += [
            output.rstrip().removesuffix(it) for it in self._special if output.rstrip().endswith(it)
        ]
        return _Sample(shared, list(dict.fromkeys([*outputs, output])), turn)

    def choose(self, evidence: str) -> tuple[str | None, str | None]:
        """The best parsers. `evidence` is the template's text and the vocabulary's added tokens."""
        reasoning_names, call_names = parser_names()
        answers = [it for it in self._samples if not it.meaning[2]]
        with_calls = [it for it in self._samples if it.meaning[2]]
        marked = _marked(_REASONING_MARKERS, evidence), _marked(_CALL_MARKERS, evidence)
        writes_reasoning = any(it.meaning[0] for it in self._samples)
        # A format of reasoning may also be what stands around a plain answer.
        names = [*(marked[:1] if writes_reasoning else ()), None, *reasoning_names]
        reasoning = _best(names, lambda it: _score(answers, it, None))
        calls = _best([None, marked[1], *call_names], lambda it: _score(with_calls, reasoning, it))
        if calls is not None:
            reasoning = _best([reasoning, *names], lambda it: _score(self._samples, it, calls))
        if not writes_reasoning:
            reasoning = marked[0] or reasoning
        if reasoning == "think" and (self._render([], "", True) or "").rstrip().endswith("<think>"):
            # This one follows the prompt too, but starts within reasoning if it is not shown one.
            reasoning = "qwen3"
        return reasoning, calls if with_calls else marked[1]


def call_text(parser: str) -> tuple[str, str, bool]:
    """A way to write calls that this parser reads, so that the model sees its own format."""
    for before, after, is_list in _CALL_TEXTS:
        call = {"name": _TIDE[0], "arguments": _TIDE[1]}
        text = before + json.dumps([call] if is_list else call) + after
        if _meaning(text, ParsingOptions(None, parser, _TOOLS)) == ("", "", [_TIDE]):
            return before, after, is_list
    return _CALL_TEXTS[0]


def _marked(rows: list[tuple[tuple[str, ...], str]], evidence: str) -> str | None:
    return next((name for markers, name in rows if all(it in evidence for it in markers)), None)


def _best(names: list[str | None], score: Callable[[str | None], int]) -> str | None:
    """Of those that do equally well, the first."""
    return max(dict.fromkeys(names), key=score)


def _score(samples: list[_Sample], reasoning: str | None, calls: str | None) -> int:
    """Counts the samples that are read back, and then those read without stray white space."""
    score = 0
    for sample in samples:
        options = ParsingOptions(reasoning, calls, _TOOLS, sample.prompt)
        read = [it for output in sample.outputs if (it := _meaning(output, options))]
        score += 100 * any((a.strip(), b.strip(), c) == sample.meaning for a, b, c in read)
        score += sample.meaning in read
    return score


def _meaning(output: str, options: ParsingOptions) -> _Meaning | None:
    message = parse_output(output, options)
    try:
        functions = [call.function for call in message.tool_calls or () if call.function]
        calls = [(it.name, json.loads(it.arguments)) for it in functions]
    except ValueError:
        return None
    return message.reasoning_content or "", message.content or "", calls
