"""Every parser that both vLLM and tokenwire have, on what a model of its format writes.

Ours must give the turn that the text was rendered from. vLLM's may keep white space around the
reasoning and the content, and may differ otherwise only as listed here and in docs/plugin.md.
"""

import pytest
from both_parsers import SHARED, trials

# For each of vLLM's faults, the parsers that have it in some checked version, and in which cases.
# "streams" is every case when it is streamed, and "ids" is every call that has an id.
DIFFERENCES = {
    "it ignores whether the prompt has opened the reasoning": {
        "cohere_command3": "reasoning+call reasoning+content+two",
        "kimi_k2 qwen3 seed_oss": "content content+call",
    },
    "it drops the text beside a call": {
        "gemma4 minicpm5 olmo3 phi4_mini_json": "content+call reasoning+content+two",
    },
    "it gives a string the type that it looks like": {
        "dots functiongemma muse_glimmer": "digits-as-string json-as-string quoted-string",
    },
    "it keeps Python's spelling of a value as a string": {
        "gemma4 qwen3_coder seed_oss step3 step3p5": "null nested nested-null",
    },
    "it leaves out values that are not strings": {"functiongemma": "typed null nested nested-null"},
    "it strips a string": {"dots seed_oss step3": "edge-space"},
    "it gives no arguments in place of {}": {
        "cohere_command3 cohere_command4 granite-20b-fc internlm": "no-arguments",
        "llama3_json llama4_json step3": "no-arguments",
    },
    "it misses the call": {
        "functiongemma lfm2 llama4_pythonic olmo3 pythonic": "odd-names",
        "lfm2": "quotes json-as-string quoted-string",
        "internlm": "two",
        "minicpm5": "nested-null",
        "phi4_mini_json": "nested json-as-string",
        "step3 xlam": "markup",
    },
    "it takes [CALL_ID] and the id for a part of the name": {"mistral": "ids"},
    "its stream leaks markup, garbles arguments or is empty": {
        "functiongemma hunyuan_a13b jamba minicpm5 phi4_mini_json xlam": "streams",
    },
}


def is_listed(name, trial, stream):
    listed = {
        case
        for parsers in DIFFERENCES.values()
        for names, cases in parsers.items()
        if name in names.split()
        for case in cases.split()
    }
    has_ids = "ids" in listed and "[CALL_ID]" in trial.found.output
    return trial.case in listed or has_ids or (stream and "streams" in listed)


def stripped(turn):
    return turn[0].strip(), turn[1].strip(), turn[2]


@pytest.mark.parametrize(
    ("field", "name"), [(field, name) for field, names in SHARED.items() for name in names]
)
def test_a_parser_reads_what_vllms_reads(field, name):
    found = trials(field, name)
    assert found
    for trial in found:
        ours = trial.ours()
        assert stripped(ours) == trial.meant(), trial.case
        for stream in (False, True):
            if not is_listed(name, trial, stream):
                theirs = trial.theirs(stream)
                assert stripped(theirs) == stripped(ours), (trial.case, stream)
