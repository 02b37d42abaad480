"""Names the settings that an upstream was not given, in a header and in the log."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from tokenwire._native import dumps
from tokenwire.asgi._failure import log

# Paths hold the client's own keys, and proxies refuse long headers.
_MOST_PATHS = 20
_LONGEST_PATH = 60
_UNSAFE = re.compile(r"[^\w.\[\]-]", re.ASCII)
_POSITION = re.compile(r"\[\d+\]")


def dropped_header(paths: Iterable[str], api: str) -> dict[str, str]:
    shown = tuple(path[:_LONGEST_PATH] for path in paths)
    if len(shown) > _MOST_PATHS:
        # One path of each kind, so that the marks of a long conversation crowd out no setting.
        shown = tuple({_POSITION.sub("[]", path): path for path in shown}.values())
    return {"x-dropped-fields": _header(shown[:_MOST_PATHS], api)} if shown else {}


@lru_cache(1024)
def _header(paths: tuple[str, ...], api: str) -> str:
    safe = [_UNSAFE.sub("?", path) for path in paths]
    for path in safe:
        _log_once(_POSITION.sub("[]", path), api)
    return dumps(safe).decode()


@lru_cache(1024)
def _log_once(path: str, api: str) -> None:
    """An agent sends the same settings with each request."""
    log.warning("Dropped %s, which this %s upstream cannot take", path, api)
