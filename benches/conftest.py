"""Runs races under pytest-benchmark and prints their ratios.

A module lists its races in `RACES`: each function that builds a `Race`, with its peers' names.
"""

import gc
import json
from functools import cache
from pathlib import Path

import pytest

from race import OURS

# Races and contenders take turns, so that a noisy spell does not fall on one of them alone.
TURNS = 7

results = {}


def pytest_addoption(parser):
    parser.addoption("--save", type=Path, help="write the figures to this JSON file")


def pytest_generate_tests(metafunc):
    entries = [
        pytest.param((build, name), id=f"{build.__name__}-{name}-{turn}")
        for turn in range(TURNS)
        for build, names in metafunc.module.RACES.items()
        for name in (OURS, *names)
    ]
    metafunc.parametrize("entry", entries)


@cache
def checked(build):
    race = build()
    race.check_agreement()
    # Otherwise each collection would walk every race's input.
    gc.collect()
    gc.freeze()
    return race


@pytest.fixture
def run_entry(benchmark, entry):
    def run():
        build, name = entry
        race = checked(build)
        benchmark.group = race.title
        benchmark(race.contenders[name].run)
        if benchmark.stats:
            result = results.setdefault(race.title, {"unit": race.unit, "nanoseconds": {}})
            nanoseconds = round(benchmark.stats.stats.min / race.units * 1e9, 1)
            best = result["nanoseconds"]
            best[name] = min(best.get(name, nanoseconds), nanoseconds)

    return run


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("best time, and how many times tokenwire's it is")
    for title, result in results.items():
        times = result["nanoseconds"]
        terminalreporter.line(f"{title} (ns per {result['unit']})")
        for name, time in times.items():
            ratio = f"{time / times[OURS]:9.2f}x" if name != OURS and OURS in times else ""
            terminalreporter.line(f"  {name:<22}{time:12,.0f}{ratio}")
    if path := config.getoption("--save"):
        path.write_text(json.dumps(results, indent=1) + "\n")
