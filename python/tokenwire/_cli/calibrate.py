"""`tokenwire calibrate`."""

import argparse

from tokenwire._cli.measuring import add_shared_options, measure, token_count
from tokenwire._cli.terminal import AddCommand
from tokenwire._cli.values import parameter_count, positive, within
from tokenwire.loadgen import calibrate
from tokenwire.protocol import CalibrationResults


def add_commands(add: AddCommand) -> None:
    summary = "fit an endpoint's timing to the prompt's length, for `tokenwire mock` to replay"
    parser = add("calibrate", help=summary, description=summary)
    add_shared_options(parser, calibrate)
    option = parser.add_argument
    sweep = ",".join(map(str, parser.get_default("prompt_tokens")))
    option(
        "--prompt-tokens",
        type=_lengths,
        metavar="N,N,...",
        help=f"the prompt lengths to measure, in tokens (default: {sweep})",
    )
    option(
        "--repeats",
        type=within(int, 1, 10**9),
        metavar="N",
        help="how many requests to send for each length (default: %(default)s)",
    )
    option(
        "--parameters",
        type=parameter_count,
        metavar="N",
        help="the model's size, such as 8B, for estimates of compute and memory bandwidth",
    )
    option(
        "--bytes-per-parameter",
        type=positive,
        metavar="N",
        help="the size of one of the model's parameters (default: %(default)g)",
    )
    parser.set_defaults(run=_run)


def _lengths(text: str) -> list[float]:
    return [token_count(each) for each in text.replace(",", " ").split()]


def _run(arguments: argparse.Namespace) -> int:
    measure(calibrate, arguments, _table)
    return 0


def _table(results: CalibrationResults) -> str:
    fit, lengths = results.performance_model, results.t2ft_scatter_data.x
    prompts = f"prompts of {min(lengths):,.0f} to {max(lengths):,.0f} tokens"
    rows = [
        ("Requests", f"{len(lengths):,}, with {prompts}"),
        ("To first token", _line(fit.t2ft_intercept, fit.t2ft_slope, fit.t2ft_fit_r2)),
        ("Between tokens", _line(fit.t2tl_intercept, fit.t2tl_slope, fit.t2tl_fit_r2)),
        ("Compute", _rate(results.effective_flops / 1e12, "TFLOP/s")),
        ("Memory bandwidth", _rate(results.effective_memory_bandwidth / 1e9, "GB/s")),
    ]
    return "\n".join(f"{label:<19}{value}" for label, value in rows)


def _line(intercept: float, slope: float, r2: float) -> str:
    return f"{intercept / 1000:,.2f} ms {slope:+,.3f} µs a prompt token, R² {r2:.3f}"


def _rate(value: float, unit: str) -> str:
    return f"{value:,.2f} {unit}" if value else "unknown"
