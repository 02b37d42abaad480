"""Gives vLLM's parsers and ours the texts that real chat templates write for a turn.

vLLM's need a tokenizer in which their markers are tokens, so each template gets one: a token for
each byte, and one for everything that looks like a marker.
"""

import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

import tokenwire as tw

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "parse")]

from templates import TEMPLATE_OF
from test_real_templates import (
    AMBIGUOUS,
    ANSWER,
    CASES,
    QUESTION,
    THOUGHT,
    TOOLS,
    WITH_PARSERS,
    Sample,
    options_for,
    sample,
)

MARKER = re.compile(r'<\|"\|>|<[^<>\s="]{2,40}>|\[/?[A-Z_]{3,}\]')
REASONING, CALLS = "reasoning_parser", "tool_call_parser"
FIELDS = {REASONING: ReasoningParserManager, CALLS: ToolParserManager}
# The plugin leaves gpt-oss to vLLM, and vLLM's `beam` needs a grammar from its model's tokenizer.
NOT_COMPARED = {"openai", "openai_gptoss", "beam"}
SAME_FORMAT = {"muse": "muse_glimmer", "musespark": "muse_glimmer"}
# What opens and closes the reasoning and ends the answer, where no template shows it.
THOUGHTS = {
    "granite": ("Here is my thought process:", "Here is my response:", ""),
    "hunyuan_a13b": ("<think>\n", "\n</think>\n<answer>\n", "\n</answer>"),
    "hy_v4": ("<think:v4>", "</think:v4>", ""),
    "plamo3": ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>", ""),
}


def is_ours(field, name):
    try:
        tw.parse_output("", tw.ParsingOptions(**{field: name}))
    except ValueError:
        return False
    return name not in NOT_COMPARED


SHARED = {
    field: [name for name in sorted(manager.list_registered()) if is_ours(field, name)]
    for field, manager in FIELDS.items()
}


@cache
def samples(template):
    cases = CASES.keys() - AMBIGUOUS.get(template.name, set())
    return {name: found for name in sorted(cases) if (found := sample(template, CASES[name]))}


def meaning(reasoning, content, calls):
    def value(arguments):
        try:
            return json.dumps(json.loads(arguments), sort_keys=True)
        except ValueError:
            return f"invalid: {arguments}"

    return reasoning or "", content or "", [(name, value(arguments)) for name, arguments in calls]


class Trial(NamedTuple):
    """A text, the parsers that are to read it, and what it means."""

    case: str
    found: Sample
    names: dict
    switches: dict
    # All the text of its model that may hold markers.
    corpus: str

    def meant(self):
        reasoning, content, calls = self.found.turn
        return meaning(reasoning, content, [(name, json.dumps(it)) for name, it in calls])

    def ours(self):
        options = tw.ParsingOptions(
            **self.names, tools=self.found.tools, prompt_end=self.found.prompt
        )
        message = tw.parse_output(self.found.output, options)
        calls = [(it.function.name, it.function.arguments) for it in message.tool_calls or ()]
        return meaning(message.reasoning_content, message.content, calls)

    def theirs(self, stream):
        tokenizer, output = tokenizer_for(self.corpus), self.found.output
        kind = ParserManager.get_parser(self.names.get(CALLS), self.names.get(REASONING), True)
        request = ChatCompletionRequest(messages=[QUESTION], tools=self.found.tools)
        parser = kind(tokenizer, request.tools, chat_template_kwargs=self.switches)
        prompt = tokenizer.encode(self.found.prompt[-400:])
        if not stream:
            parser.set_prompt_token_ids(prompt)
            reasoning, content, calls = parser.parse(
                output, request, True, tokenizer.encode(output)
            )
            return meaning(reasoning, content, [(it.name, it.arguments) for it in calls or ()])

        reasoning, content, calls = "", "", {}
        # Words come whole, as a real vocabulary has most of them. The last step is the end token's.
        for text in [*re.findall(rf"{MARKER.pattern}| ?\w+|.", output, re.DOTALL), ""]:
            ids = tokenizer.backend_tokenizer.encode(text).ids
            if delta := parser.parse_delta(text, ids, request, prompt, finished=not text):
                reasoning += delta.reasoning or ""
                content += delta.content or ""
                for call in delta.tool_calls:
                    parts = calls.setdefault(call.index, ["", ""])
                    parts[0] = parts[0] or call.function.name or ""
                    parts[1] += call.function.arguments or ""
        return meaning(reasoning, content, calls.values())


def trials(field, name):
    """The turns of the templates that name a parser, or else those of our own for its format."""
    found = {}
    for template in WITH_PARSERS:
        if getattr(template, field) == SAME_FORMAT.get(name, name):
            for trial in rendered_trials(template, field, name):
                found.setdefault((trial.found.prompt[-16:], trial.found.output), trial)
    part = 0 if field == REASONING else 2
    if any(trial.found.turn[part] for trial in found.values()):
        return list(found.values())
    return list(own_trials(field, name))


def rendered_trials(template, field, name):
    every = samples(template)
    corpus = template.source + "".join(it.prompt + it.output for it in every.values())
    for case, found in every.items():
        options = options_for(template, found)
        # The template's other parser runs too, if vLLM has it.
        names = {it: getattr(options, it) for it in FIELDS if getattr(options, it) in SHARED[it]}
        switches = json.loads(template.kwargs or "{}")
        if found.prompt.rstrip().endswith("</think>"):
            switches |= {"enable_thinking": False, "thinking": False}
        reasoning, _, calls = found.turn
        needed = {REASONING: reasoning or "think>" in found.output, CALLS: calls}
        is_readable = field in names and all(it in names for it in needed if needed[it])
        if is_readable and (field == CALLS or reasoning or not calls):
            names = {
                it: name if SAME_FORMAT.get(name) == known else known for it, known in names.items()
            }
            yield Trial(case, found, names, switches, corpus)


def own_trials(field, name):
    if field == REASONING:
        opener, closer, end = THOUGHTS.get(name, ("<think>", "</think>", ""))
        output = THOUGHT + closer + ANSWER + end
        # Where the prompt does not open the reasoning, the model does.
        parts = ("", opener + output) if end or name in ("granite", "ripple") else (opener, output)
        found = Sample("<|assistant|>" + parts[0], parts[1], (THOUGHT, ANSWER, []), TOOLS, False)
        switches = {"thinking": True, "enable_thinking": True, "reasoning_effort": "high"}
        yield Trial("reasoning+content", found, {field: name}, switches, opener + output)
        return
    turns = {case: turn for case, turn in CASES.items() if turn[2] and not turn[0] + turn[1]}
    outputs = {case: TEMPLATE_OF[name](turn[2]) for case, turn in turns.items()}
    if name == "hy_v4":
        # vLLM takes no white space between the tags.
        outputs = {case: it.replace(">\n<arg_", "><arg_") for case, it in outputs.items()}
    for case, output in outputs.items():
        found = Sample("<|assistant|>", output, turns[case], TOOLS, False)
        yield Trial(case, found, {field: name}, {}, "".join(outputs.values()))


@cache
def tokenizer_for(corpus):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    # Olmo's parser looks these up, though it finds its markers as text.
    pieces = [*alphabet, "Ġ</", "</", "think"]
    backend = Tokenizer(models.BPE({it: id for id, it in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    markers = set(MARKER.findall(corpus))
    if ":v4>" not in corpus:
        markers |= {"<think>", "</think>"}
    # Some parsers demand these, though not every template of their family writes them.
    markers |= {"<|python_tag|>", "[TOOL_CALLS]", "<|tool_call_start|>", "<|tool_call_end|>"}
    backend.add_tokens(sorted(markers))
    suffix = {"token_suffix": ":opensource"} if ":opensource>" in corpus else {}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **suffix)
