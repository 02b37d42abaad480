"""An SDK's stream read by `aggregate`, against iterating it. Both sides pay for the request."""

import anthropic
import httpx2
import openai

import tokenwire as tw
import workloads
from race import OURS, Contender, Race

SDK = "iterating the SDK"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def client_options(events):
    """Each event is a read of its own, as from a server that sends a token at a time."""

    def answer(_request):
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, content=iter(events)
        )

    http_client = httpx2.Client(transport=httpx2.MockTransport(answer))
    return {"api_key": "none", "base_url": "http://127.0.0.1", "http_client": http_client}


def race(title, events, ask, texts):
    contenders = {
        OURS: Contender(lambda: tw.aggregate(ask()).choices[0].message.content),
        SDK: Contender(lambda: "".join(texts(ask()))),
    }
    return Race(title, len(events), "event", contenders)


def openai_stream():
    events = workloads.chat_events()
    client = openai.OpenAI(**client_options(events))
    return race(
        "client: openai's stream",
        events,
        lambda: client.chat.completions.create(**ASKED),
        lambda stream: (choice.delta.content for chunk in stream for choice in chunk.choices),
    )


def anthropic_stream():
    relay = tw.Relay("messages")
    events = [*filter(None, map(relay.feed, workloads.chat_events())), relay.close()]
    client = anthropic.Anthropic(**client_options(events))
    return race(
        "client: anthropic's stream",
        events,
        lambda: client.messages.create(**ASKED, max_tokens=9),
        lambda stream: (it.delta.text for it in stream if it.type == "content_block_delta"),
    )


RACES = {openai_stream: [SDK], anthropic_stream: [SDK]}


def test_clients(run_entry):
    run_entry()
