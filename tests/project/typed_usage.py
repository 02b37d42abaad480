"""Code that must pass `mypy --strict` and pyright. It is checked, and never run."""

from typing import assert_type

import aiohttp
import anthropic
import httpx
import openai
from openai.types.chat import ChatCompletionMessageParam

import requests
import tokenwire as tw


def with_sdks(chat: openai.OpenAI, claude: anthropic.Anthropic) -> str | None:
    messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Hi"}]
    stream = chat.chat.completions.create(model="m", messages=messages, stream=True)
    message = tw.aggregate(stream, api="chat").choices[0].message
    messages.append(message.to_param())
    events = claude.messages.stream(model="m", messages=[], max_tokens=9)
    assert_type(tw.aggregate(events, api="messages"), tw.ChatCompletion)
    return message.content


def with_http_clients(first: httpx.Response, second: requests.Response) -> None:
    assert_type(tw.aggregate(first, api="completions").choices[0].text, str)
    assert_type(tw.aggregate(second), tw.ChatCompletion | tw.Completion)


async def with_async_clients(chat: openai.AsyncOpenAI, other: aiohttp.ClientResponse) -> None:
    stream = await chat.responses.create(model="m", input="Hi", stream=True)
    assert_type(await tw.aggregate_async(stream, api="responses"), tw.ChatCompletion)
    assert_type(await tw.aggregate_async(other, api="completions"), tw.Completion)


def with_bytes(data: bytes) -> None:
    aggregator = tw.DeltaAggregator(api="chat")
    aggregator.feed(data)
    assert_type(aggregator.finish().choices[0].message, tw.Message)
    assert_type(tw.parse_output("", tw.ParsingOptions("qwen3")), tw.Message)
    assert_type(tw.convert(data, "messages"), bytes)
