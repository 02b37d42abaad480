"""OpenAI's chat and completions requests."""

from tokenwire._request.parse import parse_request
from tokenwire._request.request import Request

__all__ = ["Request", "parse_request"]
