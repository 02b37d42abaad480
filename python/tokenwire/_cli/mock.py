"""`tokenwire mock`."""

from __future__ import annotations

import argparse
import json
import os
from typing import TYPE_CHECKING, Any

from tokenwire._calls.extras import require_extra
from tokenwire._cli.server import hide_expected_logs, open_listener, run_server
from tokenwire._cli.terminal import AddCommand, CommandError, emit, escape_controls
from tokenwire._cli.values import within
from tokenwire._types.limits import Limits
from tokenwire.protocol import CalibrationResults, PerformanceModel

if TYPE_CHECKING:
    from starlette.applications import Starlette

# Workers are new interpreters, so they get the app's settings from the environment.
_SETTINGS_VARIABLE = "TOKENWIRE_MOCK_SETTINGS"
_APP_SETTINGS = ("model", "ttft_ms", "itl_ms", "tokenizer", "incremental", "max_logprobs")


def add_commands(add: AddCommand) -> None:
    summary = "serve a mock model on OpenAI's and Anthropic's routes and SGLang's /generate"
    parser = add("mock", help=summary, description=summary)
    option = parser.add_argument
    delay = within(float, 0, 86_400_000)
    option("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    option(
        "--port",
        type=within(int, 0, 65535),
        default=8000,
        help="the port to listen on, or 0 for any free one (default: %(default)s)",
    )
    option(
        "--model",
        default="mock",
        metavar="NAME",
        help="the name under which the model is served (default: %(default)s)",
    )
    option(
        "--ttft-ms",
        type=delay,
        metavar="MS",
        help="the time to the first token, in milliseconds (default: 0)",
    )
    option(
        "--itl-ms",
        type=delay,
        metavar="MS",
        help="the time between tokens, in milliseconds (default: 0)",
    )
    option(
        "--calibration",
        metavar="FILE",
        help="replay the timing that `tokenwire calibrate --output` wrote to this file",
    )
    option(
        "--tokenizer",
        metavar="FILE",
        help="take the vocabulary from this tokenizer.json (default: a built-in vocabulary)",
    )
    option(
        "--workers",
        type=within(int, 1, 1024),
        default=1,
        metavar="N",
        help="how many server processes to run (default: %(default)s)",
    )
    option(
        "--incremental",
        action="store_true",
        help="send only what is new in each frame of /generate, not all the output so far",
    )
    option(
        "--max-logprobs",
        type=within(int, 0, Limits().top_logprobs),
        default=20,
        metavar="N",
        help="the most alternatives that a request may ask for at each token (default: 20)",
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    try:
        require_extra("serve", "starlette", "uvicorn")
    except ImportError as error:
        raise CommandError(str(error)) from None
    settings = {name: getattr(arguments, name) for name in _APP_SETTINGS}
    settings["fit"] = _read_fit(arguments)
    app = _create_app(**settings)
    listener, url = open_listener(arguments.host, arguments.port)
    emit(escape_controls(f"Serving the model {arguments.model!r} at {url}") + "\n")
    if arguments.workers > 1:
        os.environ[_SETTINGS_VARIABLE] = json.dumps(settings)
    options = {"lifespan": "off", "timeout_graceful_shutdown": 1}
    run_server(listener, app, _worker_app, arguments.workers, **options)
    return 0


def _read_fit(arguments: argparse.Namespace) -> Any:
    """Only the fit goes on to the workers: the file may be large, or a pipe."""
    from tokenwire.testing._mock import checked_fit

    if (path := arguments.calibration) is None:
        return None
    if arguments.ttft_ms is not None or arguments.itl_ms is not None:
        raise CommandError("give --calibration, or --ttft-ms and --itl-ms, but not both")
    try:
        return checked_fit(CalibrationResults.from_file(path)).to_dict()
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(f"{path} is not a calibration: {error}") from None


def _worker_app() -> Starlette:
    return _create_app(**json.loads(os.environ[_SETTINGS_VARIABLE]))


def _create_app(
    model: str,
    ttft_ms: float | None,
    itl_ms: float | None,
    fit: Any,
    tokenizer: str | None,
    incremental: bool,
    max_logprobs: int,
) -> Starlette:
    from tokenwire import TokenwireError, Vocabulary
    from tokenwire.testing import MockEngine
    from tokenwire.testing._app import create_test_app

    hide_expected_logs()
    try:
        vocabulary = None if tokenizer is None else Vocabulary.from_file(tokenizer)
    except (OSError, ValueError, TokenwireError) as error:
        raise CommandError(f"cannot read the tokenizer {tokenizer}: {error}") from None
    try:
        calibration = None if fit is None else PerformanceModel.from_dict(fit)
        engine = MockEngine(
            vocabulary, ttft_ms=ttft_ms or 0, itl_ms=itl_ms or 0, calibration=calibration
        )
        return create_test_app(
            engine, model=model, incremental=incremental, max_logprobs=max_logprobs
        )
    except ValueError as error:
        raise CommandError(str(error)) from None
