"""What the JSON writer does with objects that are not plain JSON values."""

from collections.abc import Mapping
from typing import Any


def simplify(value: Any) -> object:
    """One step closer to dicts, lists and scalars."""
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
