"""Measuring an OpenAI-compatible endpoint. See docs/load.md."""

from tokenwire._types.pickling import publish as _publish
from tokenwire.loadgen._calibrate import calibrate
from tokenwire.loadgen._endpoint import EndpointError
from tokenwire.loadgen._load import load
from tokenwire.loadgen._report import LoadReport

__all__ = ["EndpointError", "LoadReport", "calibrate", "load"]

_publish(__name__)
