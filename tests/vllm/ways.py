"""Middleware that lets one server answer in three ways, since each server takes a minute to start.

`/stock/v1/...` is vLLM's own route and renderer, `/hook/v1/...` is the plugin as it starts, and
`/public/v1/...` is the plugin without its hook. `/probe` says what a user's middleware saw, and
what is left behind.
It leaves the `send` of `/hook` unwrapped, so that the plugin writes straight to uvicorn there.
Under `/without-NAME/v1/...` the plugin finds that `NAME` is gone, as if a later vLLM had moved it.
"""

import contextlib
from unittest import mock

from starlette.responses import JSONResponse
from vllm.entrypoints.anthropic.api_router import router as messages
from vllm.entrypoints.openai.chat_completion.api_router import router as chat
from vllm.entrypoints.openai.completion.api_router import router as completions
from vllm.entrypoints.openai.responses.api_router import router as responses

from tokenwire.vllm import _fallback, _rendering, _routes, _server

# One for each step on a request's way to the engine.
OWNERS = {
    "for_chat": _fallback,
    "generate": _rendering._Recorder,
    "DeltaGenerator": _server,
    "RequestOutputKind": _routes,
}


class Ways:
    def __init__(self, app):
        self.app, self.plugin, self.hook, self.usage = app, None, None, None

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if self.plugin is None:
            self.plugin = scope["app"].state.tokenwire
            self.hook = self.plugin.hook
            self.prompts = scope["app"].state.tokenwire_prompts
            self.steps = self.prompts.templates, self.prompts.encoder
            for router in (chat, completions, messages, responses):
                scope["app"].include_router(router, prefix="/stock", include_in_schema=False)
        _, way, *rest = scope["path"].split("/")
        if way == "probe":
            return await JSONResponse(self.probe())(scope, receive, send)
        if way in ("hook", "public"):
            self.plugin.hook = self.hook if way == "hook" else None
        if "v1" in (way, *rest):
            self.prompts.templates, self.prompts.encoder = (
                ({}, None) if way == "stock" else self.steps
            )
        change = contextlib.nullcontext()
        if way.startswith("without-"):
            name = way.removeprefix("without-")
            change = mock.patch.object(OWNERS[name], name, None)
        if way.startswith(("hook", "public", "without-")):
            scope["path"] = "/" + "/".join(rest)

        def note_usage():
            if metadata := scope.get("state", {}).get("request_metadata"):
                self.usage = metadata.final_usage_info

        async def spying_send(message):
            if not message.get("more_body"):
                note_usage()
            await send(message)

        if way == "hook":
            await self.app(scope, receive, send)
            note_usage()
        else:
            with change:
                await self.app(scope, receive, spying_send)

    def probe(self):
        processor = self.plugin.engine.output_processor
        kept = [processor.request_states, processor.parent_requests, processor.external_req_ids]
        if self.hook:
            kept += [self.hook._claims, self.hook._submitting]
        counts = {"prompt_tokens", "completion_tokens", "total_tokens"}
        usage = self.usage and self.usage.model_dump(include=counts)
        claims = self.hook._claims.values() if self.hook else ()
        direct = sum(claim.answer.outbox.fast_path is not None for claim in claims)
        return {"usage": usage, "left_behind": sum(map(len, kept)), "direct": direct}
