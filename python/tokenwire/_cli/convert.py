"""`tokenwire convert`."""

import argparse
import sys
from typing import get_args

from tokenwire import Relay, StreamError
from tokenwire._cli.capture import (
    Capture,
    CaptureError,
    Problem,
    add_capture_arguments,
    report_outcome,
)
from tokenwire._cli.terminal import AddCommand, emit, escape_controls
from tokenwire._types.apis import WrittenApi


def add_commands(add: AddCommand) -> None:
    summary = "translate a stream or a response body to another API"
    parser = add("convert", help=summary, description=summary)
    parser.add_argument(
        "--to",
        required=True,
        choices=get_args(WrittenApi),
        help="the API to translate the input to",
    )
    parser.add_argument(
        "--no-stream", action="store_true", help="write one JSON body in place of a stream"
    )
    add_capture_arguments(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    capture = Capture(arguments.file)
    relay = Relay(arguments.to, api=arguments.api, stream=not arguments.no_stream)
    problem: Problem | None
    try:
        for data in capture:
            _print(relay.feed(data))
        last = relay.close()
        _print(last.rstrip() + b"\n" if arguments.no_stream else last)
        problem = relay.error
    except StreamError as error:
        problem = error
    except CaptureError as error:
        _print(relay.fail(str(error)))
        problem = error
    except KeyboardInterrupt as interrupt:
        _print(relay.fail("the conversion was interrupted"))
        problem = interrupt
    return report_outcome(capture, problem)


def _print(events: bytes) -> None:
    text = events.decode(errors="replace")
    emit(escape_controls(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text)
