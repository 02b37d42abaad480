"""What must hold before the first request."""

import math
import numbers

MOST_TOKENS = 1 << 24


def count(name: str, value: int, *, least: int = 1, most: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return int(value)


def positive(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and above 0, not {value}")
    return float(value)
