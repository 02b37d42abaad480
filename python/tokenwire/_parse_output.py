"""The parsers, for a text that is already whole."""

from __future__ import annotations

from tokenwire._native import DeltaGenerator
from tokenwire._responses import ChatCompletion, Message
from tokenwire.protocol import ParsingOptions


def parse_output(text: str, options: ParsingOptions) -> Message:
    """Splits all that a model has written into its reasoning, its content and its calls.

    The message is the one that a generator with these options would stream. No text is an error.
    An unknown parser in `options` raises `ValueError`.
    """
    generator = DeltaGenerator("", parsing=options, stream=False)
    generator.text(text, finish_reason="stop")
    response = generator.response()
    assert isinstance(response, ChatCompletion)
    return response.choices[0].message
