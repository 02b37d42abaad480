"""Draws the README's chart from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
GAIN, LOSS = "#2a6f97", "#c8553d"
# Each bar's label, and the section, row and column of its figure.
BARS = {
    "Read text, an event at a time": ("Reading", "Text, one event", 3),
    "Read long real streams": ("Real streams", "12 streams", 1),
    "Read short real streams": ("Real streams", "46 shorter", 1),
    "The slowest of those, with vendors' fields": ("Real streams", "The slowest of the shorter", 2),
    "Write text, a token at a time": ("Writing", "Text, one", 3),
    "Write top-20 logprobs": ("Writing", "Top-20", 3),
    "Translate a stream, chat to Messages": ("Relaying and translating", "Chat to Messages", 3),
    "Translate a request, Responses to chat": ("Requests", "Responses to chat", 3),
    "Prompt of 100,000 tokens, new": ("Prompts", "New conversation, 100,000", 3),
    "Prompt of 100,000 tokens, next turn": ("Prompts", "Next turn, 100,000", 3),
    "Gateway against a bare pipe, an event": ("Gateways", "An event", 6),
    "Gateway against a bare pipe, 100 kB": ("Gateways", "A request of 100 kB", 6),
}


def ratio(section, row, column):
    text = (DOCS / "benchmarks.md").read_text("utf-8").split(f"\n## {section}\n")[1]
    line = next(it for it in text.splitlines() if it.startswith(f"| {row}"))
    return float(re.search(r"[\d.]+", line.split("|")[1 + column])[0])


def main():
    ratios = [ratio(*place) for place in BARS.values()]
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    colours = [GAIN if it >= 1 else LOSS for it in ratios]
    bars = axes.barh(list(BARS), [it - 1 for it in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{it:.2g}x" for it in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.3, 40), xlabel="Times as fast as hand-tuned Python")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
