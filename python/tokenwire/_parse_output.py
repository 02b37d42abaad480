"""The parsers, for a text that is already whole."""

from __future__ import annotations

from tokenwire._native import DeltaGenerator
from tokenwire._responses import ChatCompletion, Message
from tokenwire.protocol import ParsingOptions


def parse_output(text: str, options: ParsingOptions) -> Message:
    """Splits all that a model has written into its reasoning, its content and its calls.

    Args:
        text: The model's whole output. Any text is accepted, however broken its markup is.
        options: The parsers to use, and the request's tools.

    Returns:
        The message that a generator with these options would stream.

    Raises:
        ValueError: A parser in `options` is unknown.
    """
    generator = DeltaGenerator("", parsing=options, stream=False)
    generator.text(text, finish_reason="stop")
    response = generator.response()
    assert isinstance(response, ChatCompletion)
    return response.choices[0].message
