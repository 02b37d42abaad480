"""How a pickle still opens after its class has moved or gained fields."""

import sys
from dataclasses import MISSING, fields
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

# Where the classes are now, and the private modules that earlier releases named in their pickles.
_MOVED_MODULES = {
    "": ("_events", "_limits", "_request", "_request.request", "_responses", "_rollouts"),
    "._types.pickling": ("_request.source",),
    "._types.errors": ("_engine", "_errors", "_faults"),
    ".protocol": tuple(
        f"protocol._{name}"
        for name in ("backend", "finish", "logprobs", "options", "requests", "streaming")
    ),
}


class Source:
    """What the second release pickled of the body of a Messages or Responses request."""

    api: str
    body: dict[str, Any]


def publish(package: str) -> None:
    """Makes the classes that a package exports pickle and print under its name.

    Their annotations are then looked up there too, so the module of a public dataclass must not
    have `from __future__ import annotations`.
    """
    module = sys.modules[package]
    for name in module.__all__:
        if isinstance(value := getattr(module, name), type) and value.__module__ != package:
            value.__module__ = package


def stored(cls: type[T]) -> type[T]:
    """Makes unpickling give their defaults to the fields that an older pickle lacks.

    It goes above `@dataclass`, which would replace a frozen class's inherited `__setstate__`.
    """
    cls.__setstate__ = restore  # type: ignore[attr-defined]
    return cls


def restore(instance: Any, state: Any, may_lack: tuple[str, ...] = ()) -> None:
    """`may_lack` names the fields that are made when they are first read."""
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
        if field.name in state or field.name in may_lack:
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
