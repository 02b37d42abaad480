"""Real agents through `tokenwire serve`, for `make test-clients`.

Its name keeps `make test` from collecting it. Each agent calls one tool, before a scripted upstream
of each API that signs its reasoning as that API's owner does.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from codex_cli_bin import bundled_codex_path
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from starlette.requests import Request
from starlette.responses import Response

import tokenwire as tw
from tokenwire.testing._serve import Server

APIS = ("chat", "messages", "responses")
KEY = "our-key"
QUESTION, THOUGHT, RESULT, ANSWER = "Weather?", "I should look.", "minus 5", "It is cold."
SIGNATURE = "c2lnbmVkIGJ5IHRoZSB1cHN0cmVhbQ=="
CALLS = {"weather": {"city": "Tromsø"}, "exec_command": {"cmd": "echo minus $((2+3))"}}


def body_of(api, name):
    """A call of the tool with this name after some reasoning, or without a name the answer."""
    arguments = json.dumps(CALLS.get(name))
    head = {"id": f"id_{name}", "model": "theirs", "usage": {"input_tokens": 9, "output_tokens": 4}}
    if api == "messages":
        blocks = [
            {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
            {"type": "tool_use", "id": "toolu_1", "name": name, "input": CALLS.get(name)},
        ]
        content = blocks if name else [{"type": "text", "text": ANSWER}]
        ending = {"stop_reason": "tool_use" if name else "end_turn", "stop_sequence": None}
        return head | ending | {"type": "message", "role": "assistant", "content": content}
    if api == "responses":
        summary = [{"type": "summary_text", "text": THOUGHT}]
        call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "status": "completed"}
        items = [
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE},
            call | {"name": name, "arguments": arguments},
        ]
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        output = items if name else [message | {"content": [text]}]
        head["usage"] |= {"total_tokens": 13}
        return head | {
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "output": output,
        }
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}
    said = {"reasoning_content": THOUGHT, "tool_calls": [call]} if name else {"content": ANSWER}
    choice = {"index": 0, "message": {"role": "assistant", "content": None} | said}
    choice["finish_reason"] = "tool_calls" if name else "stop"
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    return head | {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


class Scripted:
    def __init__(self):
        self.requests = []

    async def __call__(self, scope, receive, send):
        api, sent = scope["path"].split("/")[2], (await Request(scope, receive).body()).decode()
        self.requests.append(sent)
        if len(self.requests) > 4:
            return await Response("the agent does not finish", 400)(scope, receive, send)
        name = None if RESULT in sent else next(it for it in CALLS if f'"{it}"' in sent)
        response = Response(json.dumps(body_of(api, name)), media_type="application/json")
        if json.loads(sent).get("stream"):
            events = tw.convert(response.body, api, include_usage=True)
            response = Response(events, media_type="text/event-stream")
        await response(scope, receive, send)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Its URL and its upstream. It serves a model named after each API."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("these programs would reach a real network; run this with `make test-clients`")
    config, upstream = tmp_path_factory.mktemp("gateway") / "serve.toml", Scripted()
    with ExitStack() as stack:
        url = stack.enter_context(Server(upstream))
        config.write_text("".join(f'[models.{it}]\nupstream="{url}"\napi="{it}"\n' for it in APIS))
        command = [sys.executable, "-m", "tokenwire", "serve", "--config", config, "--port", "0"]
        process = subprocess.Popen(
            [*command, "--api-key-env", "KEY"],
            env=os.environ | {"KEY": KEY},
            stdout=subprocess.PIPE,
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        yield process.stdout.readline().split()[-1].decode(), upstream


def weather(city: str) -> str:
    """Tells the weather in a city."""
    assert city == "Tromsø"
    return RESULT


def openai_sdk(url, model, api, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {
        "name": "weather",
        "strict": True,
        "parameters": schema | {"additionalProperties": False},
    }
    history = [{"role": "user", "content": QUESTION}]

    def ask(route, final, **fields):
        if not stream:
            return route.create(model=model, **fields)
        with route.stream(model=model, **fields) as events:
            return getattr(events, final)()

    for _ in range(2):
        if api == "responses":
            tools = [{"type": "function"} | tool]
            response = ask(client.responses, "get_final_response", input=history, tools=tools)
            history += response.output
            if (call := response.output[-1]).type != "function_call":
                return response.output_text
            result = weather(**json.loads(call.arguments))
            history += [{"type": "function_call_output", "call_id": call.call_id, "output": result}]
        else:
            fields = {"messages": history, "tools": [{"type": "function", "function": tool}]}
            [choice] = ask(client.chat.completions, "get_final_completion", **fields).choices
            if not choice.message.tool_calls:
                return choice.message.content
            [call] = choice.message.tool_calls
            result = weather(**json.loads(call.function.arguments))
            history += [
                choice.message,
                {"role": "tool", "tool_call_id": call.id, "content": result},
            ]


def anthropic_tool_runner(url, model, api, stream):
    runner = anthropic.Anthropic(
        base_url=url, api_key=KEY, max_retries=0
    ).beta.messages.tool_runner(
        model=model,
        max_tokens=2000,
        tools=[anthropic.beta_tool(weather)],
        messages=[{"role": "user", "content": QUESTION}],
        stream=stream,
    )
    return runner.until_done().content[-1].text


def openai_agents(url, model, api, stream):
    agents.set_tracing_disabled(True)
    kind = agents.OpenAIResponsesModel
    if api == "chat":
        # By default it sends reasoning back only to models whose names it knows.
        kind = partial(agents.OpenAIChatCompletionsModel, should_replay_reasoning_content=bool)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
            tools = [agents.function_tool(weather)]
            agent = agents.Agent(name="agent", model=kind(model, client), tools=tools)
            if not stream:
                return await agents.Runner.run(agent, QUESTION)
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result

    return asyncio.run(run()).final_output


def pydantic_agent(url, model, api, stream):
    if api == "messages":
        chosen = AnthropicModel(model, provider=AnthropicProvider(base_url=url, api_key=KEY))
    else:
        kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key=KEY)
        # By default it sends signatures back only to models whose names it knows.
        profile = OpenAIModelProfile(openai_supports_encrypted_reasoning_content=True)
        chosen = kind(model, provider=provider, profile=profile)

    async def read(context, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(chosen, tools=[weather])
    return asyncio.run(agent.run(QUESTION, event_stream_handler=read if stream else None)).output


def check_second_request(upstream, theirs, keeps_reasoning=True):
    last = upstream.requests[-1]
    assert RESULT in last
    assert KEY not in last and "tokenwire1:" not in last
    if keeps_reasoning:
        assert THOUGHT in last
        assert theirs == "chat" or SIGNATURE in last


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("theirs", APIS)
@pytest.mark.parametrize(
    ("agent", "api"),
    [
        (openai_sdk, "chat"),
        (openai_sdk, "responses"),
        (anthropic_tool_runner, "messages"),
        (openai_agents, "chat"),
        (openai_agents, "responses"),
        *((pydantic_agent, api) for api in APIS),
    ],
)
def test_an_agent_finishes_a_tool_loop(gateway, agent, api, theirs, stream):
    url, upstream = gateway
    upstream.requests.clear()
    assert agent(url, theirs, api, stream) == ANSWER
    assert len(upstream.requests) == 2
    # Anthropic keeps the thread itself, and the frameworks' chat modes forget signatures.
    is_stored = agent is anthropic_tool_runner and theirs == "messages"
    is_unsigned = agent is not openai_sdk and api == "chat" != theirs
    assert is_stored == ('"previous_message_id":"id_weather"' in upstream.requests[-1])
    check_second_request(upstream, theirs, keeps_reasoning=not (is_stored or is_unsigned))


@pytest.mark.parametrize("theirs", APIS)
def test_codex_finishes_a_tool_loop(gateway, theirs, tmp_path):
    url, upstream = gateway
    upstream.requests.clear()
    (tmp_path / "config.toml").write_text("""
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
    """)
    provider = f'{{name="tokenwire", base_url="{url}/v1", env_key="KEY"}}'
    options = ["-c", "model_provider=tokenwire", "-c", f"model_providers.tokenwire={provider}"]
    done = subprocess.run(
        [bundled_codex_path(), "exec", "--skip-git-repo-check", "-m", theirs, *options, QUESTION],
        env={"HOME": tmp_path, "CODEX_HOME": tmp_path, "KEY": KEY, "PATH": os.defpath},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.strip() == ANSWER, done.stderr
    assert len(upstream.requests) == 2
    check_second_request(upstream, theirs)
