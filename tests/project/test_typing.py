"""Users' code passes both type checkers, and so does the README's first example."""

import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT

NO_NODE = pytest.mark.skipif(shutil.which("node") is None, reason="pyright needs Node.js")


@pytest.mark.parametrize(
    "checker",
    [
        pytest.param(["mypy", "--strict"], id="mypy"),
        pytest.param(["pyright", "--pythonpath", sys.executable], id="pyright", marks=NO_NODE),
    ],
)
def test_typed_usage(checker, tmp_path):
    first = re.search(
        r"^```python\n(.*?)^```$", (ROOT / "README.md").read_text("utf-8"), re.M | re.S
    )
    (tmp_path / "readme.py").write_text(first[1], "utf-8")
    shutil.copy(ROOT / "tests/project/typed_usage.py", tmp_path)
    command = [sys.executable, "-m", *checker, "readme.py", "typed_usage.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
