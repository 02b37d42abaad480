"""The app tells an engine of each choice that it ends while others go on."""

import asyncio

import pytest
from serving_support import BYTES, both_ways, post, post_chat

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput, Delta, Prologue
from tokenwire.testing import MockEngine


class Unaware:
    vocabulary = BYTES

    def __init__(self, items):
        self.items, self.told = items, []

    async def generate(self, request):
        self.request = request
        for self.position, item in enumerate(self.items):  # noqa: B020
            yield item


class Aware(Unaware):
    def stop_choice(self, request, index):
        assert request is self.request
        self.told.append((index, self.position))


class AwareLater(Aware):
    async def stop_choice(self, request, index):
        await asyncio.sleep(0.001)
        super().stop_choice(request, index)


def step(index, text, finish=None):
    return BackendOutput(list(text.encode()), index=index, finish_reason=finish)


@both_ways
@pytest.mark.parametrize("kind", [Unaware, Aware, AwareLater])
def test_each_choice_that_the_app_ends_is_told_once(tokenwire_serve, kind, stream):
    engine = kind(
        [
            step(1, "a!"),
            step(1, "late"),
            step(2, "bX"),
            step(2, "Y"),
            step(3, "cccc"),
            step(4, "d", "stop"),
            step(4, "late"),
            Delta(is_complete=True, index=5),
            101,
            [0],
            step(6, "f!"),
        ]
    )
    fields = {"n": 7, "stop": "XY", "stop_token_ids": [33], "max_tokens": 4, "stream": stream}
    answer = tw.aggregate(post_chat(tokenwire_serve(engine, eos=[0]), **fields).content)
    texts = [choice.message.content or "" for choice in answer.choices]
    assert texts == ["e", "a", "b", "cccc", "d", "", "f"]
    assert engine.told == ([] if kind is Unaware else [(1, 0), (2, 3), (3, 4), (0, 9)])


def test_a_choice_of_several_prompts_is_told_after_its_held_steps(tokenwire_serve):
    def scored(index):
        data = {"input_token_logprobs": [(None, 97)]}
        return BackendOutput([98], index=index, engine_data=data)

    prologue = Prologue(input_token_ids=[97])
    engine = Aware([prologue, prologue, step(1, "!"), scored(1), scored(0), step(0, "!")])
    body = {"model": "m", "prompt": ["a", "a"], "prompt_logprobs": 0, "stop": "!"}
    assert post(f"{tokenwire_serve(engine)}/v1/completions", json=body).status_code == 200
    assert engine.told == [(1, 3)]


@both_ways
@pytest.mark.parametrize("error", [KeyError, OSError, asyncio.CancelledError])
def test_a_failure_in_the_method_fails_the_answer(tokenwire_serve, caplog, error, stream):
    class Failing(Unaware):
        async def stop_choice(self, request, index):
            raise error("no such sequence")

    url = tokenwire_serve(Failing([step(0, "a!"), step(1, "b!")]))
    reply = post_chat(url, n=2, stop="!", stream=stream)
    with pytest.raises(tw.UpstreamError, match="The server failed"):
        tw.aggregate(reply.content)
    assert "no such sequence" in caplog.text


def test_a_method_that_cannot_be_called_is_refused():
    engine = Unaware([])
    engine.stop_choice = True
    with pytest.raises(TypeError, match="stop_choice must be a method"):
        create_app(engine, model="m")


def test_the_mock_drops_a_stopped_choice_of_that_request_alone():
    async def indexes():
        engine, body = MockEngine(), {"model": "m", "prompt": "a", "n": 2, "max_tokens": 3}
        requests = [tw.parse_request(body, api="completions") for _ in range(2)]
        streams = [engine.generate(request) for request in requests]
        for items in streams * 2:
            await anext(items)
        engine.stop_choice(requests[0], 0)
        return [[item.index async for item in items] for items in streams]

    assert asyncio.run(indexes()) == [[1, 1, 1], [1, 0, 1, 0, 1]]
