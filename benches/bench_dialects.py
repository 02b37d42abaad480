"""Reading Messages, Responses and Gemini, and translating between APIs, one event a call."""

from itertools import permutations

import dialect_peers as peers
import tokenwire as tw
from bench_read import text_answer
from dialect_workloads import STREAMS
from race import OURS, Contender, Race

TUNED, SDK = "tuned Python", "official SDK"
READING_ALONE, LINGUAFRANCA = "tuned reading alone", "linguafranca"


def reading(api):
    def build():
        events = STREAMS[api]()

        def ours():
            aggregator = tw.DeltaAggregator(api=api)
            feed = aggregator.feed
            for data in events:
                feed(data)
            return aggregator.finish()

        contenders = {
            OURS: Contender(ours, text_answer),
            TUNED: Contender(lambda: peers.TUNED[api](events)),
        }
        if api in peers.SDKS:
            contenders[SDK] = Contender(lambda: peers.SDKS[api](events))
        return Race(f"read: {api}", len(events), "event", contenders)

    build.__name__ = f"read_{api}"
    return build


def translating(api, to):
    """The tuned peer only reads, so its time is a floor for any translator written in Python."""

    def build():
        events = STREAMS[api]()

        def ours():
            relay = tw.Relay(to, api=api)
            feed = relay.feed
            outputs = [feed(data) for data in events]
            outputs.append(relay.close())
            return outputs

        as_the_client_reads = peers.SDKS[to]
        contenders = {
            OURS: Contender(ours, as_the_client_reads),
            READING_ALONE: Contender(lambda: peers.TUNED[api](events)),
            LINGUAFRANCA: Contender(
                lambda: peers.linguafranca_translation(events, api, to), as_the_client_reads
            ),
        }
        return Race(f"translate: {api} to {to}", len(events), "event", contenders)

    build.__name__ = f"{api}_to_{to}"
    return build


RACES = {
    reading("messages"): [TUNED, SDK],
    reading("responses"): [TUNED, SDK],
    reading("gemini"): [TUNED],
    **{
        translating(*pair): [READING_ALONE, LINGUAFRANCA] for pair in permutations(peers.FORMATS, 2)
    },
}


def test_dialects(run_entry):
    run_entry()
