"""Makes three things cheaper that vLLM's output loop does for each token, with the same results.

Like the output hook, this uses vLLM's internals, so it runs only on the same versions.
"""

from __future__ import annotations

import bisect
import collections
import copy
from typing import Any

import numpy as np


def tune(engine: Any, envs: Any) -> None:
    """Changes an `AsyncLLM` in place. `envs` is the module `vllm.envs`."""
    # vLLM 0.32 would read this from the environment again for each token's statistics.
    envs.VLLM_COMPUTE_NANS_IN_LOGITS = envs.VLLM_COMPUTE_NANS_IN_LOGITS
    _shorten_array_decoding(engine.engine_core.decoder)
    for logger in engine.logger_manager.stat_loggers if engine.logger_manager else ():
        # A subclass may read the gaps itself.
        if type(logger).__name__ == "PrometheusStatLogger":
            _group_latencies(logger)


def _shorten_array_decoding(decoder: Any) -> None:
    """Has vLLM's `MsgpackDecoder` make each of a row's three arrays of logprobs in one call."""
    if not decoder.share_mem:
        return
    general, array = decoder.dec_hook, np.ndarray

    def decode(kind: type, value: Any) -> Any:
        if kind is array:
            dtype, shape, data = value
            # A large array comes in a frame of its own, and `data` is then that frame's number.
            if type(data) is memoryview:
                return array(shape, dtype, data)
        return general(kind, value)

    stock = decoder.decoder
    decoder.decoder = type(stock)(stock.type, ext_hook=stock.ext_hook, dec_hook=decode)


def _group_latencies(logger: Any) -> None:
    """Has vLLM's Prometheus logger count a step's equal gaps between tokens at once.

    Nearly all of a step's tokens have the same gap, and each `observe` takes two locks.
    """
    record, histograms = logger.record, logger.histogram_inter_token_latency
    parts = "_sum", "_buckets", "_upper_bounds"
    if not all(hasattr(each, part) for each in histograms.values() for part in parts):
        return

    def record_grouped(scheduler: Any, step: Any, *args: Any, **kwargs: Any) -> None:
        if step is not None and len(step.inter_token_latencies_iter) > 4:
            histogram = histograms[kwargs.get("engine_idx", 0)]
            for gap, count in collections.Counter(step.inter_token_latencies_iter).items():
                histogram._sum.inc(gap * count)
                histogram._buckets[bisect.bisect_left(histogram._upper_bounds, gap)].inc(count)
            # Users' loggers get the same object, and must still find the gaps in it.
            step = copy.copy(step)
            step.inter_token_latencies_iter = []
        record(scheduler, step, *args, **kwargs)

    logger.record = record_grouped
