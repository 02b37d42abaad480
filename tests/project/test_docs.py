"""The README and the docs do what they say."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import ROOT
from tokenwire.testing import MockEngine, serve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install or build the project, which `make package-check` and CI do.
SET_UP = ("pip ", "make ", "cargo ", "micromamba ", "rust/fuzz/run ", "TOKENWIRE_REAL_MODEL=")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    no_downloads = not os.environ.get("TOKENWIRE_REAL_MODEL")
    skip = pytest.mark.skipif(no_downloads, reason="set TOKENWIRE_REAL_MODEL=1 to download SmolLM2")
    return [
        pytest.param(page, id=page.name, marks=[skip] if "SmolLM2" in "".join(found) else [])
        for page in PAGES
        if (found := blocks(page, language))
    ]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks_run(page, tmp_path):
    script = tmp_path / "test_page.py"
    script.write_text("\n".join(blocks(page, "python")), "utf-8")
    runner = ["-m", "pytest"] if "def test_" in script.read_text("utf-8") else []
    subprocess.run([sys.executable, *runner, script], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.skipif(not all(map(shutil.which, ["bash", "curl", "make"])), reason="needs a shell")
@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@pytest.mark.parametrize("page", pages_with("sh"))
def test_shell_blocks_run(page, tmp_path):
    """Servers get a free port, and each command is pointed at the latest one."""
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": path}, "text": True}
    with ExitStack() as stack:
        url = stack.enter_context(serve(MockEngine(ttft_ms=1)))
        for command in "".join(blocks(page, "sh")).replace("|\n", "|").splitlines():
            if command.startswith("make "):
                subprocess.run(["make", "--dry-run", command.split()[1]], cwd=ROOT, check=True)
            elif command.endswith("&"):
                words = ["bash", "-c", f"exec {command[:-1]} --port 0"]
                server = subprocess.Popen(words, stdout=subprocess.PIPE, **options)
                stack.enter_context(server)
                stack.callback(server.terminate)
                url = server.stdout.readline().split()[-1]
            elif not command.startswith((*SET_UP, "sleep ")):
                words = ["bash", "-o", "pipefail", "-c", re.sub(r"http://[\w.:-]+", url, command)]
                assert subprocess.check_output(words, timeout=120, **options).strip(), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_architecture_names_paths_that_exist():
    paths = re.findall(
        r"`(?:python )?(\w+/[\w./]+)`", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    starts = [ROOT, ROOT / "rust/core/src", ROOT / "python/tokenwire"]
    assert paths
    assert [path for path in paths if not any((it / path).exists() for it in starts)] == []


def test_the_demo_shows_a_prompt_and_both_sides_of_an_answer():
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    read, written = re.findall(r"answer +.(.*).", output)
    assert written == read.partition(".")[0] != read
    assert r"mean?<|im_end|>\n<|im_start|>assistant" in output and "2 end with the id 129" in output
