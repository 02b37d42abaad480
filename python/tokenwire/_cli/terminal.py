"""Printing text from outside without letting it drive the terminal."""

import argparse
import re
import sys
from collections.abc import Callable

AddCommand = Callable[..., argparse.ArgumentParser]

INTERRUPTED = 130

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class CommandError(Exception):
    """Ends a command with one line on standard error."""


def escape_controls(text: str) -> str:
    """Spells out control characters but tab and newline, in a form that is also valid in JSON."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def complain(message: str) -> None:
    print("tokenwire:", escape_controls(" ".join(message.split())), file=sys.stderr)


def emit(text: str) -> None:
    """Writes UTF-8 to standard output at once, whatever the locale."""
    sys.stdout.buffer.write(text.encode("utf-8", "replace"))
    sys.stdout.buffer.flush()
