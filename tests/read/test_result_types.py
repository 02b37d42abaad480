"""A named `api=` fixes the type of the result, for type checkers and in fact."""

import os
import subprocess
import sys

import pytest

import tokenwire as tw
from support import ROOT

NAMED = dict.fromkeys(["chat", "messages", "responses", "gemini"], "ChatCompletion")
NAMED["completions"] = "Completion"
CALLS = [
    "aggregate(source, api={!r})",
    "aggregate_chunks(source, api={!r})",
    "await aggregate_async(source, api={!r})",
    "await aggregate_chunks_async(source, api={!r})",
    "DeltaAggregator(api={!r}).finish()",
    "DeltaAggregator(api={!r}).snapshot()",
]


@pytest.mark.parametrize("api", NAMED)
def test_even_an_empty_result_has_the_promised_type(api):
    assert type(tw.DeltaAggregator(api=api).snapshot()).__name__ == NAMED[api]


def test_a_type_checker_knows_the_result(tmp_path):
    results = NAMED | {"auto": "ChatCompletion | Completion"}
    lines = ["from typing import Any, assert_type", "from tokenwire import *"]
    lines.append("async def check(source: Any) -> None:")
    for api, result in results.items():
        lines += [f"    assert_type({call.format(api)}, {result})" for call in CALLS]
    lines.append('    plain: DeltaAggregator = DeltaAggregator(api="chat")')
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", program]
    environment = os.environ | {"MYPYPATH": str(ROOT / "python")}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
