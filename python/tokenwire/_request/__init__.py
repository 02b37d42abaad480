"""Requests: checking them, and translating them between APIs."""

from tokenwire._request.parse import parse_request
from tokenwire._request.request import Request

__all__ = ["Request", "parse_request"]
