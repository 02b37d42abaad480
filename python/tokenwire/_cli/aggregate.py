"""`tokenwire aggregate`."""

import argparse
import json
import sys

from tokenwire import (
    ChatChoice,
    ChatCompletion,
    Completion,
    CompletionChoice,
    DeltaAggregator,
    StreamError,
)
from tokenwire._cli.capture import (
    Capture,
    CaptureError,
    Problem,
    add_capture_arguments,
    report_outcome,
)
from tokenwire._cli.terminal import AddCommand, emit, escape_controls


def add_commands(add: AddCommand) -> None:
    summary = "turn a stream into its final response"
    parser = add("aggregate", help=summary, description=summary)
    add_capture_arguments(parser)
    parser.add_argument(
        "--text", action="store_true", help="print the text as it arrives, in place of the JSON"
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    capture = Capture(arguments.file)
    aggregator = DeltaAggregator(api=arguments.api)
    printer = _TextPrinter() if arguments.text else None
    empty = aggregator.snapshot()
    problem: Problem | None = None
    try:
        for data in capture:
            if printer:
                printer.follow(aggregator, data)
            else:
                aggregator.feed(data)
        aggregator.finish()
    except (StreamError, CaptureError, KeyboardInterrupt) as error:
        problem = error
    response = aggregator.snapshot()
    if printer:
        printer.finish(response)
    elif not problem or response not in (empty, Completion()):
        wire = json.loads(response.to_json())
        emit(escape_controls(json.dumps(wire, indent=2, ensure_ascii=False)) + "\n")
    return report_outcome(capture, problem)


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
