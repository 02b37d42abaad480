"""A real server for the length of a test."""

from __future__ import annotations

import asyncio
import logging
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tokenwire._calls.engine import Engine
from tokenwire._calls.extras import require_extra

# The system lowers this to its own maximum. uvicorn listens again, so it must be told as well.
BACKLOG = 65535
_CLEANUP_SECONDS = 10


def serve(
    engine: Engine | Mapping[str, Engine],
    *,
    model: str | Sequence[str] | None = None,
    **options: Any,
) -> Server:
    """Serves an engine on a free loopback port, in a thread of its own, for the length of a test.

    Args:
        engine: What answers the requests, such as a `MockEngine` or a `ScriptedChatEngine`.
        model: The name to serve, or a list of names. By default any name is accepted.
        **options: The other arguments of `create_app`. For a `MockEngine`, `incremental=True` makes
            each frame of `/generate` hold only what is new.

    Returns:
        A context manager for `with` or `async with`, which gives the server's URL. That is
        Anthropic's base URL, and OpenAI's is that plus `/v1`. Leaving it hangs up on open streams.

    Raises:
        ValueError: An option has a wrong value.
        ImportError: The `serve` extra is not installed.
    """
    require_extra("serve", "starlette", "uvicorn")
    from tokenwire.testing._app import create_test_app

    if model is None and not isinstance(engine, Mapping):
        model, options = "mock", {"any_model": True} | options
    return Server(create_test_app(engine, model=model, **options))


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its URL."""
    ipv6 = ":" in host
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    # Connections inherit this. Without it, small frames wait for the client's delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{f'[{host}]' if ipv6 else host}:{listener.getsockname()[1]}"


class Server:
    """Runs any ASGI app. Leaving the context hangs up on the clients that remain."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._thread: threading.Thread | None = None

    def __enter__(self) -> str:
        if self._thread:
            raise RuntimeError("this server is already running")
        listener, url = listen("127.0.0.1", 0)
        started: Future[None] = Future()
        self._stop: Future[None] = Future()
        thread = threading.Thread(
            target=lambda: asyncio.run(self._run(listener, started)), name="tokenwire", daemon=True
        )
        thread.start()
        started.result()
        self._thread = thread
        return url

    def __exit__(self, *exception: object) -> None:
        if self._thread:
            self._stop.set_result(None)
            self._thread.join()
            self._thread = None

    async def __aenter__(self) -> str:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.__exit__)

    async def _run(self, listener: socket.socket, started: Future[None]) -> None:
        try:
            import uvicorn

            config = uvicorn.Config(
                self._app,
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                backlog=BACKLOG,
                timeout_graceful_shutdown=_CLEANUP_SECONDS,
            )
            config.load()
            server = uvicorn.Server(config)
        except Exception as error:
            listener.close()
            started.set_exception(error)
            return
        # The socket already listens, so an early client only waits in its backlog.
        started.set_result(None)
        serving = asyncio.create_task(server.serve([listener]))
        with _ExpectedHangUps():
            await asyncio.wrap_future(self._stop)
            while not (server.started or serving.done()):
                await asyncio.sleep(0.001)
            server.should_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await serving


class _ExpectedHangUps(logging.Filter):
    """Keeps uvicorn, in this thread, from logging a scripted `DropConnection` as a bug."""

    def __enter__(self) -> None:
        self._thread = threading.get_ident()
        logging.getLogger("uvicorn.error").addFilter(self)

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("uvicorn.error").removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        return record.thread != self._thread or "without completing response" not in str(record.msg)
