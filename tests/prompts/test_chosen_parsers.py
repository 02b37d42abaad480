"""The parsers that a renderer chooses read real templates as well as the manifest's do."""

import json

import pytest
from parse_support import meaning, summary
from prompts_support import real_renderer
from test_real_templates import CASES, options_for, sample

import tokenwire as tw
from chat_templates import CHAT_TEMPLATES


def reads(options, found):
    read = meaning(summary(tw.parse_output(found.output, options)))
    return json.dumps(read, sort_keys=True) == json.dumps(found.turn, sort_keys=True)


@pytest.mark.parametrize("template", CHAT_TEMPLATES, ids=lambda it: it.name)
def test_the_chosen_parsers_read_what_the_manifests_read(template):
    chosen = real_renderer(template).parsing or tw.ParsingOptions()
    if not (template.reasoning_parser or template.tool_call_parser):
        assert chosen == tw.ParsingOptions()
        return
    samples = {name: found for name, turn in CASES.items() if (found := sample(template, turn))}
    missed = []
    for name, found in samples.items():
        listed = options_for(template, found)
        # A model that always reasons has no such part in a past turn, so no parser looks for it.
        is_left_out = template.reasoning_parser and not listed.reasoning_parser
        reasoning = None if is_left_out else chosen.reasoning_parser
        ours = tw.ParsingOptions(reasoning, chosen.tool_call_parser, found.tools, found.prompt)
        if reads(listed, found) and not reads(ours, found):
            missed.append(name)
    assert missed == [], chosen
