"""The streams that relays are tested on, and what a client makes of a relay's bytes."""

import math

import pytest

import tokenwire as tw
from support import RECORDINGS, cases, cuts, provider_streams

NEVER = tw.StopConditions(stop=[" \0never\0", "e\0"])
USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}

# The options under which a relay forwards events, edits them, and writes them anew.
WAYS = {"plain": {}, "renaming": {"model": "ours", "id": "our-id"}, "stop": {"stop": NEVER}}
every_way = pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)


def _recordings():
    for path in sorted(RECORDINGS.glob("*/*")):
        is_other_api = path.name.startswith(("messages", "responses"))
        if not is_other_api and not path.name.endswith((".input.json", ".request.json")):
            yield pytest.param(path.read_bytes(), id=f"{path.parent.name}-{path.name}")


def _providers():
    for each in provider_streams("chat", "completions"):
        [path] = each.values
        yield pytest.param(path.read_bytes(), id=f"{path.parent.name}-{each.id}")


def _cases():
    for each in cases("aggregate"):
        yield pytest.param(each.values[0]["body"].encode(), id=each.id)


every_answer = pytest.mark.parametrize("body", [*_recordings(), *_providers(), *_cases()])


def outcome(read, *arguments):
    """The response, or as much of it as came, and the error if there was one."""
    try:
        return read(*arguments), None
    except tw.StreamError as error:
        return error.partial, error


def received(output):
    return outcome(tw.aggregate, output)


def as_json_holds(response):
    """The response less what its JSON cannot spell: a logprob that is not finite, and the bytes of
    an alternative in a completion. Any other response is returned as it is."""
    for choice in response.choices:
        rows = choice.logprobs.content if choice.logprobs else None
        for entry in (each for row in rows or () for each in (row, *row.top_logprobs)):
            has_bytes = isinstance(response, tw.Completion) and entry.bytes is not None
            if has_bytes or not math.isfinite(entry.logprob or 0):
                return tw.aggregate(response.to_json())
    return response


def run(reads, **options):
    relay = tw.Relay(**options)
    return b"".join([*map(relay.feed, reads), relay.close()]), relay


def relayed(body, **options):
    """The output and the closed relay, checked to be the same at any cut and to agree."""
    (output, relay), *others = (run(reads, **options) for reads in cuts(body))
    for other_output, other in others:
        assert other_output == output
        assert (other.usage, repr(other.error)) == (relay.usage, repr(relay.error))
    (response, error), (reported, raised) = received(output), outcome(relay.response)
    assert (error is None) == (raised is None) == (relay.error is None)
    if error is None and options.get("stream", True):
        assert reported == response
    elif error is None:
        assert response in (reported, as_json_holds(reported))
    else:
        assert isinstance(error, tw.UpstreamError)
        assert reported.choices == response.choices
    return output, relay


def answer(body, **options):
    """The response that a client gets from a relay that succeeds."""
    return tw.aggregate(relayed(body, **options)[0])


def usage_chunk(usage=USAGE):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return {**head, "choices": [], "usage": usage}


def text_chunk(text, finish=None, **choice):
    head = {"id": "c", "object": "text_completion", "created": 1, "model": "m"}
    return {**head, "choices": [{"index": 0, "text": text, "finish_reason": finish, **choice}]}


def scored(*tokens):
    rows = [{"token": t, "logprob": -0.5, "bytes": list(t.encode())} for t in tokens]
    return {"content": [row | {"top_logprobs": [row]} for row in rows]}
