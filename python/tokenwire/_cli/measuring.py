"""What `tokenwire load` and `tokenwire calibrate` share."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tokenwire._cli.terminal import CommandError, complain, emit
from tokenwire._cli.values import header, json_object, positive, within
from tokenwire.loadgen import EndpointError
from tokenwire.loadgen._checks import MOST_TOKENS
from tokenwire.loadgen._headers import checked_headers
from tokenwire.loadgen._plan import log, measured_before

Result = TypeVar("Result")

token_count = within(int, 1, MOST_TOKENS)


def add_shared_options(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    """Each option is the function's argument of the same name, and has its default."""
    parser.set_defaults(**function.__kwdefaults__ or {})
    option = parser.add_argument
    option(
        "url", metavar="URL", help="the address of an OpenAI-compatible server, with or without /v1"
    )
    option(
        "--model",
        metavar="NAME",
        help="the model to ask for (default: the first that the server lists)",
    )
    option("--api", choices=("chat", "completions"), help="the API to call (default: %(default)s)")
    key_option = parser.add_mutually_exclusive_group().add_argument
    key_option(
        "--api-key",
        metavar="KEY",
        help="the key to send (default: $OPENAI_API_KEY to api.openai.com, and none elsewhere)",
    )
    key_option(
        "--api-key-env",
        dest="api_key",
        type=_key_in_environment,
        metavar="NAME",
        help="send the key in this environment variable, which keeps it out of the process list",
    )
    option(
        "--header",
        "-H",
        dest="headers",
        type=header,
        action="append",
        metavar="'NAME: VALUE'",
        help="add this header to each request; the option may be repeated",
    )
    option(
        "--max-tokens",
        type=token_count,
        metavar="N",
        help="the most tokens to ask for in each answer (default: %(default)s)",
    )
    option(
        "--extra-body",
        type=json_object,
        metavar="JSON",
        help="add the fields of this JSON object to each request; null removes a field",
    )
    option(
        "--timeout",
        type=positive,
        metavar="SECONDS",
        help="the longest time to wait for each request (default: %(default)g)",
    )
    option("--output", metavar="FILE", help="write the results to this file as JSON")
    option("--plot", metavar="FILE", help="draw the results in this .png, .svg or .pdf file")


def _key_in_environment(name: str) -> str:
    if not (key := os.environ.get(name)):
        # The name is not repeated, since it may be a key that was given by mistake.
        raise argparse.ArgumentTypeError("must name an environment variable that is set")
    return key


def measure(
    function: Callable[..., Result], arguments: argparse.Namespace, show: Callable[[Result], str]
) -> Result:
    """Calls the function and prints its result, or as much as there is of it."""
    options = {name: getattr(arguments, name) for name in function.__kwdefaults__ or {}}
    warnings = _Warnings()
    log.addHandler(warnings)
    try:
        options["headers"] = checked_headers(arguments.headers or ())
        result = function(arguments.url, **options | {"progress": sys.stderr.isatty()})
    except (EndpointError, KeyboardInterrupt, OSError, ValueError, TypeError, ImportError) as error:
        if (measured := measured_before(error)) is not None:
            emit(show(measured) + "\n")
        if isinstance(error, KeyboardInterrupt):
            complain("interrupted")
            raise
        if isinstance(error, OSError) and error.filename:
            raise CommandError(f"cannot write {error.filename}: {error.strerror}") from None
        raise CommandError(str(error)) from None
    finally:
        log.removeHandler(warnings)
    emit(show(result) + "\n")
    return result


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode(sys.stderr):
            complain(f"warning: {record.getMessage()}")
