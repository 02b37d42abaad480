"""Installs tokenwire into a bare environment outside the checkout, and uses it there.

Usage: check_package.py {wheel,sdist,git}...   The git form installs the last commit.
"""

import json
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERVING = """
import urllib.request
from tokenwire.asgi import Upstream
from tokenwire.testing import MockEngine, serve

body = b'{"model": "m", "input": "Hi", "max_output_tokens": 16}'
with serve(MockEngine()) as upstream, serve(Upstream(upstream)) as url:
    assert b'"output_text"' in urllib.request.urlopen(f"{url}/v1/responses", body).read()
"""


def requirement(form, folder):
    if form == "git":
        return f"git+{ROOT.as_uri()}"
    command = {"wheel": ["build", "--release"], "sdist": ["sdist"]}[form]
    maturin = Path(sys.executable).with_name("maturin")
    subprocess.run([maturin, *command, "--out", folder / "dist"], cwd=ROOT, check=True)
    [built] = (folder / "dist").iterdir()
    return built


def check(form, folder):
    def run(program, *arguments):
        command = [folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / program]
        return subprocess.check_output([*command, *arguments], cwd=folder)

    venv.create(folder / "venv", with_pip=True)
    install = "pip", "install", "--quiet", "--disable-pip-version-check"
    run(*install, requirement(form, folder))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    run("python", "-c", example[1])
    run("python", "-c", "import tokenwire.protocol, tokenwire.sglang, tokenwire.testing")

    recording = ROOT / "tests/recordings/vllm/chat-text.sse"
    expected = json.loads(recording.with_suffix(".response.json").read_bytes())
    found = json.loads(run("tokenwire", "aggregate", recording))
    answers = {each["choices"][0]["message"]["content"] for each in (found, expected)}
    assert len(answers) == 1, answers
    [package] = (folder / "venv").rglob("site-packages/tokenwire")
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()

    # Each extra must bring all that its modules need.
    run(*install, "tokenwire[prompts]")
    run("python", ROOT / "examples/demo.py")
    run(*install, "tokenwire[serve]")
    run("python", "-c", SERVING)
    run(*install, "tokenwire[loadgen]")
    run("python", "-c", "import tokenwire.loadgen")


if __name__ == "__main__":
    for form in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            check(form, Path(folder))
        print(f"{form}: installs and runs")
