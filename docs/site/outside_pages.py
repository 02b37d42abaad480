"""A MkDocs hook that adds the README, the changelog and the examples to the site.

Links are written for the repository, where those files stand outside `docs`. In the site they stand
beside the other pages, so links to and from them are rewritten before MkDocs checks them.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, page in PAGES.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text("utf-8")))
    for example in sorted((ROOT / "examples").glob("*.py")):
        content = f"# examples/{example.name}\n\n````python\n{example.read_text('utf-8')}````\n"
        page = f"examples/{example.stem}.md"
        files.append(
            File.generated(config, page, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"\]\((?:\.\./)?(examples/\w+)\.py\)", r"](\1.md)", markdown)
    for name, page in PAGES.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}")
    markdown = re.sub(r"\[([^]]*)\]\(\.\./([^)#]*)\)", _unlinked, markdown)
    return markdown.replace("](docs/", "](")


def _unlinked(link: re.Match[str]) -> str:
    """Other files of the repository have no page. A broken link stays, for MkDocs to report."""
    return link[1] if (ROOT / link[2]).exists() else link[0]
