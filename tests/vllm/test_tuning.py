"""What the plugin changes in vLLM's output loop gives the results that vLLM's own code gives."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from tokenwire.vllm._tuning import _group_latencies, _shorten_array_decoding

serial_utils = pytest.importorskip("vllm.v1.serial_utils")


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1, 21), (3, 6), (4, 101)])
def test_arrays_are_decoded_alike_whether_inline_or_in_frames_of_their_own(shape):
    values = np.random.default_rng(1).random(shape) * 1000
    arrays = [values.astype(np.int32), values.astype(np.float32), values[:, 0].astype(np.int64)]
    decoder = serial_utils.MsgpackDecoder(list[np.ndarray])
    _shorten_array_decoding(decoder)
    decoded = decoder.decode(serial_utils.MsgpackEncoder().encode(arrays))
    for ours, given in zip(decoded, arrays, strict=True):
        np.testing.assert_array_equal(ours, given, strict=True)


def test_grouped_gaps_fill_the_same_buckets_and_stay_for_other_loggers():
    from prometheus_client import Histogram

    def samples(is_grouped):
        histogram = Histogram("gap", "", buckets=[0.25, 0.5, 1], registry=None)

        def record(scheduler, step, engine_idx):
            for gap in step.inter_token_latencies_iter:
                histogram.observe(gap)

        logger = SimpleNamespace(record=record, histogram_inter_token_latency={3: histogram})
        if is_grouped:
            _group_latencies(logger)
        for count in range(40):
            gaps = random.Random(count).choices([0, 0.125, 0.25, 0.375, 1, 8], k=count)
            step = SimpleNamespace(inter_token_latencies_iter=gaps)
            logger.record(None, step, engine_idx=3)
            assert len(step.inter_token_latencies_iter) == count
        return [each for each in histogram.collect()[0].samples if each.name != "gap_created"]

    assert samples(is_grouped=True) == samples(is_grouped=False)
