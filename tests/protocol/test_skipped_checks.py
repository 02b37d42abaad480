"""`parse_request` skips a check only where the check would have passed."""

import math
import random

import pytest

import tokenwire as tw
from tokenwire._calls import request_options as options
from tokenwire._calls import request_parsing as parsing

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
FIELDS = sorted(parsing.STOPPING | parsing.OUTPUT | parsing.FLAGS | parsing.SAMPLING)
BOUNDS = {bound for _, *bounds in parsing.SAFE_VALUES.values() for bound in bounds}
VALUES = [None, True, False, "a", [], {}, 0.5, 1.0, 5, 21, math.nan, math.inf]
VALUES += sorted(bound + step for bound in BOUNDS for step in (-1, 0, 1))


class Watched(dict):
    """An empty body that records what is asked of it."""

    def __init__(self):
        self.asked = set()

    def get(self, name, default=None):
        self.asked.add(name)
        return default

    def __contains__(self, name):
        return bool(self.get(name))


@pytest.mark.parametrize(
    ("listed", "check"),
    [
        (parsing.STOPPING, lambda body: options.stop_conditions(body, False, tw.Limits())),
        (parsing.OUTPUT, lambda body: options.output_options(body, "chat", False, 20)),
        (parsing.OUTPUT, lambda body: options.output_options(body, "completions", True, 20)),
        (parsing.SAMPLING, options.sampling_options),
        (options.CONSTRAINT_FIELDS, lambda body: options.guided_decoding(body, None)),
    ],
)
def test_every_field_that_a_check_reads_is_listed(listed, check, monkeypatch):
    # An unrelated key is made to count as a constraint, so that the search for one is not skipped.
    monkeypatch.setattr(options, "CONSTRAINT_FIELDS", frozenset({"unrelated"}))
    body = Watched()
    body["unrelated"] = 1
    check(body)
    assert body.asked
    assert body.asked <= listed


def outcome(fields, api):
    try:
        return tw.parse_request(CHAT | {"prompt": "Hi"} | fields, api=api).model
    except tw.InvalidRequestError as error:
        return str(error), error.param


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_the_outcome_is_that_of_running_every_check(api, monkeypatch):
    rng = random.Random(0)
    bodies = [{name: value} for name in FIELDS for value in VALUES]
    bodies += [
        {safe: rng.choice([1, 2, 5]), other: rng.choice([1, 2, 5])}
        for safe in parsing.SAFE_VALUES
        for other in FIELDS * 3
    ]
    found = [outcome(fields, api) for fields in bodies]
    monkeypatch.setattr(parsing, "doubtful_fields", lambda body: FIELDS)
    assert found == [outcome(fields, api) for fields in bodies]
