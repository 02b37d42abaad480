"""Draws the README's chart from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"Reading": "#2a6f97", "Real streams": "#5b8c5a", "Writing": "#c8553d"}


def ratios(section):
    text = (DOCS / "benchmarks.md").read_text("utf-8").split(f"\n## {section}\n")[1]
    rows = re.findall(r"^\| (.+?) \|.*? ([\d.]+)x \|", text.split("\n## ")[0], re.M)
    return {name.replace("`", ""): float(ratio) for name, ratio in rows}


def main():
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    axes = figure.subplots()
    for section, colour in COLOURS.items():
        found = ratios(section)
        bars = axes.barh(list(found), list(found.values()), color=colour, label=section)
        axes.bar_label(bars, fmt="{:.1f}x", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("Times as fast as hand-tuned Python, which is the line at 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(DOCS / "images/benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
