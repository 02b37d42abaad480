"""An upstream's SSE bytes to a client's, one event a call."""

import read_peers
import relay_peers as peers
import tokenwire as tw
import workloads
from race import OURS, Contender, Race

TUNED = "tuned Python"


def relayed(reads, **options):
    relay = tw.Relay(**options)
    feed = relay.feed
    outputs = [feed(data) for data in reads]
    outputs.append(relay.close())
    return outputs, relay.usage.completion_tokens


def same_bytes(result):
    return b"".join(result[0]), result[1]


def same_response(result):
    return tw.aggregate(result[0]), result[1]


def race(title, events, ours, tuned, answer):
    contenders = {OURS: Contender(ours, answer), TUNED: Contender(tuned, answer)}
    return Race(title, len(events), "event", contenders)


def plain():
    """The peer passes its reads on untouched, and reads them for the bill."""
    events = workloads.chat_events()
    return race(
        "relay: unchanged",
        events,
        lambda: relayed(events),
        lambda: (events, read_peers.tuned_text(events)[2]),
        same_bytes,
    )


def renaming():
    events = workloads.chat_events()
    return race(
        "relay: renaming the model",
        events,
        lambda: relayed(events, model="ours"),
        lambda: peers.renamed(events, "ours"),
        same_bytes,
    )


def stopping():
    events, stop = workloads.chat_events(), tw.StopConditions(stop=workloads.STOPS)
    return race(
        "relay: four stop strings",
        events,
        lambda: relayed(events, stop=stop),
        lambda: peers.stopped(events, workloads.STOPS),
        same_response,
    )


RACES = {plain: [TUNED], renaming: [TUNED], stopping: [TUNED]}


def test_relay(run_entry):
    run_entry()
