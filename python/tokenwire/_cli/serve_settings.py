"""The settings of `tokenwire serve`, from its options or from a TOML file."""

from __future__ import annotations

import argparse
import math
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from tokenwire._cli.terminal import CommandError


@dataclass(slots=True)
class ModelSettings:
    """One served model. Without a `name`, it stands for every model of its upstream."""

    name: str | None
    upstream: list[str]
    api: str = "chat"
    server: str | None = None
    model: str | None = None
    upstream_key_env: str | None = None
    renderer: str | None = None
    reasoning_parser: str | None = None
    tool_call_parser: str | None = None
    timeout: float = 600


@dataclass(slots=True)
class Settings:
    """It holds the names of variables and no keys, so workers can be given it as JSON."""

    models: list[ModelSettings] = field(default_factory=list)
    config: str | None = None
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    api_key_env: str | None = None
    usage_log: str | None = None
    keep_alive: float = 15
    shutdown_timeout: float = 25
    max_episodes: int = 1024
    max_episode_tokens: int = 1_000_000
    max_episode_age: float = 21_600

    def place(self, key: str, model: ModelSettings | None = None) -> str:
        """A setting as its user wrote it."""
        if self.config is None:
            return _option(key)
        return f"{self.config}: " + (f"models.{model.name}.{key}" if model else key)

    def key_in(self, variable: str | None, place: str) -> str | None:
        if variable is None:
            return None
        if not (key := os.environ.get(variable, "").strip()):
            # What does not look like a name may be the key itself.
            shown = variable if re.fullmatch("[A-Z_][A-Z0-9_]*", variable) else "that it names"
            raise CommandError(f"{place}: the environment variable {shown} is empty or not set")
        return key


_SERVER_KEYS = [each.name for each in fields(Settings)][2:]
_MODEL_KEYS = [each.name for each in fields(ModelSettings)][1:]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value


def _is_seconds(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


_TEXT = "a string that is not empty", _is_text
_COUNT = "an integer above 0", lambda it: type(it) is int and it > 0
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "port": ("an integer from 0 to 65535", lambda it: type(it) is int and 0 <= it <= 65535),
    "workers": ("an integer from 1 to 1024", lambda it: type(it) is int and 1 <= it <= 1024),
    "keep_alive": ("a number of seconds", _is_seconds),
    "shutdown_timeout": ("a number of seconds", _is_seconds),
    "max_episodes": _COUNT,
    "max_episode_tokens": _COUNT,
    "max_episode_age": ("a number of seconds above 0", lambda it: _is_seconds(it) and it > 0),
    "timeout": ("a number of seconds", _is_seconds),
    "upstream": (
        "a URL or a list of URLs",
        lambda it: _is_text(it) or (isinstance(it, list) and all(map(_is_text, it))),
    ),
}


def _option(key: str) -> str:
    return "--" + key.replace("_", "-")


def _checked(given: Mapping[str, Any], keys: list[str], place: Callable[[str], str]) -> Any:
    for key, value in given.items():
        if key not in keys:
            raise CommandError(f"{place(key)} is unknown; the keys are {', '.join(keys)}")
        wanted, is_right = _KINDS.get(key, _TEXT)
        if not is_right(value):
            raise CommandError(f"{place(key)} must be {wanted}")
    return dict(given)


def read_settings(arguments: argparse.Namespace) -> Settings:
    """An option about the server itself outranks the file."""
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    server = _checked(
        {key: given[key] for key in _SERVER_KEYS if key in given}, _SERVER_KEYS, _option
    )
    shared = {key: given[key] for key in _MODEL_KEYS if key in given}
    if (path := arguments.config) is not None:
        if shared:
            raise CommandError(f"{_option(next(iter(shared)))} cannot be given with --config")
        models, stored = _read_file(path)
        return _settings(models, path, stored | server)
    if "upstream" not in shared:
        raise CommandError("give --upstream URL, or --config FILE")
    names = shared.pop("model", [])
    shared, models = _checked(shared, _MODEL_KEYS, _option), []
    for ours, equals, theirs in (name.partition("=") for name in names):
        if not ours or (equals and not theirs) or any(ours == each.name for each in models):
            raise CommandError("--model must be OURS or OURS=THEIRS, with each of our names once")
        models.append(ModelSettings(ours, model=theirs or None, **shared))
    return _settings(models or [ModelSettings(None, **shared)], None, server)


def _settings(models: list[ModelSettings], path: str | None, given: dict[str, Any]) -> Settings:
    settings = Settings(models, path, **given)
    for key in given:
        if key.startswith("max_episode") and settings.workers > 1:
            raise CommandError(
                f"{settings.place(key)} needs a single worker, since episodes live in one process"
            )
    return settings


def _read_file(path: str) -> tuple[list[ModelSettings], dict[str, Any]]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            stored = tomllib.loads(file.read())
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(f"{path} is not TOML: {error}") from None
    tables = stored.pop("models", None)
    _checked(stored, [*_SERVER_KEYS, "models"], f"{path}: ".__add__)
    if not (tables and isinstance(tables, dict)):
        raise CommandError(f"{path}: models must have a table for each model, as [models.NAME]")
    models = []
    for name, table in tables.items():
        place = f"{path}: models.{name}"
        if not (name and isinstance(table, dict)):
            raise CommandError(f"{place} must be a table with a name")
        _checked(table, _MODEL_KEYS, f"{place}.".__add__)
        if not (urls := table.pop("upstream", None)):
            raise CommandError(f"{place}.upstream is required")
        models.append(ModelSettings(name, [urls] if isinstance(urls, str) else urls, **table))
    return models, stored
