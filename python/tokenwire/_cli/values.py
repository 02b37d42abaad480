"""Reading the values of options."""

import argparse
import json
import math
from collections.abc import Callable
from typing import Any


def within(kind: type[int | float], low: int, high: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            wanted = "an integer" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"must be {wanted} from {low} to {high}, not {text!r}")
        return value

    return parse


def positive(text: str) -> float:
    if not 0 < (value := _number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a number above 0, not {text!r}")
    return value


def parameter_count(text: str) -> float:
    scale = {"M": 1e6, "B": 1e9, "T": 1e12}.get(text[-1:].upper())
    value = _number(text[:-1]) * scale if scale else _number(text)
    # A bare 8 is meant as 8B, and would give rates a billion times too low.
    if not 1e4 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"must be a count such as 8B, 135M or 7e9, not {text!r}")
    return value


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"must be a JSON object: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("must be a JSON object")
    return value


def header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        # The text is not repeated, since it may be a key.
        raise argparse.ArgumentTypeError("must have the form 'Name: value'")
    return name, value


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
