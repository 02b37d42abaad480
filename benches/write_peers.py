"""The best Python we can write for writing: tokenizers' decode stream, `in` on a kept tail, a
byte template, and msgspec structs over token tables made beforehand."""

import msgspec
import numpy as np

encode = msgspec.json.Encoder().encode


class Alternative(msgspec.Struct, gc=False):
    token: msgspec.Raw
    logprob: float
    bytes: msgspec.Raw


class Entry(Alternative):
    top_logprobs: list[Alternative]


class Tables:
    """Each token's JSON, made once and not timed, as tokenwire's vocabulary is not."""

    def __init__(self, vocabulary):
        spelled = [vocabulary.token_bytes(id) for id in range(len(vocabulary))]
        self.tokens = [msgspec.Raw(encode(self.spell(token))) for token in spelled]
        self.bytes = [msgspec.Raw(encode(list(token))) for token in spelled]

    @staticmethod
    def spell(token):
        try:
            return token.decode()
        except UnicodeDecodeError:
            plain = set(range(0x20, 0x7F)) - {0x5C}
            return "bytes:" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in token)


class Writer:
    __slots__ = ("decode", "eos", "head", "keep", "left", "stops", "tail", "template")

    def __init__(self, tokenizer, model, stops, eos, max_tokens):
        self.decode = tokenizer.decode_stream(skip_special_tokens=True).step
        self.stops, self.keep, self.tail = stops, 1 - max(map(len, stops)), ""
        self.eos, self.left = eos, max_tokens
        self.head = (
            b'data: {"id":"x","object":"chat.completion.chunk","created":1,"model":%b,'
            b'"choices":[{"index":0,"delta":{"content":' % encode(model)
        )
        self.template = self.head + b'%b},"logprobs":null,"finish_reason":null}]}\n\n'

    def last(self, text, logprobs, id):
        found = [text.find(stop) for stop in self.stops if stop in text]
        reason = b"stop" if found or id == self.eos else b"length"
        text = encode(text[: min(found)] if found else text)
        return b'%b%b},"logprobs":%b,"finish_reason":"%b"}]}\n\n' % (
            self.head,
            text,
            logprobs,
            reason,
        )

    def step(self, id):
        text = self.tail + (self.decode(id) or "")
        a, b, c, d = self.stops
        self.left -= 1
        if a in text or b in text or c in text or d in text or id == self.eos or not self.left:
            return self.last(text, b"null", id)
        self.tail = text[self.keep :]
        return self.template % encode(text[: self.keep])

    def step_scored(self, id, logprob, top_ids, top_logprobs, tokens, spelled):
        top = [
            Alternative(tokens[i], v, spelled[i])
            for i, v in zip(top_ids, top_logprobs, strict=False)
        ]
        entry = encode(Entry(tokens[id], logprob, spelled[id], top))
        text = self.tail + (self.decode(id) or "")
        a, b, c, d = self.stops
        self.left -= 1
        if a in text or b in text or c in text or d in text or id == self.eos or not self.left:
            return self.last(text, b'{"content":[%b]}' % entry, id)
        self.tail = text[self.keep :]
        scored = b'%b%b},"logprobs":{"content":[%b]},"finish_reason":null}]}\n\n'
        return scored % (self.head, encode(text[: self.keep]), entry)


def top_by_partition(logits, k):
    return np.argpartition(logits, -k)[-k:]


def top_by_columns(logits, k):
    """The k highest values lie in the k columns with the highest maxima. The length must fit."""
    table = logits.reshape(32, -1)
    columns = top_by_partition(table.max(axis=0), k)
    rows, places = np.divmod(top_by_partition(table[:, columns].ravel(), k), k)
    return rows * table.shape[1] + columns[places]


def top_logprobs(logits, k, scratch, find_top):
    ids = find_top(logits, k)
    ids = ids[np.argsort(-logits[ids])]
    best = logits[ids[0]]
    np.subtract(logits, best, out=scratch)
    log_norm = best + np.log(np.exp(scratch, out=scratch).sum())
    return ids, logits[ids] - log_norm, log_norm
