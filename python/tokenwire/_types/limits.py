"""Bounds on everything that outside input can make grow."""

from dataclasses import dataclass, fields

from tokenwire._types.pickling import stored

# JSON is read recursively, and stop strings are indexed by 32-bit integers.
_CEILINGS = {"json_depth": 512, "stop_bytes": 1 << 30}


@stored
@dataclass(frozen=True, slots=True)
class Limits:
    """Bounds on everything that outside input can make grow. See docs/limits.md.

    Pass it as `limits=` to anything that reads such input. Input that exceeds a limit raises
    `LimitExceededError`, or for a request `InvalidRequestError`.

    Attributes:
        event_bytes: The size of one SSE event, and of the text that a tool parser holds back.
        response_bytes: The memory that one response may keep, and that each view of its logprobs
            may take.
        choices: The number of choices in a stream, a request or a generator.
        tool_calls: The number of calls in one choice.
        json_depth: How deeply JSON may nest. It can be at most 512.
        stops: The number of stop strings.
        stop_bytes: The size of all stop strings together. It can be at most 1 GiB.
        top_logprobs: The number of alternatives for one token.
        request_bytes: The size of a request's body.
        request_tools: The number of tools in a request.
        request_messages: The number of messages or items in a request.
        request_blocks: The number of blocks, parts and calls within a request's messages.
        prompt_cache_bytes: The memory in which a `Renderer` keeps the ids of text that it has seen.

    Raises:
        TypeError: A limit is not an int.
        ValueError: A limit is negative, or is above the most that it can be.
    """

    event_bytes: int = 64 << 20
    response_bytes: int = 1 << 30
    choices: int = 4096
    tool_calls: int = 4096
    json_depth: int = 128
    stops: int = 1024
    stop_bytes: int = 64 << 10
    top_logprobs: int = 1024
    request_bytes: int = 64 << 20
    request_tools: int = 8192
    request_messages: int = 100_000
    request_blocks: int = 500_000
    prompt_cache_bytes: int = 256 << 20

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if not isinstance(value, int) or isinstance(value, bool):
                raise TypeError(f"{name} must be an int, not {type(value).__name__}")
            if value < 0:
                raise ValueError(f"{name} must not be negative: {value}")
            if value > _CEILINGS.get(name, value):
                raise ValueError(f"{name} must be at most {_CEILINGS[name]}: {value}")
