"""The best Python we can write for relaying.

The peers keep the fields that they do not know, as a gateway must, and leave the values that they
do not edit as raw JSON. They check nothing, and keep only the usage of the response.
"""

import msgspec

decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
decode = msgspec.json.Decoder().decode
encode = msgspec.json.Encoder().encode


def renamed(reads, model):
    outputs, usage, tail = [], None, b""
    model = msgspec.Raw(encode(model))
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            if event == b"data: [DONE]":
                outputs.append(b"data: [DONE]\n\n")
                break
            chunk = decode_members(event[6:])
            chunk["model"] = model
            if "usage" in chunk:
                usage = chunk["usage"]
            outputs.append(b"data: %b\n\n" % encode(chunk))
    return outputs, decode(usage)["completion_tokens"]


def stopped(reads, stops):
    """Holds back text that could start a stop string. The workload has none that match."""
    prefixes = tuple({stop[:size] for stop in stops for size in range(1, len(stop))})
    starts = frozenset(stop[0] for stop in stops)
    outputs, usage, tail, held = [], None, b"", ""
    for data in reads:
        events = (tail + data).split(b"\n\n")
        tail = events.pop()
        for event in events:
            if event == b"data: [DONE]":
                outputs.append(b"data: [DONE]\n\n")
                break
            chunk = decode(event[6:])
            usage = chunk.get("usage") or usage
            for choice in chunk["choices"]:
                delta = choice["delta"]
                if held or not starts.isdisjoint(delta["content"]):
                    text = held + delta["content"]
                    if any(stop in text for stop in stops):
                        raise ValueError("the workload holds a stop string")
                    endings = () if choice["finish_reason"] else filter(text.endswith, prefixes)
                    held = max(endings, key=len, default="")
                    delta["content"] = text.removesuffix(held)
            outputs.append(b"data: %b\n\n" % encode(chunk))
    return outputs, usage["completion_tokens"]
