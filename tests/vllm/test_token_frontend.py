"""`tokenwire serve --renderer` before the real engine, against that server's own chat."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from launch import MODEL, serve

import tokenwire as tw

QUESTIONS = ["Name three colours.", "Write a line about the sea, with an emoji.", "What is 2 + 2?"]
HTTP = httpx.Client(timeout=600, trust_env=False)


@pytest.fixture(scope="module")
def servers():
    """The frontend's URL, and its two upstreams."""
    with ExitStack() as stack:
        both = [stack.enter_context(serve(fake=False, wait=False)) for _ in range(2)]
        command = [sys.executable, "-m", "tokenwire", "serve", "--port", "0", "--renderer", MODEL]
        command += ["--api", "completions", *(f"--upstream={each.url}" for each in both)]
        frontend = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(frontend.terminate)
        for each in both:
            each.wait_until_ready()
        yield frontend.stdout.readline().split()[-1], *both


def chat(question, **fields):
    messages = [{"role": "user", "content": question}]
    return {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 24} | fields


def ask(url, path, body):
    return tw.aggregate(HTTP.post(f"{url}/v1/{path}", json=body).content)


def summary(response):
    choices = [(each.message.content, each.finish_reason) for each in response.choices]
    return choices, response.usage.prompt_tokens, response.usage.completion_tokens


@pytest.mark.parametrize(
    "body",
    [
        *map(chat, QUESTIONS),
        chat(QUESTIONS[0], stop=","),
        chat(QUESTIONS[2], max_tokens=None),
        chat(QUESTIONS[0], structured_outputs={"choice": ["red", "blue"]}),
    ],
)
def test_greedy_answers_equal_vllms_own_chat(servers, body):
    ours, theirs = (ask(url, "chat/completions", body) for url in (servers[0], servers[1].url))
    assert summary(ours) == summary(theirs)


def test_logprobs_equal_vllms_own(servers):
    body = {"model": MODEL, "prompt": "The sea is", "temperature": 0, "max_tokens": 3}
    ours, theirs = (
        ask(url, "completions", body | {"echo": True, "logprobs": 2}).choices[0]
        for url in (servers[0], servers[1].url)
    )
    assert (ours.text, ours.logprobs.tokens) == (theirs.text, theirs.logprobs.tokens)
    assert ours.logprobs.values == pytest.approx(theirs.logprobs.values, abs=1e-3, nan_ok=True)


def test_killing_an_upstream_in_mid_answer_changes_no_text(servers):
    url, first, second = servers
    body = chat("Tell a long story.", max_tokens=48)
    reader, deltas = tw.DeltaAggregator(), 0
    with HTTP.stream("POST", f"{url}/v1/messages", json=body | {"stream": True}) as response:
        for data in response.iter_bytes():
            before, deltas = deltas, deltas + len(reader.deltas(data))
            if before < 8 <= deltas:
                os.killpg(first.process.pid, signal.SIGKILL)
    assert summary(reader.finish()) == summary(ask(second.url, "chat/completions", body))
    assert 'tokenwire_failovers_total{model=""} 1.0' in HTTP.get(f"{url}/metrics").text
