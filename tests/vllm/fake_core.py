"""An engine core for vLLM that runs no model: each request scripts its own answer.

It speaks the core's ZMQ protocol, so it serves the Python frontend and the Rust one alike. It obeys
`max_tokens`, `stop_token_ids`, `ignore_eos` and `logprobs` as the real core does. The rest comes
from the request's `vllm_xargs`:

    text       What to say. A list gives one text for each of `n` choices.
    token_ids  What to say, as ids, which need not be in the vocabulary.
    repeat     How many times to say it.
    end        What follows. "eos", the default, is the end token. "abort", "error" and
               "repetition" are a row with that finish reason and no token. "hang" is silence until
               an abort, and "die" kills the engine.
    per_step   Tokens in a row, as with speculative decoding.
    delay      Seconds between rows.
    logprob    The sampled token's logprob, in place of a seeded one. It may be "-inf" or "nan".
    rank       The sampled token's rank. Above `logprobs`, it is not among the alternatives.
    cached     How many tokens of the prompt were cached.
    crowd      Wait until this many requests are here, then step only while the frontend is idle.
               vLLM merges rows that a stream has not yet taken, so a faster core would flatter it.

A request with `do_remote_decode` in its `kv_transfer_params` ends with `PREFILLED`.

Each addition, abort and step of a crowd is a line of JSON in the file `FAKE_CORE_EVENTS`.
"""

import functools
import hashlib
import itertools
import json
import os
import time
from dataclasses import MISSING, fields

import msgspec
import numpy as np
import psutil
import zmq
from launch import PREFILLED, cpu_seconds, frontend_of, wait_until_idle
from tokenizers import Tokenizer
from vllm import __version__
from vllm.v1 import engine as wire
from vllm.v1.engine import EngineCoreEventType, EngineCoreOutput, FinishReason
from vllm.v1.metrics.stats import PrefillStats, SchedulerStats
from vllm.v1.outputs import LogprobsLists
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder, UtilityResult

# The first ids are special tokens and single bytes, which are rare among real alternatives.
FIRST_WORD = 300
# Since vLLM 0.36, the logprobs of a step's rows come in one batch beside them.
PACKS_LOGPROBS = "packed_logprobs" in wire.EngineCoreOutputs.__struct_fields__


@functools.lru_cache(maxsize=1 << 16)
def logprob_row(token, count, rank, logprob, vocabulary_size):
    """The sampled token and then the best `count`, seeded by the token so that servers agree."""
    random = np.random.default_rng(abs(token))
    size = max(count, rank)
    others = FIRST_WORD + random.choice(vocabulary_size - FIRST_WORD, size + 1, replace=False)
    ids = others[others != token][:size]
    values = -np.cumsum(random.random(size))
    ids[rank - 1] = token
    if logprob is not None:
        values[rank - 1] = float(logprob)
    columns = [rank - 1, *range(count)]
    return LogprobsLists(
        ids[None, columns].astype(np.int32),
        values[None, columns].astype(np.float32),
        np.array([rank]),
    )


class Sequence:
    """One choice of one request, and how far its script has run."""

    def __init__(self, request, tokenizer, max_model_len):
        self.id, self.params = request.request_id, request.sampling_params
        self.script = script = self.params.extra_args or {}
        self.prompt_length = len(request.prompt_token_ids)
        self.limit = min(self.params.max_tokens, max_model_len - self.prompt_length)
        self.vocabulary_size = tokenizer.get_vocab_size()
        text = script.get("text", "Hello there.")
        if isinstance(text, list):
            choice = self.id.partition("_")[0]
            text = text[int(choice) % len(text) if choice.isdigit() else 0]
        tokens = script.get("token_ids") or tokenizer.encode(text, add_special_tokens=False).ids
        self.tokens = tokens * script.get("repeat", 1)
        self.end = script.get("end", "eos")
        if self.end == "eos":
            self.tokens.append(tokenizer.token_to_id("<|im_end|>"))
        self.crowd = script.get("crowd", 0)
        self.sent, self.due = 0, time.monotonic()

    def next_row(self, now):
        """The next output, or None if the script has no more to say."""
        row = EngineCoreOutput(self.id, [])
        self.due = now + self.script.get("delay", 0)
        if self.sent == 0:
            self._prefill(row)
        if self.sent == len(self.tokens):
            if self.end in ("hang", "die"):
                self.due = float("inf")
                return None
            if self.end != "eos":
                row.finish_reason = FinishReason[self.end.upper()]
                return row
            # The end token was ignored, so a model would go on.
            self.tokens += self.tokens
        for token in self.tokens[self.sent : self.sent + self.script.get("per_step", 1)]:
            row.new_token_ids.append(token)
            self.sent += 1
            row.finish_reason, row.stop_reason = self._finish(token)
            if row.finished:
                if self.script.get("kv_transfer_params", {}).get("do_remote_decode"):
                    row.kv_transfer_params = PREFILLED
                break
        return row

    def _prefill(self, row):
        row.prefill_stats = PrefillStats()
        row.prefill_stats.set(self.prompt_length, self.script.get("cached", 0), 0)
        kinds = EngineCoreEventType.QUEUED, EngineCoreEventType.SCHEDULED
        row.events = [wire.EngineCoreEvent.new_event(kind) for kind in kinds]

    def _finish(self, token):
        if token == self.params.eos_token_id:
            return FinishReason.STOP, None
        if token in (self.params.stop_token_ids or ()):
            return FinishReason.STOP, token
        return (FinishReason.LENGTH if self.sent >= self.limit else None), None

    def logprobs(self, tokens):
        """A row of logprobs for each token, if the request asks for them."""
        if self.params.logprobs is None:
            return []
        count = self.params.logprobs if self.params.logprobs >= 0 else 100
        rank, logprob = self.script.get("rank", 1), self.script.get("logprob")
        return [logprob_row(token, count, rank, logprob, self.vocabulary_size) for token in tokens]


def summary(request):
    """All that decides what a model would say."""
    params = msgspec.structs.asdict(request.sampling_params)
    # These only say what the frontend does with the tokens.
    for name in (
        "detokenize",
        "flat_logprobs",
        "logprobs",
        "output_kind",
        "output_text_buffer_length",
        "skip_clone",
        "stop",
    ):
        params.pop(name, None)
    return {
        "prompt": hashlib.sha256(np.array(request.prompt_token_ids, np.int64)).hexdigest(),
        "prompt_tokens": len(request.prompt_token_ids),
        "is_salted": bool(request.cache_salt),
        "reasoning_ended": request.reasoning_ended,
        "params": hashlib.sha256(repr(params).encode()).hexdigest(),
    }


def joined(rows):
    if len(rows) == 1:
        return rows[0]
    return LogprobsLists(*(np.concatenate([row[part] for row in rows]) for part in range(3)))


class Core:
    """The loop that takes requests and sends one batch of rows a step."""

    def __init__(self, config, handshake_address, events):
        self.max_model_len = config.model_config.max_model_len
        name = config.model_config.tokenizer
        if os.path.isdir(name):
            self.tokenizer = Tokenizer.from_file(f"{name}/tokenizer.json")
        else:
            self.tokenizer = Tokenizer.from_pretrained(name)
        self.events = events
        self.encoder, self.decoder = MsgpackEncoder(), MsgpackDecoder(wire.EngineCoreRequest)
        self.running, self.gathering = {}, {}
        self.context = zmq.Context()
        handshake = self._connect(zmq.DEALER, handshake_address)
        status = {"local": True, "headless": False}
        handshake.send(msgspec.msgpack.encode({"status": "HELLO", **status}))
        addresses = msgspec.msgpack.decode(handshake.recv())["addresses"]
        self.input = self._connect(zmq.DEALER, addresses["inputs"][0])
        self.output = self._connect(zmq.PUSH, addresses["outputs"][0])
        self.input.send(msgspec.msgpack.encode(ready_response(config)))
        handshake.send(msgspec.msgpack.encode({"status": "READY", **status}))
        self.handshake = handshake

    @functools.cached_property
    def frontend(self):
        return frontend_of(os.getppid())

    def run(self):
        while psutil.pid_exists(os.getsid(0)):
            due = min((sequence.due for sequence in self.running.values()), default=float("inf"))
            wait = min(max(due - time.monotonic(), 0), 1)
            while self.input.poll(1000 * wait):
                self._receive(*self.input.recv_multipart(copy=False))
                wait = 0
            if not self._step():
                self.output.send(b"ENGINE_CORE_DEAD")
                self.context.destroy(linger=2000)
                return

    def _connect(self, kind, address):
        socket = self.context.socket(kind)
        socket.identity = bytes(2)
        socket.connect(address)
        return socket

    def _note(self, event, **details):
        print(json.dumps({"event": event, **details}), file=self.events, flush=True)

    def _send(self, **parts):
        self.output.send_multipart(self.encoder.encode(wire.EngineCoreOutputs(**parts)))

    def _receive(self, kind, *frames):
        kind = wire.EngineCoreRequestType(kind.bytes)
        if kind is wire.EngineCoreRequestType.ADD:
            request = self.decoder.decode(frames)
            sequence = Sequence(request, self.tokenizer, self.max_model_len)
            self._note("add", id=sequence.id, given=summary(request))
            (self.gathering if sequence.crowd else self.running)[sequence.id] = sequence
            if 0 < sequence.crowd <= len(self.gathering):
                self.running |= self.gathering
                self.gathering = {}
        elif kind is wire.EngineCoreRequestType.ABORT:
            for request_id in msgspec.msgpack.decode(frames[0]):
                known = self.running.pop(request_id, None) or self.gathering.pop(request_id, None)
                if known:
                    self._note("abort", id=request_id, sent=known.sent)
        elif kind is wire.EngineCoreRequestType.UTILITY:
            _, call, method, arguments = msgspec.msgpack.decode(frames[0])
            if method in ("pause_scheduler", "pause_generation") and "abort" in arguments:
                rows = [EngineCoreOutput(name, []) for name in self.running]
                for row in rows:
                    row.finish_reason = FinishReason.ABORT
                self._send(outputs=rows, finished_requests=set(self.running))
                self.running = {}
            result = ("generate",) if method == "get_supported_tasks" else None
            self._send(utility_output=wire.UtilityOutput(call, result=UtilityResult(result)))

    def _step(self):
        """Send a row for each sequence that is due. False means that one kills the engine."""
        now = time.monotonic()
        due = [sequence for sequence in self.running.values() if sequence.due <= now]
        if any(each.end == "die" and each.sent == len(each.tokens) for each in due):
            return False
        rows = [row for sequence in due if (row := sequence.next_row(now))]
        if not rows:
            return True
        if any(sequence.crowd for sequence in due):
            wait_until_idle(self.frontend, os.getpid())
            self._note("step", rows=len(rows), cpu=cpu_seconds(self.frontend))
        finished = {row.request_id for row in rows if row.finished}
        logprobs = self._add_logprobs(rows)
        for request_id in finished:
            del self.running[request_id]
        stats = SchedulerStats(num_running_reqs=len(self.running))
        self._send(
            outputs=rows, scheduler_stats=stats, finished_requests=finished or None, **logprobs
        )
        return True

    def _add_logprobs(self, rows):
        """Puts logprobs in their rows, or returns them as fields of the whole step."""
        by_row = [self.running[row.request_id].logprobs(row.new_token_ids) for row in rows]
        if not PACKS_LOGPROBS:
            for row, own in zip(rows, by_row, strict=True):
                row.new_logprobs = joined(own) if own else None
        elif every := [each for own in by_row for each in own]:
            # A batch is as wide as its widest request.
            width = max(each[0].shape[1] for each in every)
            wide = [
                LogprobsLists(*(np.resize(part, (1, width)) for part in each[:2]), each[2])
                for each in every
            ]
            starts = [0, *itertools.accumulate(map(len, by_row[:-1]))]
            return {"packed_logprobs": LogprobsLists(*joined(wide)[:3], starts)}
        return {}


def ready_response(config):
    """What a core with one worker says of itself."""
    every = fields(wire.EngineCoreReadyResponse)
    values = {each.name: 1 for each in every if each.default is each.default_factory is MISSING}
    values |= {
        "max_model_len": config.model_config.max_model_len,
        "num_gpu_blocks": 1 << 16,
        "block_size": 16,
        "dp_stats_address": None,
        "dtype": "float32",
        "vllm_version": __version__,
        "data_parallel_rank": 0,
        "max_num_seqs": 1024,
        "max_num_batched_tokens": 8192,
        "instance_id": config.instance_id,
        "supports_lora": False,
        "max_loras": 0,
    }
    return wire.EngineCoreReadyResponse(**values)


def run_engine_core(*, vllm_config, handshake_address, **_):
    """Stands in for `EngineCoreProc.run_engine_core`."""
    with open(os.environ["FAKE_CORE_EVENTS"], "a") as events:
        Core(vllm_config, handshake_address, events).run()
