"""An OpenAI-compatible HTTP frontend for an `Engine`. Needs the `serve` extra."""

from tokenwire._extras import require_extra

require_extra("serve", "starlette")

from tokenwire.asgi._app import create_app  # noqa: E402

__all__ = ["create_app"]
