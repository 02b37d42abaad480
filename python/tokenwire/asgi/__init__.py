"""Serves an `Engine` over OpenAI's and Anthropic's HTTP APIs. Needs the `serve` extra."""

from tokenwire._calls.extras import require_extra
from tokenwire._types.pickling import publish as _publish

require_extra("serve", "starlette")

from tokenwire.asgi._app import create_app  # noqa: E402
from tokenwire.asgi._bill import Bill  # noqa: E402
from tokenwire.asgi._upstream import Upstream  # noqa: E402

__all__ = ["Bill", "Upstream", "create_app"]

_publish(__name__)
