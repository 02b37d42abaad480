"""Python's types list the APIs that the core has."""

import re
from typing import get_args

import pytest

import tokenwire as tw
from tokenwire._types.apis import ChatLikeApi, ReadApi, TextApi, WrittenApi


@pytest.mark.parametrize(("option", "names"), [("api", ReadApi), ("to", WrittenApi)])
def test_a_type_has_the_names_that_the_core_takes(option, names):
    with pytest.raises(ValueError, match=f"{option} must be one of") as caught:
        tw.Relay(**{option: "?"})
    assert set(re.findall(r'"(\w+)"', str(caught.value))) == set(get_args(names))


def test_each_api_has_one_type_of_result():
    names = ["auto", *get_args(ChatLikeApi), *get_args(TextApi)]
    assert sorted(names) == sorted(get_args(ReadApi))
