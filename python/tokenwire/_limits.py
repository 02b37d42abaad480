"""Bounds on everything that outside input can make grow."""

from dataclasses import dataclass, fields

from tokenwire._stored import stored

# JSON is read recursively, and stop strings are indexed by 32-bit integers.
_CEILINGS = {"json_depth": 512, "stop_bytes": 1 << 30}


@stored
@dataclass(frozen=True, slots=True)
class Limits:
    """Pass as `limits=` to anything that reads outside input. See docs/limits.md."""

    event_bytes: int = 64 << 20
    response_bytes: int = 1 << 30
    choices: int = 4096
    tool_calls: int = 4096
    json_depth: int = 128
    stops: int = 1024
    stop_bytes: int = 64 << 10
    top_logprobs: int = 1024
    request_bytes: int = 64 << 20

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if not isinstance(value, int) or isinstance(value, bool):
                raise TypeError(f"{name} must be an int, not {type(value).__name__}")
            if value < 0:
                raise ValueError(f"{name} must not be negative: {value}")
            if value > _CEILINGS.get(name, value):
                raise ValueError(f"{name} must be at most {_CEILINGS[name]}: {value}")
