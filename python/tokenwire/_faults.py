"""The exceptions by which a scripted engine makes the frontend act out an HTTP fault."""

from collections.abc import Mapping

from tokenwire._errors import UpstreamError


class StatusError(UpstreamError):
    """Raised by a scripted engine for an error response that has headers of its own."""

    headers: Mapping[str, str] = {}


class DroppedConnectionError(ConnectionAbortedError):
    """Raised by a scripted engine to have the frontend hang up in mid-response."""
