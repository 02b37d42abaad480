"""Awkward input at ten times the usual size, against the usual size ten times over.

Linear time gives a ratio near 1, and quadratic time near 0.1.
"""

import tokenwire as tw
from race import OURS, Contender, Race
from workloads import DONE

USUAL = "a tenth, ten times"


def scaling(title, size, unit, prepare, run):
    """`run` takes what `prepare` makes of a size, and returns how much of that size it found."""
    large, usual = prepare(size), prepare(size // 10)
    contenders = {
        OURS: Contender(lambda: run(large)),
        USUAL: Contender(lambda: sum(run(usual) for _ in range(10))),
    }
    return Race(f"scaling: {title}", size, unit, contenders)


def delta(members):
    return b'data: {"choices":[{"delta":{%b}}]}\n\n' % members


def dripped_event():
    def prepare(kibibytes):
        body = delta(b'"content":"%b"' % (b"q" * 1024 * kibibytes)) + DONE
        return [body[at : at + 1024] for at in range(0, len(body), 1024)]

    def run(reads):
        return len(tw.aggregate(reads).choices[0].message.content) // 1024

    # Once glibc has freed a block this large, it reuses memory for both sizes. Until then only the
    # larger one is given fresh pages, which cost several times more than reading does.
    bytearray(31 << 20)
    return scaling("an 8 MiB event in 1 KiB reads", 8200, "read", prepare, run)


def call_fragments():
    def prepare(count):
        # Calls that take turns keep every fragment off the fast path.
        fragment = delta(b'"tool_calls":[{"index":%d,"function":{"arguments":"x"}}]')
        return [*(fragment % (number % 2) for number in range(count)), DONE]

    def run(reads):
        calls = tw.aggregate(reads).choices[0].message.tool_calls
        return sum(len(call.function.arguments) for call in calls)

    return scaling("100,000 tool-call fragments", 100_000, "fragment", prepare, run)


def unknown_keys():
    def prepare(count):
        return [*(delta(b'"key%d":1' % number) for number in range(count)), DONE]

    def run(reads):
        return len(tw.aggregate(reads).choices[0].message.extra)

    return scaling("100,000 distinct unknown keys", 100_000, "key", prepare, run)


def repeated_arguments():
    def prepare(count):
        fragment = delta(b'"tool_calls":[{"function":{"arguments":"{\\"a\\":1}"}}]')
        return count, fragment * count + DONE

    def run(prepared):
        count, body = prepared
        [call] = tw.aggregate(body).choices[0].message.tool_calls
        return count * (call.function.arguments == '{"a":1}')

    return scaling("arguments sent 100,000 times", 100_000, "fragment", prepare, run)


def polled_snapshots():
    event = b'data: {"choices":[{"delta":{},"logprobs":{"content":[{"token":"a","logprob":-1}]}}]}'

    def run(reads):
        aggregator = tw.DeltaAggregator()
        for read in reads:
            aggregator.feed(read)
            snapshot = aggregator.snapshot()
        return len(snapshot.choices[0].logprobs.values)

    title = "a snapshot after each of 50,000 logprobs"
    return scaling(title, 50_000, "token", lambda count: [event + b"\n\n"] * count, run)


def polled_events():
    def run(reads):
        aggregator = tw.DeltaAggregator()
        for read in reads:
            aggregator.feed(read)
            events = aggregator.events
        return len(events)

    title = "`events` after each of 50,000 events"
    return scaling(title, 50_000, "event", lambda count: [b"event: e\ndata: 1\n\n"] * count, run)


def nearly_matching_stop():
    def run(pieces):
        matcher = tw.StopMatcher("a" * (len(pieces) // 2) + "b")
        return sum(map(len, [*map(matcher.push, pieces), matcher.flush()])) // 4

    title = "a 50 KB stop that always nearly matches"
    return scaling(title, 100_000, "token", lambda count: ["aaaa"] * count, run)


RACES = {
    race: [USUAL]
    for race in (
        dripped_event,
        call_fragments,
        unknown_keys,
        repeated_arguments,
        polled_snapshots,
        polled_events,
        nearly_matching_stop,
    )
}


def test_scaling(run_entry):
    run_entry()
