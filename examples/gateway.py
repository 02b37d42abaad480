"""A gateway that serves an OpenAI server's models under its own names, and bills on their usage.

Its clients may speak chat, completions, Messages or Responses.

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

PATHS = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
}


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


async def relayed_body(api, upstream, relay, bill):
    try:
        body = b"".join([part async for part in relayed(upstream, relay)])
        return Response(body, media_type="application/json")
    except tw.StreamError as error:
        return bad_gateway(api, str(error))
    finally:
        await upstream.aclose()
        bill(relay.usage, relay.error)


async def passed_on(api, upstream, bill):
    """An HTTP error, with the status and body that tell a client whether to try again."""
    body, status = await upstream.aread(), upstream.status_code
    bill(None, tw.UpstreamError(f"the upstream server answered with status {status}", code=status))
    if api != "messages":
        return Response(body, status, kept(upstream.headers, "content-type", "retry-after"))
    # Clients act on the wording, so that is kept.
    message = message_in(body) or upstream.reason_phrase
    return messages_error(message, status, kept(upstream.headers, "retry-after"))


def messages_error(message, status, headers=None):
    """Only Messages has an error body of its own, which is the data of its error event."""
    [event] = tw.SSEDecoder().feed(tw.Relay("messages").fail(message, code=status))
    return Response(event.data, status, headers, "application/json")


def message_in(body):
    try:
        tw.aggregate(body)
    except tw.UpstreamError as error:
        return error.message
    except tw.StreamError:
        pass
    return body.decode(errors="replace")


def bad_gateway(api, message):
    if api == "messages":
        return messages_error(message, 502)
    return JSONResponse({"error": {"message": message, "type": "server_error"}}, 502)


def upstream_headers(headers):
    """The client's key goes on as a bearer token, however it came."""
    key = {"authorization": f"Bearer {headers['x-api-key']}"} if headers.get("x-api-key") else {}
    return key | kept(headers, "authorization") | {"content-type": "application/json"}


def kept(headers, *names):
    return {name: headers[name] for name in names if name in headers}


def create_gateway(upstream_url, bill, models=None):
    """`models` maps our names to the upstream's. Any other name is passed on as it is."""
    client = httpx.AsyncClient(base_url=upstream_url, timeout=600)

    async def forward(api, incoming):
        try:
            request = tw.parse_request(await incoming.body(), api=api)
        except tw.InvalidRequestError as error:
            if api == "messages":
                return messages_error(error.message, error.status)
            return Response(error.to_json(), error.status, media_type="application/json")

        response = await answer(api, request, upstream_headers(incoming.headers))
        if dropped := request.dropped(request.api):
            # A header has little room, and JSON keeps the client's own names from breaking it.
            response.headers["x-dropped-fields"] = json.dumps([path[:60] for path in dropped[:20]])
        return response

    async def answer(api, request, headers):
        relay = request.relay(model=request.model)
        # `request.api` is "chat" for Messages and Responses too.
        body = request.to_dict(request.api) | {
            "model": (models or {}).get(request.model, request.model)
        }
        if request.stream:
            # The bill needs the usage, whether or not the client wants to see it.
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        sent = client.build_request(
            "POST", PATHS[request.api], content=json.dumps(body), headers=headers
        )
        try:
            upstream = await client.send(sent, stream=True)
            if not upstream.is_success:
                return await passed_on(api, upstream, bill)
        except httpx.RequestError:
            error = tw.UpstreamError("the upstream server did not answer")
            bill(None, error)
            return bad_gateway(api, error.message)
        if request.stream:
            return RelayedStream(upstream, relay, bill)
        return await relayed_body(api, upstream, relay, bill)

    routes = [Route(path, partial(forward, api), methods=["POST"]) for api, path in PATHS.items()]
    return Starlette(routes=routes)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all("=" in pair for pair in sys.argv[2:]):
        sys.exit(__doc__)
    names = dict(pair.split("=", 1) for pair in sys.argv[2:])
    uvicorn.run(create_gateway(sys.argv[1], lambda *bill: print(bill), names), port=8080)
