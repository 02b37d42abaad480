"""The official client against the app, over a socket."""

import asyncio
import json

import anthropic
import openai
import pytest
from serving_support import BYTES, CHAT, PATIENCE, WatchedEngine, both_ways, client, steps

import tokenwire as tw
from tokenwire.protocol import BackendOutput
from tokenwire.testing import HTTPFault, MockEngine, ScriptedChatEngine, script, serve

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def mock():
    with serve(MockEngine()) as url:
        yield url


@pytest.fixture(params=["sync", "sync-stream", "async", "async-stream"])
def ask(request):
    """Makes a request in one of the client's four ways, and gives the final response."""
    stream = request.param.endswith("stream")

    def create(sdk, fields):
        if stream:
            fields = fields | {"stream": True, "stream_options": {"include_usage": True}}
        if "prompt" in fields:
            return sdk.completions.create(model="m", **fields)
        return sdk.chat.completions.create(**CHAT | fields)

    def ask_sync(url, **fields):
        with client(url) as sdk:
            answer = create(sdk, fields)
            return tw.aggregate_chunks(answer) if stream else answer

    async def ask_async(url, **fields):
        async with client(url, openai.AsyncOpenAI) as sdk:
            answer = await create(sdk, fields)
            return await tw.aggregate_chunks_async(answer) if stream else answer

    if request.param.startswith("sync"):
        return ask_sync
    return lambda url, **fields: asyncio.run(ask_async(url, **fields))


def test_choices_and_usage(mock, ask):
    response = ask(mock, n=3, max_tokens=5)
    assert [(each.index, each.finish_reason) for each in response.choices] == [
        (index, "length") for index in range(3)
    ]
    assert len({each.message.content for each in response.choices}) == 3
    usage, prompt = response.usage, len("user: Hi\nassistant:")
    assert (usage.prompt_tokens, usage.completion_tokens) == (prompt, 15)
    assert usage.total_tokens == prompt + 15


@pytest.mark.parametrize("top", [None, 0, 3])
def test_chat_logprobs(mock, ask, top):
    extensions = {"return_token_ids": True}
    response = ask(mock, max_tokens=4, logprobs=True, top_logprobs=top, extra_body=extensions)
    [choice] = response.choices
    entries = choice.logprobs.content
    assert "".join(entry.token for entry in entries) == choice.message.content
    assert [entry.logprob for entry in entries] == [-0.1 * (id % 10 + 1) for id in choice.token_ids]
    assert [len(entry.top_logprobs) for entry in entries] == [top or 0] * 4


def test_a_stop_string_cuts_the_same_text(mock, ask):
    whole = ask(mock, prompt="Go", max_tokens=20).choices[0].text
    stop = whole[25:33]
    [choice] = ask(mock, prompt="Go", max_tokens=20, stop=[stop]).choices
    assert (choice.text, choice.finish_reason) == (whole[: whole.index(stop)], "stop")
    assert choice.stop_reason == stop


@pytest.mark.parametrize("prompts", [["ab", "cde"], [[97, 98], [99, 100, 101]]])
def test_a_batch_with_echo(mock, ask, prompts):
    plain = ask(mock, prompt=prompts, n=2, max_tokens=2)
    echoed = ask(mock, prompt=prompts, n=2, max_tokens=2, echo=True)
    starts = ["ab", "ab", "cde", "cde"]
    assert [each.text for each in echoed.choices] == [
        start + each.text for start, each in zip(starts, plain.choices, strict=True)
    ]
    assert (echoed.usage.prompt_tokens, echoed.usage.completion_tokens) == (5, 8)


@pytest.mark.parametrize("max_tokens", [0, 2])
@pytest.mark.parametrize("top", [0, 2])
def test_echo_scores_the_prompt(mock, ask, max_tokens, top):
    response = ask(mock, prompt="a river", n=2, max_tokens=max_tokens, echo=True, logprobs=top)
    assert len(response.choices) == 2
    for choice in response.choices:
        logprobs = choice.logprobs
        assert (logprobs.tokens[:2], len(logprobs.tokens)) == (["a", " river"], 2 + max_tokens)
        assert "".join(logprobs.tokens) == choice.text
        assert logprobs.token_logprobs[0] is None and logprobs.token_logprobs[1] < 0
        assert (logprobs.text_offset[:2], choice.finish_reason) == ([0, 1], "length")


def test_scripted_tool_calls(tokenwire_serve, ask):
    calls = [("weather", {"city": "Zürich"}), ("weather", "{}")]
    engine = ScriptedChatEngine([script("On it.", reasoning="Two calls.", tool_calls=calls)])
    [choice] = ask(tokenwire_serve(engine), tools=TOOLS).choices
    message = choice.message
    assert (message.content, message.reasoning_content) == ("On it.", "Two calls.")
    assert [json.loads(call.function.arguments) for call in message.tool_calls] == [calls[0][1], {}]
    assert (choice.finish_reason, len({call.id for call in message.tool_calls})) == (
        "tool_calls",
        2,
    )
    assert engine.take_requests()[0].body["tools"] == TOOLS


def test_parsed_tool_calls(tokenwire_serve, ask):
    text = '<think>Hm.</think><tool_call>{"name": "weather", "arguments": {"a": 1}}</tool_call>'
    parsers = {"reasoning_parser": "think", "tool_call_parser": "hermes"}
    url = tokenwire_serve(ScriptedChatEngine([steps(text)]), vocabulary=BYTES, **parsers)
    [choice] = ask(url, tools=TOOLS).choices
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"a": 1})
    assert (choice.message.reasoning_content, choice.finish_reason) == ("Hm.", "tool_calls")


def test_errors(tokenwire_serve, ask):
    scripts = [
        [HTTPFault(429, "slow down", {"retry-after": "7"})],
        [BackendOutput([97]), BackendOutput.error("out of memory")],
    ]
    url = tokenwire_serve(ScriptedChatEngine(scripts), model="m", vocabulary=BYTES)
    with pytest.raises(openai.BadRequestError) as bad:
        ask(url, temperature=3)
    with pytest.raises(openai.NotFoundError) as unknown:
        ask(url, model="other")
    with pytest.raises(openai.RateLimitError, match="slow down") as limited:
        ask(url)
    with pytest.raises(openai.APIError, match="out of memory"):
        ask(url)
    assert (bad.value.param, unknown.value.code) == ("temperature", "model_not_found")
    assert limited.value.response.headers["retry-after"] == "7"


def test_closing_a_stream_closes_the_engine(tokenwire_serve):
    engine = WatchedEngine([BackendOutput([97])])
    with client(tokenwire_serve(engine)) as sdk:
        with sdk.chat.completions.create(**CHAT, stream=True) as stream:
            next(stream)
            assert not engine.closed.is_set()
        assert engine.closed.wait(PATIENCE)


@both_ways
def test_cancelling_a_task_closes_the_engine(stream):
    engine = WatchedEngine([])

    async def scenario():
        async with serve(engine) as url, client(url, openai.AsyncOpenAI) as sdk:
            task = asyncio.create_task(sdk.chat.completions.create(**CHAT, stream=stream))
            await asyncio.to_thread(engine.started.wait, PATIENCE)
            task.cancel()
            return await asyncio.to_thread(engine.closed.wait, PATIENCE)

    assert asyncio.run(scenario())


def test_models_for_anthropics_client(tokenwire_serve):
    url = tokenwire_serve(MockEngine(), model=["a", "b"])
    with anthropic.Anthropic(base_url=url, api_key="k", _strict_response_validation=True) as sdk:
        page = sdk.models.list()
        assert (page.first_id, page.last_id, page.has_more) == ("a", "b", False)
        assert [(it.type, it.display_name) for it in page] == [("model", "a"), ("model", "b")]
        assert sdk.models.retrieve("b") == page.data[1]


def test_models(tokenwire_serve):
    with client(tokenwire_serve(MockEngine(), model=["org/a", "b"])) as sdk:
        assert [model.id for model in sdk.models.list()] == ["org/a", "b"]
        assert sdk.models.retrieve("org/a").id == "org/a"
        with pytest.raises(openai.NotFoundError):
            sdk.models.retrieve("c")
