"""A race: one workload, several contenders that must agree, and ratios from the same run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

OURS = "tokenwire"


@dataclass
class Contender:
    """`run` is timed. `answer` turns its result into something comparable, and is not."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda result: result


@dataclass
class Race:
    title: str
    units: int
    unit: str
    contenders: dict[str, Contender]

    def check_agreement(self):
        answers = {name: each.answer(each.run()) for name, each in self.contenders.items()}
        assert answers[OURS], "there is no answer to agree on"
        assert [name for name in answers if answers[name] != answers[OURS]] == []
