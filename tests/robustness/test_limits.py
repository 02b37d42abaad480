import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import tokenwire as tw
from support import ROOT

if sys.platform != "linux":
    pytest.skip("only Linux enforces a cap on address space", allow_module_level=True)

import limit_cases

LIMITS = [field.name for field in dataclasses.fields(tw.Limits)]


@pytest.mark.parametrize("case", limit_cases.CASES)
def test_refuses_under_a_memory_cap(case):
    command = [sys.executable, Path(limit_cases.__file__), case]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    assert case.partition("/")[0] in result.stdout


@pytest.mark.parametrize("name", LIMITS)
def test_every_limit_has_a_case_and_is_documented(name):
    # A full cache refuses nothing. tests/prompts has its case.
    has_case = any(case.startswith(f"{name}/") for case in limit_cases.CASES)
    assert has_case or name == "prompt_cache_bytes"
    assert f"| `{name}` |" in (ROOT / "docs/limits.md").read_text("utf-8")
