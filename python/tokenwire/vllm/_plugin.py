"""The class behind the entry point, with the two hooks that vLLM calls at start-up."""

from __future__ import annotations

import logging
from typing import Any

# vLLM shows only the loggers under its own name.
logger = logging.getLogger("vllm.tokenwire")


class Plugin:
    """Replaces vLLM's routes for chat and completions."""

    name = "tokenwire"
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._is_attached = False

    def attach_router(self, app: Any) -> None:
        """Adds the routes, unless this vLLM lacks something that they are built from."""
        try:
            from tokenwire.vllm._routes import attach
        except ImportError as error:
            logger.warning("tokenwire is off, because it does not fit this vLLM: %s", error)
            return
        attach(app)
        self._is_attached = True

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        """Reads the server's settings, once its engine is up."""
        if self._is_attached:
            from tokenwire.vllm._routes import start

            state.tokenwire = start(engine_client, args)
            logger.info("%s", state.tokenwire.describe())
