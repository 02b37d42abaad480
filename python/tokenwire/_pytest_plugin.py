"""The fixture that pytest finds through tokenwire's entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest


@pytest.fixture
def tokenwire_serve() -> Iterator[Callable[..., str]]:
    """`tokenwire_serve(engine, **options)` gives the URL of a server that lasts for the test."""
    from tokenwire.testing import serve

    with ExitStack() as servers:
        yield lambda engine, **options: servers.enter_context(serve(engine, **options))
