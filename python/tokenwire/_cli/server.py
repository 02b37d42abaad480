"""Runs an app under uvicorn, in one process or several."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tokenwire._cli.terminal import CommandError
from tokenwire.loadgen._open_files import allow_open_files

if TYPE_CHECKING:
    from socket import socket

# What uvicorn logs as a fault when it is stopped with streams open, or is asked for a WebSocket.
_EXPECTED = ("graceful shutdown exceeded", "Unsupported upgrade", "No supported WebSocket")


def open_listener(host: str, port: int) -> tuple[socket, str]:
    """A listening socket and its URL."""
    from tokenwire.testing._serve import listen

    allow_open_files()
    try:
        return listen(host, port)
    except (OSError, TypeError, UnicodeError) as error:
        raise CommandError(f"cannot listen on {host}:{port}: {error}") from None


def run_server(
    listener: socket, app: Any, worker_app: Callable[[], Any], workers: int, **options: Any
) -> None:
    """Workers are new interpreters, each of which imports and calls `worker_app`."""
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from tokenwire.testing._serve import BACKLOG

    options |= {"log_level": "warning", "access_log": False, "ws": "none", "backlog": BACKLOG}
    with listener:
        if workers == 1:
            uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
            return
        # `uvicorn.run` takes a socket only as `fd=`, which it opens as a Unix socket.
        name = f"{worker_app.__module__}:{worker_app.__name__}"
        config = uvicorn.Config(name, factory=True, workers=workers, **options)
        Multiprocess(config, sockets=[listener]).run()


def hide_expected_logs() -> None:
    """Each worker calls this, since it has a logger of its own."""
    logging.getLogger("uvicorn.error").addFilter(_is_unexpected)


def _is_unexpected(record: logging.LogRecord) -> bool:
    import asyncio

    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (cancelled or any(text in str(record.msg) for text in _EXPECTED))
