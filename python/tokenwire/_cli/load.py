"""`tokenwire load`."""

import argparse

from tokenwire._cli.measuring import add_shared_options, measure, token_count
from tokenwire._cli.terminal import AddCommand, CommandError
from tokenwire._cli.values import positive, within
from tokenwire.loadgen._load import DEFAULT_CONCURRENCY, DEFAULT_REQUESTS, load


def add_commands(add: AddCommand) -> None:
    summary = "measure an endpoint's throughput and latency under load"
    parser = add("load", help=summary, description=summary)
    add_shared_options(parser, load)
    count = within(int, 1, 10**9)
    pace = parser.add_mutually_exclusive_group().add_argument
    pace(
        "--concurrency",
        type=count,
        metavar="N",
        help=f"how many requests to keep open at once (default: {DEFAULT_CONCURRENCY})",
    )
    pace(
        "--rate",
        type=positive,
        metavar="N",
        help="how many requests to start each second, however slow the answers are",
    )
    option = parser.add_argument
    option(
        "--requests",
        type=count,
        metavar="N",
        help="how many requests to send in all "
        f"(default: {DEFAULT_REQUESTS}, or the concurrency if that is more)",
    )
    option(
        "--prompt-tokens",
        type=token_count,
        metavar="N",
        help="about how many tokens each prompt has (default: %(default)s)",
    )
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    if not measure(load, arguments, str).results.traces:
        raise CommandError("no request succeeded")
    return 0
