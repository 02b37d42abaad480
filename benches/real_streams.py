"""Each real stream against the tuned reader by itself, so that long ones do not outweigh the rest.

python benches/real_streams.py
"""

import math
import timeit
from functools import partial
from statistics import geometric_mean

import read_peers as peers
import tokenwire as tw
from bench_read import recordings

TURNS, CALLS_A_TURN = 25, 6


def with_every_extra(body):
    """Also pays for the vendors' objects, which are made only when they are read."""
    response = tw.aggregate(body)
    return response.extra, [(choice.extra, choice.message.extra) for choice in response.choices]


PAIRS = [
    (tw.aggregate, peers.tuned_any_provider),
    (with_every_extra, peers.tuned_any_provider),
    (with_every_extra, peers.tuned_keeping_fields),
]


def ratios(bodies, ours, peer):
    """For each stream, the peer's best time over ours. The two take turns."""
    readers = ours, peer
    best = {(name, read): math.inf for name in bodies for read in readers}
    for _ in range(TURNS):
        for name, read in best:
            times = timeit.repeat(partial(read, bodies[name]), repeat=CALLS_A_TURN, number=1)
            best[name, read] = min(best[name, read], *times)
    return {name: best[name, readers[1]] / best[name, readers[0]] for name in bodies}


def main():
    for length in ("long", "short"):
        if not (bodies := recordings(length == "long")):
            print(f"There are no {length} recordings of other projects in ../shared/streams.")
            continue
        print(f"{len(bodies)} {length} real streams")
        for name, body in bodies.items():
            assert peers.tuned_keeping_fields(body)[0][2:] == peers.tuned_any_provider(body)[2:], (
                name
            )
        for ours, peer in PAIRS:
            found = ratios(bodies, ours, peer)
            slowest = min(found, key=found.get)
            print(f"  {ours.__name__} against {peer.__name__}:")
            print(f"    {geometric_mean(found.values()):.2f}x as a geometric mean,")
            print(f"    and {found[slowest]:.2f}x for the slowest, {slowest}")


if __name__ == "__main__":
    main()
