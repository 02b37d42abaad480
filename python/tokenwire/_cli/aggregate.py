"""`tokenwire aggregate`."""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial

from tokenwire import (
    ChatChoice,
    ChatCompletion,
    Completion,
    CompletionChoice,
    DeltaAggregator,
    StreamError,
)
from tokenwire._cli.capture import Capture
from tokenwire._cli.terminal import (
    INTERRUPTED,
    AddCommand,
    CommandError,
    complain,
    emit,
    escape_controls,
)


def add_commands(add: AddCommand) -> None:
    summary = "turn a chat or completions stream into its final response"
    parser = add("aggregate", help=summary, description=summary)
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="a capture (default: standard input)"
    )
    parser.add_argument("--text", action="store_true", help="print the text as it arrives")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    capture = Capture(_reads(arguments.file))
    aggregator = DeltaAggregator()
    printer = _TextPrinter() if arguments.text else None
    problem, status = None, 1
    try:
        for data in capture:
            if printer:
                printer.follow(aggregator, data)
            else:
                aggregator.feed(data)
        aggregator.finish()
    except StreamError as error:
        problem = f"{type(error).__name__}: {error}"
    except KeyboardInterrupt:
        problem, status = "interrupted", INTERRUPTED
    response = aggregator.snapshot()
    if printer:
        printer.finish(response)
    elif not problem or response != Completion():
        wire = json.loads(response.to_json())
        emit(escape_controls(json.dumps(wire, indent=2, ensure_ascii=False)) + "\n")
    if problems := [text for text in (capture.failed_status, problem) if text]:
        complain(": ".join(problems))
        return status
    return 0


def _reads(path: str) -> Iterator[bytes]:
    try:
        with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
            yield from iter(partial(file.read, 1 << 16), b"")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None


class _TextPrinter:
    """Prints choice 0 as it arrives, and any others after it."""

    def __init__(self) -> None:
        self._printed = 0
        self._line_open = False

    def follow(self, aggregator: DeltaAggregator, data: bytes) -> None:
        deltas = aggregator.deltas(data)
        text = "".join(delta.content or "" for delta in deltas if delta.index == 0)
        self._printed += len(text)
        self._print(text)
        if aggregator.error:
            raise aggregator.error

    def finish(self, response: ChatCompletion | Completion) -> None:
        choices: list[ChatChoice | CompletionChoice] = [*response.choices]
        for position, choice in enumerate(choices):
            if isinstance(choice, ChatChoice):
                text = (choice.message.content or "") + (choice.message.refusal or "")
            else:
                text = choice.text
            self._print(
                text[self._printed :] if choice.index == 0 else "\n" * (position > 0) + text
            )
            self._print("\n" * self._line_open)

    def _print(self, text: str) -> None:
        if text:
            self._line_open = not text.endswith("\n")
            emit(escape_controls(text) if sys.stdout.isatty() else text)
