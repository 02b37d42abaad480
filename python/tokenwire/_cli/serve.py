"""`tokenwire serve`."""

from __future__ import annotations

import argparse
import gc
import ipaddress
import json
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

from tokenwire import DeltaGenerator, ParsingOptions, Renderer, TokenwireError
from tokenwire._calls.extras import require_extra
from tokenwire._cli.serve_settings import ModelSettings, Settings, read_settings
from tokenwire._cli.server import hide_expected_logs, open_listener, run_server
from tokenwire._cli.terminal import AddCommand, CommandError, emit, escape_controls

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from tokenwire.asgi import Bill, Upstream

_SETTINGS_VARIABLE = "TOKENWIRE_SERVE_SETTINGS"
# Longer than a load balancer keeps an idle connection, so that it never reuses a closed one.
_IDLE_CONNECTION_SECONDS = 75


def add_commands(add: AddCommand) -> None:
    summary = "serve other servers' models to clients of chat, Messages and Responses"
    parser = add("serve", help=summary, description=summary)
    option = parser.add_argument
    option(
        "--upstream",
        action="append",
        metavar="URL",
        help="a server's base URL, with or without /v1; several are tried in order",
    )
    option(
        "--api",
        help="the upstream's API: chat, messages or responses, or with --renderer vLLM's "
        "completions or sglang (default: chat)",
    )
    option(
        "--server",
        metavar="NAME",
        help="the kind of upstream, such as openai, anthropic, vllm, sglang or llama.cpp",
    )
    option(
        "--model",
        action="append",
        metavar="OURS[=THEIRS]",
        help="a name to serve, and the upstream's name for it (default: any of the upstream's)",
    )
    option("--upstream-key-env", metavar="NAME", help="the variable that has the upstream's key")
    option(
        "--renderer",
        metavar="NAME_OR_FOLDER",
        help="the model whose chat template and tokenizer make and count the prompts",
    )
    for name, what in (("--reasoning-parser", "reasoning"), ("--tool-call-parser", "tool calls")):
        option(name, metavar="NAME", help=f"the format of its {what} (default: from the template)")
    option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="the longest that an upstream may be silent (default: 600)",
    )
    option("--config", metavar="FILE", help="read the models and the settings from this TOML file")
    option("--host", help="the address to listen on (default: 127.0.0.1)")
    option("--port", type=int, help="the port to listen on, or 0 for any free one (default: 8080)")
    option(
        "--api-key-env",
        metavar="NAME",
        help="the variable that has the key that clients must send; needed beyond loopback",
    )
    option("--usage-log", metavar="FILE", help="add a line of JSON to this file for each request")
    option("--workers", type=int, metavar="N", help="how many processes to run (default: 1)")
    option(
        "--keep-alive",
        type=float,
        metavar="SECONDS",
        help="the longest silence in a stream, or 0 for no keep-alives (default: 15)",
    )
    option(
        "--shutdown-timeout",
        type=float,
        metavar="SECONDS",
        help="how long open requests may go on after SIGTERM (default: 25)",
    )
    for name, kind, unit, what in (
        ("--max-episodes", int, "N", "how many episodes may be kept at once (default: 1024)"),
        ("--max-episode-tokens", int, "N", "the size at which one is full (default: 1000000)"),
        ("--max-episode-age", float, "SECONDS", "the age at which one is deleted (default: 21600)"),
    ):
        option(name, type=kind, metavar=unit, help=what)
    parser.set_defaults(run=_run)


def build_app(settings: Settings) -> Starlette:
    from tokenwire.asgi import create_app
    from tokenwire.asgi._endpoint import Gatekeeper
    from tokenwire.asgi._episode_store import EpisodeRoutes, EpisodeStore

    engines: dict[Any, Upstream] = {it.name: _upstream(settings, it) for it in settings.models}
    api_key = settings.key_in(settings.api_key_env, settings.place("api_key_env"))
    renderers = {name: it.renderer for name, it in engines.items() if it._takes_ids and it.renderer}
    store = None
    if renderers and settings.workers == 1:
        store = EpisodeStore(
            settings.max_episodes, settings.max_episode_tokens, settings.max_episode_age
        )
    app = create_app(
        engines.get(None, engines),
        episodes=store,
        api_key=api_key,
        keep_alive=settings.keep_alive or None,
        on_usage=_usage_log(settings),
        metrics=True,
    )
    if renderers:
        app.routes.extend(EpisodeRoutes(store, renderers, Gatekeeper(api_key)).routes())
    return app


def _upstream(settings: Settings, model: ModelSettings) -> Upstream:
    from tokenwire.asgi import Upstream
    from tokenwire.asgi._token_apis import TOKEN_APIS

    for name in ("reasoning_parser", "tool_call_parser"):
        if (parser := getattr(model, name)) is None:
            continue
        if model.renderer is None or model.api not in TOKEN_APIS:
            raise CommandError(
                f"{settings.place(name, model)} is only for an upstream of token ids"
            )
        try:
            DeltaGenerator("", parsing=ParsingOptions(**{name: parser}))
        except ValueError as error:
            raise CommandError(f"{settings.place(name, model)}: {error}") from None
    key = settings.key_in(model.upstream_key_env, settings.place("upstream_key_env", model))
    renamed = {"upstream": ("url", model.upstream), "upstream_key_env": ("api_key", key)}
    arguments: dict[str, Any] = {}
    # The settings are added one at a time, so that an error can name the one that is wrong.
    for name in ("upstream", "api", "server", "model", "upstream_key_env", "timeout"):
        arguments.update([renamed.get(name, (name, getattr(model, name)))])
        try:
            upstream = Upstream(**arguments)
        except ValueError as error:
            raise CommandError(f"{settings.place(name, model)}: {error}") from None
    if model.renderer is not None:
        upstream.renderer = _renderer(settings, model)
    elif upstream._takes_ids:
        raise CommandError(f"{settings.place('renderer', model)} is required for {model.api}")
    return upstream


def _renderer(settings: Settings, model: ModelSettings) -> Renderer:
    try:
        return _load_renderer(model.renderer, model.reasoning_parser, model.tool_call_parser)
    except (ImportError, OSError, ValueError, TokenwireError) as error:
        raise CommandError(f"{settings.place('renderer', model)}: {error}") from None


@cache
def _load_renderer(name: str, reasoning: str | None, calls: str | None) -> Renderer:
    """Several names of one model share its tokenizer."""
    return Renderer.from_pretrained(
        name, reasoning_parser=reasoning or "auto", tool_call_parser=calls or "auto"
    )


def _usage_log(settings: Settings) -> Callable[[Bill], None] | None:
    if settings.usage_log is None:
        return None
    try:
        file = os.open(settings.usage_log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    except OSError as error:
        place = settings.place("usage_log")
        raise CommandError(f"{place}: cannot open {settings.usage_log}: {error.strerror}") from None

    def write(bill: Bill) -> None:
        # One unbuffered append, so that workers share the file and a crash loses no line.
        line = rest = bill.to_json() + b"\n"
        try:
            while rest:
                rest = rest[os.write(file, rest) :]
        except OSError as error:
            message = "Cannot write to the usage log (%s): %s"
            logging.getLogger("tokenwire.asgi").error(
                message, error.strerror, line.decode().strip()
            )

    return write


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _run(arguments: argparse.Namespace) -> int:
    settings = read_settings(arguments)
    if settings.api_key_env is None and not _is_loopback(settings.host):
        needed = "--api-key-env" if settings.config is None else "api_key_env"
        raise CommandError(
            f"{settings.host} is not a loopback address, so clients need an API key; give {needed}"
        )
    with ExitStack() as stack:
        if settings.workers > 1:
            os.environ[_SETTINGS_VARIABLE] = json.dumps(asdict(settings))
            # The workers' metrics meet in these files. prometheus_client reads this on import.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokenwire-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        try:
            require_extra("serve", "starlette", "uvicorn", "aiohttp", "prometheus_client")
        except ImportError as error:
            raise CommandError(str(error)) from None
        app = _process_app(settings)
        listener, url = open_listener(settings.host, settings.port)
        # uvicorn raises the signal again once it has stopped, which would look like a crash.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        names = ", ".join(each.name or "the upstream's models" for each in settings.models)
        emit(escape_controls(f"Serving {names} at {url}") + "\n")
        run_server(
            listener,
            app,
            _worker_app,
            settings.workers,
            lifespan="on",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
            timeout_graceful_shutdown=settings.shutdown_timeout,
        )
    return 0


def _worker_app() -> Starlette:
    stored = json.loads(os.environ[_SETTINGS_VARIABLE])
    models = [ModelSettings(**each) for each in stored["models"]]
    return _process_app(Settings(**stored | {"models": models}))


def _process_app(settings: Settings) -> Starlette:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    hide_expected_logs()
    app = build_app(settings)
    # The objects of open streams live long, and the collector would scan them again and again.
    gc.freeze()
    gc.set_threshold(20_000)
    return app
