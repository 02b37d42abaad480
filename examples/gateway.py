"""A gateway that serves an OpenAI server's models under its own names, and bills on their usage.

python examples/gateway.py http://127.0.0.1:8000 [OUR_NAME=THEIR_NAME ...]
"""

import json
import sys
from functools import partial

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import tokenwire as tw

PATHS = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}


async def relayed(upstream, relay):
    """The client's bytes. If the connection breaks, they end with an error event."""
    try:
        async for data in upstream.aiter_bytes():
            if events := relay.feed(data):
                yield events
    except httpx.RequestError:
        yield relay.fail("the connection to the upstream server broke")
    yield relay.close()


class RelayedStream(StreamingResponse):
    """Calls `bill(usage, error)` once, however the stream ends."""

    def __init__(self, upstream, relay, bill):
        super().__init__(relayed(upstream, relay), media_type="text/event-stream")
        self.upstream, self.relay, self.bill = upstream, relay, bill

    async def __call__(self, scope, receive, send):
        try:
            await super().__call__(scope, receive, send)
        finally:
            # If the client has left, this notes that the answer was cut short.
            self.relay.close()
            try:
                self.bill(self.relay.usage, self.relay.error)
            finally:
                await self.upstream.aclose()


async def relayed_body(upstream, relay, bill):
    try:
        body = b"".join([part async for part in relayed(upstream, relay)])
        return Response(body, media_type="application/json")
    except tw.StreamError as error:
        return bad_gateway(str(error))
    finally:
        await upstream.aclose()
        bill(relay.usage, relay.error)


async def passed_on(upstream, bill):
    """An HTTP error, with the status and body that tell a client whether to try again."""
    body, status = await upstream.aread(), upstream.status_code
    bill(None, tw.UpstreamError(f"the upstream server answered with status {status}", code=status))
    return Response(body, status, kept(upstream.headers, "content-type", "retry-after"))


def bad_gateway(message):
    return JSONResponse({"error": {"message": message, "type": "server_error"}}, 502)


def kept(headers, *names):
    return {name: headers[name] for name in names if name in headers}


def create_gateway(upstream_url, bill, models=None):
    """`models` maps our names to the upstream's. Any other name is passed on as it is."""
    client = httpx.AsyncClient(base_url=upstream_url, timeout=600)

    async def forward(api, incoming):
        try:
            request = tw.parse_request(await incoming.body(), api=api)
        except tw.InvalidRequestError as error:
            return Response(error.to_json(), error.status, media_type="application/json")

        body = request.body | {"model": (models or {}).get(request.model, request.model)}
        options = body.get("stream_options") or {}
        if request.stream:
            # The bill needs the usage, whether or not the client wants to see it.
            body["stream_options"] = options | {"include_usage": True}
        wants_usage = bool(options.get("include_usage"))
        relay = tw.Relay(api, stream=request.stream, model=request.model, include_usage=wants_usage)

        headers = kept(incoming.headers, "authorization") | {"content-type": "application/json"}
        sent = client.build_request("POST", PATHS[api], content=json.dumps(body), headers=headers)
        try:
            upstream = await client.send(sent, stream=True)
            if not upstream.is_success:
                return await passed_on(upstream, bill)
        except httpx.RequestError:
            error = tw.UpstreamError("the upstream server did not answer")
            bill(None, error)
            return bad_gateway(error.message)
        if request.stream:
            return RelayedStream(upstream, relay, bill)
        return await relayed_body(upstream, relay, bill)

    routes = [Route(path, partial(forward, api), methods=["POST"]) for api, path in PATHS.items()]
    return Starlette(routes=routes)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all("=" in pair for pair in sys.argv[2:]):
        sys.exit(__doc__)
    names = dict(pair.split("=", 1) for pair in sys.argv[2:])
    uvicorn.run(create_gateway(sys.argv[1], lambda *bill: print(bill), names), port=8080)
