"""The `tokenwire` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from tokenwire import __version__
from tokenwire._cli import aggregate, calibrate, load, mock
from tokenwire._cli.terminal import INTERRUPTED, CommandError, complain


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tokenwire", description="The wire layer of LLM serving.")
    parser.add_argument("--version", action="version", version=f"tokenwire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (aggregate, mock, load, calibrate):
        module.add_commands(commands.add_parser)
    arguments = parser.parse_args(argv)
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
