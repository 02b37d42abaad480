"""How options and protocol types become JSON and back, driven by their type hints."""

import math
import operator
import re
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from tokenwire import _native
from tokenwire._types.limits import Limits
from tokenwire._types.pickling import stored

U8 = typing.Annotated[int, 1 << 8]
U32 = typing.Annotated[int, 1 << 32]
U64 = typing.Annotated[int, 1 << 64]

# Field metadata: leave the key out when the value is None.
OMITTED: dict[str, object] = {"omitted": True}
# Field metadata: the JSON must have the key, although the constructor has a default.
REQUIRED = {"required": True}
# Field metadata: the class writes this field by itself, and never reads it.
NOT_A_KEY = {"not_a_key": True}
# A field's metadata may also have "key", its name in JSON where that differs.

_Reader = Callable[[Any, str], Any]
_Writer = Callable[[Any], Any]


class _Field(NamedTuple):
    name: str
    key: str
    read: _Reader
    write: _Writer
    required: bool
    omitted: bool


class Wire:
    """A dataclass whose fields are its JSON keys. Unknown keys are ignored on reading."""

    __slots__ = ()

    def to_dict(self) -> Any:
        """Returns the JSON form as Python values."""
        wire = {}
        for field in _plan(type(self)):  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) is not None:
                wire[field.key] = field.write(value)
            elif not field.omitted:
                wire[field.key] = None
        return wire

    def to_json(self) -> bytes:
        """Returns the JSON form as bytes. NaN and the infinities are written as null."""
        return _native.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        """Reads the JSON form from Python values.

        Args:
            data: The decoded JSON. Keys that this type does not have are ignored.

        Raises:
            ValueError: A field is missing or wrong. The message names it.
        """
        return cls._read(data, cls.__name__)

    @classmethod
    def from_json(cls, text: bytes | str, *, limits: Limits | None = None) -> Self:
        """Reads the JSON form from its text.

        Args:
            text: The JSON. Keys that this type does not have are ignored.
            limits: The bounds on the input, of which `json_depth` applies. The default is
                `Limits()`.

        Raises:
            ValueError: The text is not JSON, or a field is missing or wrong.
            LimitExceededError: The JSON is nested too deeply.
        """
        data = text.encode() if isinstance(text, str) else text
        return cls.from_dict(_native.loads(data, limits))

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if not isinstance(data, Mapping):
            raise mismatch(path, "an object", data)
        values = {}
        for name, key, read, _, required, _ in _plan(cls):  # type: ignore[arg-type]
            if key in data and (required or data[key] is not None):
                values[name] = read(data[key], f"{path}.{key}")
            elif required:
                raise ValueError(f"{path}.{key} is missing")
        return cls(**values)


@stored
@dataclass(slots=True)
class Tagged(Wire):
    """One of several variants: `{kind: value}`, or the bare kind for a variant without data."""

    kind: str
    value: Any = None

    # Each kind's type; None for a variant without data.
    _variants: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        if self.kind not in self._variants:
            raise mismatch(f"{type(self).__name__}.kind", self._kinds(), self.kind)

    def to_dict(self) -> Any:
        hint = self._variants[self.kind]
        return self.kind if hint is None else {self.kind: _writer(hint)(self.value)}

    @classmethod
    def _kinds(cls) -> str:
        return "one of " + ", ".join(cls._variants)

    @classmethod
    def _read(cls, data: Any, path: str) -> Self:
        if isinstance(data, str) and cls._variants.get(data, MISSING) is None:
            return cls(data)
        if isinstance(data, Mapping) and len(data) == 1:
            [(kind, value)] = data.items()
            if cls._variants.get(kind) is not None:
                return cls(kind, _reader(cls._variants[kind])(value, f"{path}.{kind}"))
        raise mismatch(path, cls._kinds(), data)


def mismatch(path: str, wanted: str, found: object) -> ValueError:
    shown = repr(found)
    return ValueError(f"{path} must be {wanted}, not {shown[:60]}{'...' * (len(shown) > 60)}")


def read_as(hint: Any, value: Any, path: str) -> Any:
    """Checks JSON data against a type hint. A `ValueError` names `path`."""
    return _reader(hint)(value, path)


def _write(value: Any) -> Any:
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | bytes):
        return [item if type(item) in (int, float) else _write(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _write(item) for key, item in value.items()}
    return value


@cache
def _plan(cls: Any) -> list[_Field]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return [
        _Field(
            field.name,
            field.metadata.get("key", field.name),
            _reader(hints[field.name]),
            _writer(hints[field.name]),
            "required" in field.metadata or field.default is field.default_factory is MISSING,
            "omitted" in field.metadata,
        )
        for field in fields(cls)
        if "not_a_key" not in field.metadata
    ]


@cache
def _writer(hint: Any) -> _Writer:
    """`Annotated[str, T]` holds a `T` or its text form, and is written as a `T` either way."""
    for member in (hint, *typing.get_args(hint)):
        if isinstance(kind := getattr(member, "__metadata__", [None])[0], type):
            return lambda value: kind(value).to_dict()
    return _write


@cache
def _reader(hint: Any) -> _Reader:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda value, path: value
    if isinstance(hint, typing.TypeVar):
        return _reader(hint.__bound__ or Any)
    if origin is typing.Annotated:
        return _unsigned(arguments[1]) if arguments[0] is int else _reader(arguments[1])
    if origin in (typing.Union, types.UnionType):
        return _union(arguments)
    if origin is list:
        return _list(_reader(arguments[0]))
    if origin is tuple:
        return _tuple([_reader(argument) for argument in arguments])
    if origin is dict:
        return _dict(None if arguments[0] is str else _reader(arguments[0]), _reader(arguments[1]))
    if hint is float:
        return _float
    if hint in _SCALARS:
        return _scalar(hint)
    read: _Reader = hint._read
    return read


_SCALARS = {int: "an integer", str: "a string", bool: "true or false"}
_NUMBER = re.compile("[0-9]{1,20}")


def _scalar(kind: type) -> _Reader:
    def read(value: Any, path: str) -> Any:
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise mismatch(path, _SCALARS[kind], value)
        return value

    return read


def _unsigned(bound: int) -> _Reader:
    def read(value: Any, path: str) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < bound:
            raise mismatch(path, f"an integer from 0 to {bound - 1}", value)
        return operator.index(value)

    return read


def _float(value: Any, path: str) -> float:
    # JSON has no infinity or NaN, so they are written as null, which must read back.
    if value is None:
        return math.nan
    if isinstance(value, float):
        return value
    if type(value) is not int or value.bit_length() > 1023:
        raise mismatch(path, "a number", value)
    return float(value)


def _union(hints: tuple[Any, ...]) -> _Reader:
    *others, last = [_reader(hint) for hint in hints if hint is not types.NoneType]

    def read(value: Any, path: str) -> Any:
        if value is None and types.NoneType in hints:
            return None
        for other in others:
            try:
                return other(value, path)
            except ValueError:
                continue
        return last(value, path)

    return read


def _list(read_item: _Reader) -> _Reader:
    def read(value: Any, path: str) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise mismatch(path, "a list", value)
        return [read_item(item, f"{path}[{position}]") for position, item in enumerate(value)]

    return read


def _tuple(readers: list[_Reader]) -> _Reader:
    def read(value: Any, path: str) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple) or len(value) != len(readers):
            raise mismatch(path, f"a list of {len(readers)}", value)
        return tuple(each(item, path) for each, item in zip(readers, value, strict=True))

    return read


def _dict(read_number: _Reader | None, read_item: _Reader) -> _Reader:
    def read(value: Any, path: str) -> dict[Any, Any]:
        if not isinstance(value, Mapping):
            raise mismatch(path, "an object", value)
        if read_number and not all(_NUMBER.fullmatch(str(key)) for key in value):
            raise mismatch(path, "keyed by numbers", list(value))
        return {
            read_number(int(key), f"a key of {path}") if read_number else key: read_item(
                item, f"{path}.{key}"
            )
            for key, item in value.items()
        }

    return read


def simplify(value: Any) -> object:
    """Takes what the JSON writer does not know one step closer to dicts, lists and scalars."""
    if hasattr(value, "model_dump"):
        # The openai package builds its models unvalidated, which pydantic would warn about.
        return value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


# What OpenAI and vLLM send for a token that cannot occur.
_IMPOSSIBLE = -9999.0


class Alternative(Wire):
    """A token that was ruled out has a logprob of -inf. As null, Dynamo could not read it."""

    __slots__ = ()

    def to_dict(self) -> Any:
        wire = super().to_dict()
        if wire["logprob"] == -math.inf:
            wire["logprob"] = _IMPOSSIBLE
        return wire
