"""Episodes behind an app, and behind `tokenwire serve`."""

import asyncio
import base64
import io
import json
import runpy
import threading
from contextlib import contextmanager

import anthropic
import httpx
import numpy as np
import openai
import pytest
from prompts_support import HELLO, WITH_TOOLS, added_token, byte_tokenizer, folder_of, function, say

import tokenwire as tw
from serve.test_serve_command import URL, serving
from support import ROOT
from tokenwire._cli import main
from tokenwire.asgi import Upstream, _episode_store, create_app
from tokenwire.protocol import Annotated, BackendOutput, Prologue
from tokenwire.testing import MockEngine, serve

END, MERGED = 257, 258
CALL = '<tool_call>{"name":"read","arguments":{"path":"ok","size":1.50}}</tool_call>'
LOOP = [f"<think>Look</think>Ok, look.\n{CALL}{CALL}", f"<think>ok</think>{CALL}", "It is ok. "]
TOOL = function()["function"]
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
each_api = pytest.mark.parametrize("api", PATHS)
each_mode = pytest.mark.parametrize("stream", [False, True])

# An encoder spells "ok" as one token, and the engines here never do.
TOKENIZER = byte_tokenizer(["<|im_start|>", "<|im_end|>"])
TOKENIZER["added_tokens"].append(added_token(MERGED, "ok", special=False))
CONFIG = {"chat_template": WITH_TOOLS, "eos_token": "<|im_end|>"}
FOLDER = folder_of(tokenizer=TOKENIZER, tokenizer_config=CONFIG)
RENDERER = tw.Renderer.from_pretrained(FOLDER)


def step(ids, **fields):
    return BackendOutput(list(ids), log_probs=[-id / 1024 for id in ids], **fields)


def ids_of(*texts):
    return [id for text in texts for id in (*text.encode(), END)]


class Policy(MockEngine):
    """Gives each answer in turn: a text, three bytes at a time and past its end, or some items."""

    def __init__(self, *answers):
        super().__init__(RENDERER.vocabulary)
        self.answers, self.prompts = list(answers), []

    async def generate(self, request):
        self.prompts.append([*map(int, (request.prompts or request.all_prompt_token_ids)[0])])
        yield Prologue(input_token_ids=self.prompts[-1])
        if isinstance(answer := self.answers.pop(0), str):
            ids, data = [*ids_of(answer), 33, 33], {"weight_version": str(len(self.prompts))}
            answer = [step(ids[at : at + 3], engine_data=data) for at in range(0, len(ids), 3)]
        for item in answer:
            if isinstance(item, BackendOutput) and request.output_options().logprobs is None:
                item.log_probs = None
            if isinstance(item, Exception):
                raise item
            yield item


@contextmanager
def playing(engine, renderer=RENDERER, **options):
    episode = tw.Episode(renderer)
    with serve(engine, renderer=renderer, episodes={"e1": episode}, **options) as url:
        yield f"{url}/episodes/e1", episode


def ask(url, api="chat", headers=None, path="", **fields):
    body = {"input": "Hi"} if api == "responses" else {"messages": [HELLO], "max_tokens": 500}
    return httpx.post(url + PATHS[api] + path, json={"model": "m"} | body | fields, headers=headers)


def trained(episode):
    batch = tw.stack_rollouts([episode])
    return [ids[mask].tolist() for ids, mask in zip(batch.token_ids, batch.loss_mask, strict=True)]


def chat_loop(url, stream, forces=False):
    messages = [HELLO]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client:
        while True:
            asked = {"model": "m", "messages": messages, "tools": [function()]}
            if forces and len(messages) == 1:
                asked["tool_choice"] = {"type": "function", "function": {"name": "read"}}
            if stream:
                with client.chat.completions.stream(**asked) as events:
                    [choice] = events.get_final_completion().choices
            else:
                [choice] = client.chat.completions.create(**asked).choices
            assert choice.logprobs is None
            if not (calls := choice.message.tool_calls):
                return choice.message.content
            messages += [choice.message, *(say("tool", "ok", tool_call_id=it.id) for it in calls)]


def messages_loop(url, stream, forces=False):
    messages, tools = [HELLO], [{"name": "read", "input_schema": TOOL["parameters"]}]
    with anthropic.Anthropic(base_url=url, api_key="key", max_retries=0) as client:
        while True:
            asked = {"model": "m", "messages": messages, "tools": tools, "max_tokens": 500}
            if forces and len(messages) == 1:
                asked["tool_choice"] = {"type": "tool", "name": "read"}
            if stream:
                with client.messages.stream(**asked) as events:
                    blocks = events.get_final_message().content
            else:
                blocks = client.messages.create(**asked).content
            if not (calls := [it.id for it in blocks if it.type == "tool_use"]):
                return blocks[-1].text
            results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in calls]
            messages += [say("assistant", blocks), say("user", results)]


def responses_loop(url, stream, forces=False):
    items = [HELLO]
    with openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0) as client:
        while True:
            asked = {"model": "m", "input": items, "tools": [{"type": "function", **TOOL}]}
            if forces and len(items) == 1:
                asked["tool_choice"] = {"type": "function", "name": "read"}
            if stream:
                with client.responses.stream(**asked) as events:
                    answer = events.get_final_response()
            else:
                answer = client.responses.create(**asked)
            if not (calls := [it.call_id for it in answer.output if it.type == "function_call"]):
                assert not answer.output[-1].content[0].logprobs
                return answer.output_text
            result = {"type": "function_call_output", "output": "ok"}
            items += [*answer.output, *(result | {"call_id": id} for id in calls)]


LOOPS = {"chat": chat_loop, "messages": messages_loop, "responses": responses_loop}


@each_api
@each_mode
def test_an_sdk_loop_is_one_row_of_the_sampled_tokens(api, stream):
    with playing(engine := Policy(*LOOP)) as (url, episode):
        assert LOOPS[api](url, stream).strip() == "It is ok."
        batch = tw.stack_rollouts([episode])
    assert (trained(episode), episode.branches) == ([ids_of(*LOOP)], {"start": 1})
    assert (batch.logprobs == np.where(batch.loss_mask, -batch.token_ids / 1024, 0)).all()
    assert MERGED in batch.token_ids[~batch.loss_mask]
    [turns], first = batch.turns, batch.prompt_token_ids[0]
    assert [[*first, *batch.token_ids[0, : it.start]] for it in turns] == engine.prompts
    assert [it.finish_reason for it in turns] == ["tool_calls", "tool_calls", "stop"]
    assert [it.extra for it in turns] == [{"weight_version": it} for it in "123"]


@each_api
@each_mode
@pytest.mark.parametrize("call", [CALL, '{"path":"ok"}'])
def test_a_forced_call_matches_when_it_comes_back(api, stream, call):
    with playing(Policy(call, "Done")) as (url, episode):
        assert LOOPS[api](url, stream, forces=True) == "Done"
    assert (trained(episode), episode.branches) == ([ids_of(call, "Done")], {"start": 1})


def test_the_parsers_and_end_tokens_are_those_of_the_app():
    call = '[TOOL_CALLS][{"name":"read","arguments":{"path":"a"}}]~'
    with playing(Policy(call, "Done~"), tool_call_parser="mistral", eos=[126]) as (url, episode):
        assert chat_loop(url, True) == "Done"
    assert trained(episode) == [[*f"{call}Done~".encode()]]


@each_api
@each_mode
def test_of_two_like_answers_the_one_that_was_sent_back_is_continued(api, stream):
    with playing(engine := Policy(CALL, CALL.replace(":", ": "), "Done")) as (url, episode):
        request = {"model": "m", "messages": [HELLO], "tools": [function()], "stream": stream}

        def answer():
            body = tw.parse_request(request | {"max_tokens": 500}).to_json(api)
            return tw.aggregate(httpx.post(url + PATHS[api], content=body).content)

        message, _ = answer().choices[0].message, answer()
        result = say("tool", "ok", tool_call_id=message.tool_calls[0].id)
        request["messages"] += [message.to_param(), result]
        answer()
    assert ids_of(CALL, "Done") in trained(episode)
    assert not engine.answers


@each_mode
@pytest.mark.parametrize(
    ("fields", "kept", "reason"),
    [({"stop": "wo"}, "One two", "stop"), ({"max_tokens": 4}, "One ", "length")],
)
def test_a_turn_ends_where_the_app_cut_it(stream, fields, kept, reason):
    with playing(Policy("One two three")) as (url, episode):
        ask(url, stream=stream, **fields)
    assert trained(episode) == [[*kept.encode()]]
    assert tw.stack_rollouts([episode]).finish_reasons == [reason]


@each_mode
def test_each_choice_is_a_turn_with_its_own_extras(stream):
    experts = np.arange(4, dtype="<i4")
    data = {"routed_experts": base64.b64encode(experts).decode(), "status_code": 200}
    steps = [
        step([65, END]),
        Annotated(step([66], index=1, text="other")),
        step([67], engine_data={"late": True}),
        step([], index=1, finish_reason="length", engine_data=data),
    ]
    with playing(Policy(steps)) as (url, episode):
        answer = tw.aggregate(ask(url, n=2, logprobs=True, stream=stream).content)
    assert [it.message.content for it in answer.choices] == ["A", "B"]
    assert answer.choices[1].logprobs.values.tolist() == [-66 / 1024]
    assert trained(episode) == [[65, END], [66]]
    first, second = tw.stack_rollouts([episode]).extra
    assert (first, {key: it.tolist() for key, it in second.items()}) == (
        {},
        {"routed_experts": [0, 1, 2, 3]},
    )


@each_api
@each_mode
@pytest.mark.parametrize(
    ("last", "message"),
    [
        (RuntimeError("no"), "server failed"),
        (BackendOutput(finish_reason="error: no memory"), "no memory"),
        (BackendOutput(finish_reason="error: busy", engine_data={"status_code": 503}), "busy"),
        (step([66]), "ended before|server failed"),
        (END, "gave int"),
        ("text", "gave str"),
        ({"choices": []}, "gave dict"),
        (BackendOutput([END]), "1 token ids and 0 logprobs"),
        (BackendOutput([66, END], log_probs=[-1.0]), "2 token ids and 1 logprobs"),
        (BackendOutput([END], log_probs=[None]), "missing"),
        (BackendOutput([END], log_probs=[np.nan]), "NaN"),
        (BackendOutput(text="B"), "no token ids"),
        (step([999]), "not in the vocabulary"),
        (step([END], finish_reason="stop", completion_usage={"completion_tokens": 5}), "counted 5"),
        (step([END], engine_data={"routed_experts": "?"}), None),
        (Prologue(input_token_ids=[1]), "did not sample from"),
    ],
)
def test_a_turn_that_fails_is_not_recorded(failing, api, stream, last, message):
    url, episode, engine = failing
    engine.answers = [[step([65]), last]]
    with pytest.raises(tw.UpstreamError, match=message):
        tw.aggregate(ask(url, api, stream=stream).content)
    assert trained(episode) == []


@pytest.fixture(scope="module")
def failing():
    with playing(engine := Policy()) as (url, episode):
        yield url, episode, engine


@each_mode
def test_an_unmet_forced_call_and_an_aborted_turn_are_not_recorded(stream):
    with playing(Policy("No", [step([65], finish_reason="cancelled")])) as (url, episode):
        reply = ask(url, tools=[function()], tool_choice="required", stream=stream)
        assert "did not make the call" in reply.text
        ask(url, stream=stream)
    assert trained(episode) == []


@each_api
@each_mode
def test_a_turn_fails_if_its_episode_has_filled_meanwhile(api, stream):
    def steps():
        yield step([65])
        episode._most_tokens = 0
        yield step([END])

    with (
        playing(Policy(steps())) as (url, episode),
        pytest.raises(tw.UpstreamError, match="is full"),
    ):
        tw.aggregate(ask(url, api, stream=stream).content)
    assert trained(episode) == []


def test_the_mock_can_play():
    with playing(MockEngine(RENDERER.vocabulary)) as (url, episode):
        answer = ask(url, max_tokens=5).json()["choices"][0]["message"]["content"]
    assert trained(episode) == [[*answer.encode()]]


def test_a_turn_whose_client_left_is_not_recorded():
    closed = threading.Event()

    class Slow:
        async def generate(self, request):
            try:
                yield step([65])
                await asyncio.sleep(30)
                yield step([END])
            finally:
                closed.set()

    with playing(Slow()) as (url, episode):
        body = {"model": "m", "messages": [HELLO], "stream": True}
        with httpx.stream("POST", url + PATHS["chat"], json=body) as reply:
            next(reply.iter_bytes())
        assert closed.wait(20)
    assert trained(episode) == []


def test_the_routes_that_agents_probe_are_there_and_know_the_episode():
    with playing(engine := Policy("ok", "Bye")) as (url, episode):
        ask(url)
        history = [HELLO, say("assistant", "ok"), HELLO]
        count = ask(url, "messages", path="/count_tokens", messages=history).json()
        ask(url, messages=history)
        assert count == {"input_tokens": len(engine.prompts[1])}
        assert httpx.get(f"{url}/v1/models").json()["data"][0]["id"] == "mock"
        assert [httpx.head(url + it).status_code for it in ("", "/api/hello")] == [200, 200]
        assert httpx.post(f"{url}/v1/completions", json={"model": "m", "prompt": "p"}).is_error
        unknown = url.replace("e1", "e2")
        for reply in (
            *(ask(unknown, api) for api in PATHS),
            ask(unknown, "messages", path="/count_tokens"),
            ask(unknown, "responses", path="/input_tokens"),
            httpx.get(f"{unknown}/v1/models"),
            httpx.get(f"{unknown}/v1/models/m"),
        ):
            assert (reply.status_code, "'e2' does not exist" in reply.text) == (404, True)
            assert (reply.json().get("type") == "error") == ("/messages" in reply.url.path)
    assert trained(episode) == [ids_of("ok", "Bye")]


def test_a_prompt_past_the_context_and_another_model_are_refused():
    short = tw.Renderer.from_pretrained(FOLDER)
    short.context_length = 5
    other = tw.Renderer.from_pretrained(FOLDER, template="{{ messages[0].content }}")
    episodes = {"e1": tw.Episode(RENDERER), "e2": tw.Episode(other)}
    with serve(Policy(), renderer=short, episodes=episodes) as url:
        assert ask(f"{url}/episodes/e1").json()["error"]["code"] == "context_length_exceeded"
        assert "another template" in ask(f"{url}/episodes/e2").text
    for engine in (MockEngine(), Upstream(URL, renderer=RENDERER)):
        with pytest.raises(ValueError, match="episodes need a renderer"):
            create_app(engine, model="m", episodes={})


def test_the_example_prints_its_row_in_colour(capsys):
    runpy.run_path(str(ROOT / "examples/episodes.py"))["main"](FOLDER)
    output = capsys.readouterr().out
    assert "\x1b[32mIt is 391.<|im_end|>" in output
    assert "reward 1, rows 1, branches {'start': 1}" in output


@pytest.mark.parametrize("api", ["completions", "sglang"])
def test_the_command_creates_collects_and_deletes(api, monkeypatch):
    monkeypatch.setenv("KEY", "key")
    options = ["--api", api, "--renderer", FOLDER, "--api-key-env", "KEY", "--max-episodes", 2]
    answers = [[step(ids_of(it), finish_reason="stop")] for it in [*LOOP, "long" * 120]]
    with (
        serve(engine := Policy(*answers)) as upstream,
        serving("--upstream", upstream, "--max-episode-tokens", 800, *options) as (_, root),
        httpx.Client(headers={"authorization": "Bearer key"}) as client,
    ):
        url, other = (client.post(f"{root}/episodes").json()["url"] for _ in range(2))
        assert client.post(f"{root}/episodes").status_code == 429
        assert messages_loop(url, True).strip() == "It is ok."
        assert client.get(url).json()["branches"] == {"start": 1}
        file, empty = (
            dict(np.load(io.BytesIO(client.get(f"{it}/rollout.npz").content)))
            for it in (url, other)
        )
        last, refused = (ask(url, headers=client.headers) for _ in range(2))
        assert (last.status_code, refused.json()["error"]["code"]) == (200, "episode_full")
        routes = [("GET", url), ("GET", f"{url}/rollout.npz"), ("DELETE", url)]
        for route in [*routes, ("POST", f"{root}/episodes"), ("POST", url + PATHS["chat"])]:
            assert httpx.request(*route).status_code == 401
        assert client.delete(url).json()["deleted"]
        assert [client.request(*it).status_code for it in routes] == [404] * 3
        assert client.post(f"{root}/episodes", json={"keep": 1}).status_code == 400
        assert client.post(f"{root}/episodes", json={"keep_reasoning": False}).is_success
    [ids], [mask] = file["token_ids"], file["loss_mask"]
    assert ids[mask].tolist() == ids_of(*LOOP)
    assert ((file["logprobs"] < 0) == mask).all()
    # The mock's `/generate` makes up logprobs of its own.
    assert api == "sglang" or (file["logprobs"] == np.where(mask, -ids / 1024, 0)).all()
    assert [
        [*file["prompt_token_ids"][0], *ids[:at]] for at in file["turn_starts"]
    ] == engine.prompts[:3]
    assert file["turn_finish_reasons"].tolist() == ["tool_calls", "tool_calls", "stop"]
    assert (empty.keys(), {len(it) for it in empty.values()}) == (file.keys(), {0})


def test_the_file_has_the_extras_of_each_turn():
    episode, extra = tw.Episode(RENDERER), {"weight_version": "7", "routed_experts": np.eye(2)}
    request = tw.parse_request({"model": "m", "messages": [HELLO]})
    episode.begin(request).finish([65, END], [0, 0], extra=extra)
    file = np.load(io.BytesIO(_episode_store._as_npz(episode)), allow_pickle=False)
    assert [*map(json.loads, file["turn_extras"])] == [{"weight_version": "7"}]
    assert file["turn_0_routed_experts"].tolist() == [[1, 0], [0, 1]]
    assert [file[f"turn_{it}"].tolist() for it in ("rows", "starts", "ends")] == [[0], [0], [2]]


def test_an_old_episode_makes_room(monkeypatch):
    store, ids = _episode_store.EpisodeStore(2, 100, 60), []
    for now in (0, 30, 60):
        monkeypatch.setattr(_episode_store, "monotonic", lambda now=now: now)
        ids.append(store.add(tw.Episode(RENDERER)))
    assert [*store] == ids[1:]


def test_several_workers_serve_a_renderer_but_no_episodes(capsys):
    options = ["--api", "completions", "--renderer", str(FOLDER), "--workers", "2"]
    assert main(["serve", "--upstream", URL, *options, "--max-episodes", "9"]) != 0
    assert "--max-episodes needs a single worker" in capsys.readouterr().err
    with serving("--upstream", URL, *options) as (_, url):
        reply = httpx.post(f"{url}/episodes", timeout=60)
        assert (reply.status_code, "--workers 1" in reply.text) == (400, True)
        assert httpx.post(f"{url}/tokenize", json={"prompt": "ok"}).json()["tokens"] == [MERGED]
