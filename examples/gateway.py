"""A gateway that relays an OpenAI server's bytes untouched and bills on the usage in them.

python examples/gateway.py http://127.0.0.1:8000
"""

import sys

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import tokenwire as tw


class MeteredResponse(StreamingResponse):
    """Calls `bill(usage, error)` once, however the response ends."""

    def __init__(self, upstream, bill):
        self.upstream, self.bill = upstream, bill
        # With "record", a bad event is noted and the relay goes on.
        self.meter = tw.DeltaAggregator(errors="record")
        kept = ("content-type", "retry-after")
        headers = {name: upstream.headers[name] for name in kept if name in upstream.headers}
        super().__init__(self.relay(), upstream.status_code, headers)

    async def relay(self):
        async for data in self.upstream.aiter_bytes():
            self.meter.feed(data)
            yield data

    async def __call__(self, scope, receive, send):
        try:
            await super().__call__(scope, receive, send)
        finally:
            try:
                self.bill(self.meter.finish().usage, None)
            except tw.StreamError as error:
                self.bill(self.meter.usage, error)
            await self.upstream.aclose()


def create_gateway(upstream_url, bill):
    """A stream has usage only if its request sets `stream_options.include_usage`."""
    client = httpx.AsyncClient(base_url=upstream_url, timeout=600)

    async def forward(request):
        kept = ("authorization", "content-type", "content-length")
        headers = {name: request.headers[name] for name in kept if name in request.headers}
        sent = client.build_request(
            "POST", request.url.path, content=request.stream(), headers=headers
        )
        try:
            return MeteredResponse(await client.send(sent, stream=True), bill)
        except httpx.TransportError:
            error = {"message": "the upstream server did not answer", "type": "server_error"}
            return JSONResponse({"error": error}, 502)

    paths = ("/v1/chat/completions", "/v1/completions")
    return Starlette(routes=[Route(path, forward, methods=["POST"]) for path in paths])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    uvicorn.run(create_gateway(sys.argv[1], lambda *bill: print(bill)), port=8080)
