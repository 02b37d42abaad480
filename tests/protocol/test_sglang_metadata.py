import json
import pickle

import pytest

from tokenwire.sglang import LogprobOptions, ResponseMetadata

LENGTH = {"type": "length"}


def metadata(*options):
    return ResponseMetadata("request-1", [10, 11, 12], LogprobOptions(*options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((False, -1, -1), "top_logprobs_num must be from 0 to 20"),
        ((False, 21, -1), "top_logprobs_num must be from 0 to 20"),
        ((False, 0, -2), "logprob_start_len must be at least -1"),
        ((True, 21, -2), "top_logprobs_num"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        LogprobOptions(*options)


def test_a_terminal_response_is_the_mockers():
    assert metadata(True, 2, 1).response([42], 3, LENGTH) == json.loads("""
        {"output_ids":[42],"meta_info":{"id":"request-1","finish_reason":{"type":"length"},
         "prompt_tokens":3,"completion_tokens":3,
         "output_token_logprobs":[[-0.30000000000000004,42,null]],
         "output_top_logprobs":[[[-0.30000000000000004,42,null],[-0.41000000000000003,43,null]]],
         "input_token_logprobs":[[null,11,null],[-0.30000000000000004,12,null]],
         "input_top_logprobs":[null,[[-0.30000000000000004,12,null],[-0.41000000000000003,13,null]]]
        }}""")


@pytest.mark.parametrize(
    ("options", "finish", "keys"),
    [
        ((), LENGTH, ""),
        ((False, 2, 0), LENGTH, ""),
        ((True, 2, 1), None, "output_token output_top"),
        ((True, 0, -1), LENGTH, "output_token"),
        ((True, 0, 0), {}, "output_token input_token"),
    ],
)
def test_which_lists_are_present(options, finish, keys):
    info = metadata(*options).meta_info([42], 1, finish)
    always = ["id", "finish_reason", "prompt_tokens", "completion_tokens"]
    assert list(info) == always + [f"{key}_logprobs" for key in keys.split()]


def test_a_start_past_the_prompt_gives_empty_lists():
    info = metadata(True, 1, 99).meta_info([], 0, LENGTH)
    assert (info["input_token_logprobs"], info["input_top_logprobs"]) == ([], [])
    assert metadata().request_id == info["id"] == "request-1"


def test_rows_keep_the_mockers_oddities():
    last = 2**32 - 1
    unsorted, saturated = metadata(True, 2).meta_info([49, last], 2)["output_top_logprobs"]
    assert [entry[0] for entry in unsorted] == pytest.approx([-1.0, -0.11])
    assert [entry[1] for entry in saturated] == [last, last]


def test_a_pickle_that_names_the_public_module_opens():
    stored = b"ctokenwire.sglang\nLogprobOptions\n)\x81(I01\nI2\nI0\nlb."
    assert pickle.loads(stored) == LogprobOptions(True, 2, 0)
