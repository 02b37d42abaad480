"""Small Gemini streams, and a reading of them that must not depend on their form."""

import json

import tokenwire as tw
from support import cuts


def says(*parts, finish=None, top=None, **members):
    """A chunk of one candidate. A string stands for a text part."""
    content = {"parts": [{"text": part} if isinstance(part, str) else part for part in parts]}
    candidate = {"content": content | {"role": "model"}, **members}
    if finish is not None:
        candidate["finishReason"] = finish
    return {"candidates": [candidate], **(top or {})}


def calls(name=None, **members):
    return {"functionCall": ({"name": name} if name else {}) | members}


def as_sse(chunks):
    return b"".join(b"data: %b\r\n\r\n" % json.dumps(chunk).encode() for chunk in chunks)


def as_array(chunks):
    items = (json.dumps(chunk, indent=2, ensure_ascii=False) for chunk in chunks)
    return ("[" + "\n,\r\n".join(items) + "\n]").encode()


def outcome(pieces, api="gemini"):
    """The type of the error, or None, and the response as far as it came."""
    try:
        return None, tw.aggregate(pieces, api=api)
    except tw.StreamError as error:
        return type(error), error.partial


def agreed_outcome(*bodies):
    """The outcome that each of these bodies has under all cuts."""
    first = outcome(bodies[0])
    for body in bodies:
        assert outcome(body, "auto")[0] is first[0]
        for pieces in cuts(body):
            assert outcome(pieces) == first
    return first


def read(*chunks):
    """The response, which SSE, an array, decoded chunks and the deltas must all agree on."""
    error, response = agreed_outcome(as_sse(chunks), as_array(chunks))
    assert error is None
    assert tw.aggregate_chunks(chunks, api="gemini") == response
    check_deltas(as_sse(chunks), response)
    return response


def choice_of(*chunks):
    [choice] = read(*chunks).choices
    return choice


def check_deltas(body, response):
    aggregator = tw.DeltaAggregator(api="gemini")
    deltas = aggregator.deltas(body) + aggregator.flush()
    for choice in response.choices:
        own, message = [delta for delta in deltas if delta.index == choice.index], choice.message
        for name in ("content", "reasoning_content"):
            joined = "".join(getattr(delta, name) or "" for delta in own)
            assert joined == (getattr(message, name) or "")
        assert [each.finish_reason for each in own if each.finish_reason] == [choice.finish_reason]
        pieces = [piece for delta in own for piece in delta.tool_calls or ()]
        for index, call in enumerate(message.tool_calls or ()):
            fragments = (piece.function.arguments or "" for piece in pieces if piece.index == index)
            assert "".join(fragments) == call.function.arguments
