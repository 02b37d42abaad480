"""Engines for tests, and a real server to put them behind. See docs/testing.md."""

from tokenwire._types.pickling import publish as _publish
from tokenwire.testing._mock import MockEngine
from tokenwire.testing._script import script
from tokenwire.testing._scripted import DropConnection, HTTPFault, ScriptedChatEngine, ScriptGate
from tokenwire.testing._serve import serve

__all__ = [
    "DropConnection",
    "HTTPFault",
    "MockEngine",
    "ScriptGate",
    "ScriptedChatEngine",
    "script",
    "serve",
]

_publish(__name__)
