"""The engine that stands before other servers."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, Literal, get_args

from tokenwire._calls.extras import require_extra
from tokenwire._calls.renderer import Renderer
from tokenwire._calls.request import Request
from tokenwire._calls.request_parsing import parse_request
from tokenwire._native import dumps, loads
from tokenwire._types.errors import TokenwireError
from tokenwire.asgi._bill import estimate_prompt
from tokenwire.asgi._failure import Failure, GatewayError
from tokenwire.asgi._relayed import RelayedAnswer
from tokenwire.asgi._sampling import Sampling
from tokenwire.asgi._token_apis import TOKEN_APIS

UpstreamApi = Literal["chat", "messages", "responses", "completions", "sglang"]


class Upstream:
    """An engine that passes each request on to another server. See docs/serve.md.

    Args:
        url: The server's base URL, with or without `/v1`. Several are tried in order.
        api: The API that the server speaks. vLLM's `completions` and `sglang` are driven with token
            ids, and need a renderer.
        server: The kind of server, such as `"openai"` or `"vllm"`, as for `Request.to_json`.
        model: The server's name for the model. The default is the name that the client gave.
        api_key: The server's key. A client's own key is never sent on.
        renderer: The model's template and tokenizer, unless `create_app` is given them.
        timeout: The longest that a server may be silent, in seconds.

    Raises:
        ValueError: An argument has a wrong value.
        ImportError: The `serve` extra is not installed.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        api: UpstreamApi = "chat",
        server: str | None = None,
        model: str | None = None,
        api_key: str | None = None,
        renderer: Renderer | None = None,
        timeout: float = 600.0,
    ) -> None:
        require_extra("serve", "aiohttp")
        from tokenwire.asgi._servers import HEADER_VALUE, Servers

        if api not in get_args(UpstreamApi):
            raise ValueError(f"api must be one of {', '.join(get_args(UpstreamApi))}, not {api!r}")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be above 0 seconds, not {timeout}")
        if api_key is not None and not HEADER_VALUE.fullmatch(api_key := api_key.strip()):
            raise ValueError("an upstream's key must be printable ASCII, and not empty")
        # An unknown server should fail now, not on each request.
        probe = parse_request({"model": "m", "messages": [{"role": "user", "content": "."}]})
        probe.to_json("chat", model=model, server=server)
        self.renderer = renderer
        self._takes_ids = api in TOKEN_APIS
        urls = [url] if isinstance(url, str) else url
        self._servers = Servers(urls, api, server, model, api_key, timeout)

    async def generate(self, request: Request) -> AsyncIterator[Any]:
        """Answers one request, for an engine of your own that wraps this one.

        Args:
            request: The client's request.

        Yields:
            The bytes of the answer, in the client's API, or with token ids its steps.

        Raises:
            UpstreamError: No server gave an answer, or it broke off.
            InvalidRequestError: The request cannot be written in the server's API.
        """
        if self._takes_ids:
            async with aclosing(Sampling(self._servers, request).generate(request)) as steps:
                async for step in steps:
                    yield step
            return
        answer = RelayedAnswer(self._servers, request, {})
        async with aclosing(answer.generate(request)) as items:
            async for data in items:
                if frames := answer.push(data):
                    yield frames
                if answer.finished:
                    break
        yield answer.close()

    async def _count_tokens(self, request: Request, given: Mapping[str, str]) -> int:
        """The server's own count if it has the route, and otherwise an estimate."""
        servers = self._servers
        if servers.api == request.client_api == "messages":
            fields = request.to_dict("messages", model=servers.model, server=servers.server)
            body = dumps({name: it for name, it in fields.items() if name != "max_tokens"})
            headers = servers.headers_for(request, given)
            try:
                return int(await self._look_up("input_tokens", int, request, body, headers))
            except GatewayError as error:
                if error.failure.status not in (404, 405):
                    raise
        return estimate_prompt(request)

    async def _model_names(self) -> list[str]:
        cards = await self._look_up("data", list, None, None, self._servers.headers)
        return [it["id"] for it in cards if isinstance(it, dict) and isinstance(it.get("id"), str)]

    async def _look_up(
        self,
        key: str,
        kind: type,
        request: Request | None,
        body: bytes | None,
        headers: Mapping[str, str],
    ) -> Any:
        """One member of the answer to a count, or without a request, of the list of models."""
        servers, number = self._servers, 0
        path = "messages/count_tokens" if request else "models"
        while True:
            try:
                with closing(await servers.send(number, path, body, headers)) as reply:
                    if reply.status != 200:
                        raise await servers.refusal(reply, request)
                    return _member(await reply.read_all(), key, kind)
            except GatewayError as error:
                if not servers.moves_on(number, error):
                    raise
            number += 1


def _member(body: bytes, key: str, kind: type) -> Any:
    try:
        if isinstance(value := loads(body)[key], kind):
            return value
    except (ValueError, TypeError, KeyError, TokenwireError):
        pass
    failure = Failure(502, f"the upstream's answer has no {key}", "server_error")
    raise GatewayError(failure, "upstream_broke")
