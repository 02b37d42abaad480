"""The `tokenwire` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from tokenwire import __version__
from tokenwire._cli import aggregate, calibrate, convert, load, mock, prompt, serve
from tokenwire._cli.terminal import INTERRUPTED, CommandError, complain, escape_controls

# argparse quotes what it cannot place, which may be a key or a URL with a password.
_SECRETS = (
    (r"(invalid choice): .*( \(choose from)", r"\1\2"),
    (r"(ambiguous option: [^=]*)=.*( could match)", r"\1\2"),
    (r"://.*@", "://***@"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        for pattern, shown in _SECRETS:
            message = re.sub(pattern, shown, message, flags=re.DOTALL)
        super().error(escape_controls(message))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="tokenwire",
        description="Serve, read, translate, mock and measure the streams of LLM servers.",
    )
    parser.add_argument("--version", action="version", version=f"tokenwire {__version__}")
    commands = parser.add_subparsers(
        required=True, metavar="COMMAND", help="the command to run, which has a --help of its own"
    )
    for module in (serve, aggregate, convert, prompt, mock, load, calibrate):
        module.add_commands(commands.add_parser)
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        # The value of a misspelt option may be a key, so only names are shown.
        names = (each.partition("=")[0] if each.startswith("-") else "..." for each in unknown)
        parser.error(f"unrecognized arguments: {' '.join(names)}")
    try:
        status: int = arguments.run(arguments)
    except CommandError as error:
        complain(str(error))
        return 1
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
