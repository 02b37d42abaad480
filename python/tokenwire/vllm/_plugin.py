"""The class behind the entry point, with the two hooks that vLLM calls at start-up."""

from __future__ import annotations

from typing import Any

from tokenwire._types.limits import Limits
from tokenwire.vllm._server import byte_setting, logger

_OFF = "tokenwire is off, because it does not fit this vLLM: %r"


class Plugin:
    """Replaces vLLM's routes that generate text, and speeds up its renderer."""

    name = "tokenwire"
    required_tasks = ("generate",)

    def __init__(self) -> None:
        self._is_attached = False

    def attach_router(self, app: Any) -> None:
        """Adds the routes, unless this vLLM lacks something that they are built from."""
        try:
            from tokenwire.vllm._routes import attach

            attach(app)
        except Exception as error:
            logger.warning(_OFF, error, exc_info=True)
        else:
            self._is_attached = True

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        """Reads the server's settings, once its engine is up."""
        state.tokenwire = None
        if not self._is_attached:
            return
        from tokenwire.vllm._routes import start

        # A bad setting is the operator's to mend, so it does stop the server.
        limits = Limits()
        state.tokenwire_backlog_bytes = byte_setting(
            "TOKENWIRE_VLLM_BACKLOG_BYTES", limits.event_bytes
        )
        cache_bytes = byte_setting("TOKENWIRE_VLLM_PROMPT_CACHE_BYTES", limits.prompt_cache_bytes)
        try:
            state.tokenwire = start(engine_client, state, args)
        except Exception as error:
            logger.warning(_OFF, error, exc_info=True)
        else:
            logger.info("%s", state.tokenwire.describe())
        try:
            from tokenwire.vllm._prompts import Prompts

            state.tokenwire_prompts = Prompts(engine_client.renderer, args, cache_bytes)
        except Exception as error:
            logger.warning("tokenwire leaves prompts to vLLM after %r", error, exc_info=True)
        else:
            logger.info("%s", state.tokenwire_prompts.describe())
