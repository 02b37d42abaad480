"""How a pickle still opens after its class has moved or gained fields."""

import sys
from dataclasses import MISSING, fields
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

# Where the classes are now, and the private modules that earlier releases named in their pickles.
_MOVED_MODULES = {
    "": ("_events", "_limits", "_request", "_request.request", "_responses", "_rollouts"),
    "._calls.request": ("_request.source",),
    "._types.errors": ("_engine", "_errors", "_faults"),
    ".protocol": tuple(
        f"protocol._{name}"
        for name in ("backend", "finish", "logprobs", "options", "requests", "streaming")
    ),
}


def stored(cls: type[T]) -> type[T]:
    """Makes unpickling give their defaults to the fields that an older pickle lacks.

    It goes above `@dataclass`, which would replace a frozen class's inherited `__setstate__`.
    """
    cls.__setstate__ = _restore  # type: ignore[attr-defined]
    return cls


def _restore(instance: Any, state: Any) -> None:
    known = instance.__dataclass_fields__
    if isinstance(state, list):
        # A frozen class pickles its values without their names, so its new fields must go last.
        state = {field.name: value for field, value in zip(fields(instance), state, strict=False)}
    elif isinstance(state, tuple):
        attributes, slots = state
        state = attributes | slots if attributes else slots
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    if state.keys() >= known.keys():
        return
    for field in fields(instance):
        if field.name in state:
            continue
        if field.default_factory is not MISSING:
            object.__setattr__(instance, field.name, field.default_factory())
        elif field.default is not MISSING:
            object.__setattr__(instance, field.name, field.default)
        elif field.init:
            raise TypeError(f"the pickle of a {type(instance).__name__} lacks {field.name}")


def register_moved_modules() -> None:
    """Lets `pickle` find the modules of earlier releases.

    It imports a module's package first and then looks in `sys.modules`, so this also serves a
    program that has not imported tokenwire itself.
    """
    for new, olds in _MOVED_MODULES.items():
        module = import_module("tokenwire" + new)
        sys.modules.update({f"tokenwire.{old}": module for old in olds})
