"""An app with a renderer, whose engine only samples."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import httpx
import openai
import pytest
from prompts_support import HELLO, WITH_TOOLS, chat, function, renderer_of, say

import tokenwire as tw
from tokenwire.asgi import create_app
from tokenwire.protocol import BackendOutput
from tokenwire.testing import serve

END = 257
PATHS = {"chat": "/v1/chat/completions"} | {
    api: f"/v1/{api}" for api in ("completions", "messages", "responses")
}
CALL = '<tool_call>{"name": "read", "arguments": {"path": "a"}}</tool_call>'


class Sampler:
    """Says a text, a byte at a time, and then the end id."""

    def __init__(self, text="Hello"):
        self.text, self.requests = text, []

    async def generate(self, request):
        self.requests.append(request)
        assert request.prompt_token_ids is not None
        for id in (*self.text.encode(), END):
            yield id


def model(source=WITH_TOOLS, context_length=None, **options):
    renderer = renderer_of(source, tokens={"eos_token": "<|im_end|>"}, **options)
    renderer.context_length = context_length
    return renderer


@contextmanager
def client_of(engine, renderer=None, **options):
    with (
        serve(engine, renderer=renderer or model(), **options) as url,
        httpx.Client(base_url=url) as client,
    ):
        yield client


def body_of(api, text="Hi", **fields):
    given = {"completions": {"prompt": text}, "responses": {"input": text}}
    limit = {"max_tokens": 500} if api == "messages" else {}
    return {"model": "m"} | given.get(api, {"messages": [say("user", text)]}) | limit | fields


def ask(client, api="chat", text="Hi", **fields):
    return client.post(PATHS[api], json=body_of(api, text, **fields))


def read(reply):
    reader = tw.DeltaAggregator()
    reader.feed(reply.raise_for_status().content)
    return reader.finish()


@pytest.mark.parametrize("text", ["Hi", "long " * 2000], ids=["short", "long"])
@pytest.mark.parametrize("api", PATHS)
def test_the_engine_gets_ids_and_the_client_an_answer(api, text):
    with client_of(engine := Sampler()) as client:
        answer = read(ask(client, api, text))
    turn = [256, *f"user\n{text}".encode(), END, *b"\n", 256, *b"assistant\n"]
    ids = [*text.encode()] if api == "completions" else turn
    assert engine.requests[0].prompt_token_ids.tolist() == ids
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(ids), 6)
    [choice] = answer.choices
    assert (choice.text if api == "completions" else choice.message.content) == "Hello"
    assert choice.finish_reason == "stop"


def test_a_request_from_elsewhere_has_no_ids():
    assert (chat().prompt_token_ids, chat().all_prompt_token_ids) == (None, [])


def test_several_prompts_need_an_engine_that_reads_them_all():
    class Reverser:
        async def generate(self, request):
            for index, ids in enumerate(request.all_prompt_token_ids):
                yield BackendOutput([*ids[::-1].tolist(), END], index=index)

    with client_of(Reverser()) as client:
        answer = read(ask(client, "completions", ["ab", "cde"], echo=True))
    assert [choice.text for choice in answer.choices] == ["abba", "cdeedc"]
    assert answer.usage.prompt_tokens == 5
    with client_of(Sampler()) as client:
        refusal = ask(client, "completions", ["ab", "cde"])
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "prompt")


def test_an_id_beyond_the_vocabulary_never_reaches_the_engine():
    with client_of(engine := Sampler()) as client:
        refusal = ask(client, "completions", [1, 258])
    assert (refusal.status_code, engine.requests) == (400, [])
    assert "token id 258" in refusal.text


def test_the_parsers_are_the_renderers():
    with client_of(Sampler(f"<think>Hm</think>{CALL}")) as client:
        message = read(ask(client, tools=[function()])).choices[0].message
    assert (message.reasoning_content, message.tool_calls[0].function.name) == ("Hm", "read")


def test_the_prompt_tells_the_parsers_how_the_answer_starts():
    opened = model(WITH_TOOLS.replace("assistant\n{% endif", "assistant\n<think>{% endif"))
    with client_of(Sampler("Hm</think>Yes"), opened) as client:
        message = read(ask(client)).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm", "Yes")
    with client_of(engine := Sampler(" there"), opened) as client:
        reply = ask(client, "messages", messages=[HELLO, say("assistant", "Hello")])
    assert read(reply).choices[0].message.content == " there"
    assert bytes(engine.requests[0].prompt_token_ids[-6:].tolist()) == b"\nHello"


def test_arguments_outrank_the_renderer():
    with client_of(Sampler(), eos=[ord("l")]) as client:
        assert read(ask(client)).choices[0].message.content == "He"
    with pytest.warns(UserWarning, match="no parser reads"):
        unread = model(WITH_TOOLS.replace("tool_call>", "odd>").replace("n | tojson", "n.name"))
    with client_of(Sampler(CALL), unread) as client:
        assert ask(client, tools=[function()]).json()["error"]["param"] == "tools"
    with client_of(Sampler(CALL), unread, tool_call_parser="hermes") as client:
        assert read(ask(client, tools=[function()])).choices[0].finish_reason == "tool_calls"


def test_each_engine_may_have_its_own_renderer():
    engines = {"a": Sampler(), "b": Sampler()}
    engines["a"].renderer, engines["b"].renderer = model(), model("{{ messages[0].content }}!")
    with serve(engines) as url, httpx.Client(base_url=url) as client:
        assert [read(ask(client, model=it)).usage.prompt_tokens for it in "ab"] == [21, 3]
        assert client.post("/tokenize", json=body_of("chat", model="b")).json()["count"] == 3
        assert client.post("/tokenize", json={"prompt": "a"}).json()["error"]["param"] == "model"


def test_a_renderer_of_the_wrong_type_is_refused():
    with pytest.raises(TypeError, match="renderer must be a Renderer, not str"):
        create_app(Sampler(), model="m", renderer="gpt2")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", PATHS)
def test_a_prompt_past_the_context_gets_the_apis_own_error(api, stream):
    with client_of(engine := Sampler(), model(context_length=50)) as client:
        reply = ask(client, api, "a" * 50, stream=stream)
    error = reply.json()["error"]
    assert (reply.status_code, error["type"], engine.requests) == (400, "invalid_request_error", [])
    if api == "messages":
        assert error["message"] == "prompt is too long: 69 tokens > 49 maximum"
    else:
        assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("size", "fields", "text"),
    [
        (7, {}, "Hel"),
        (7, {"max_tokens": 99, "min_tokens": 9}, "Hel"),
        (7, {"max_tokens": 2}, "He"),
        (9, {}, "H"),
        (10, {"echo": True, "max_tokens": 0}, "a" * 10),
    ],
)
def test_an_answer_ends_with_the_context(size, fields, text):
    with client_of(Sampler(), model(context_length=10)) as client:
        [choice] = read(ask(client, "completions", "a" * size, **fields)).choices
    assert (choice.text, choice.finish_reason) == (text, "length")


def test_a_long_prompt_does_not_hold_up_other_requests(monkeypatch):
    begun, may_end, encode = threading.Event(), threading.Event(), tw.Renderer.encode

    def held(self, request):
        begun.set()
        assert may_end.wait(30)
        return encode(self, request)

    monkeypatch.setattr(tw.Renderer, "encode", held)
    with client_of(Sampler()) as client, ThreadPoolExecutor() as pool:
        reply = pool.submit(ask, client, "chat", "a" * 10_000)
        assert begun.wait(30)
        assert client.get("/health").status_code == 200
        may_end.set()
        assert reply.result().status_code == 200


def test_annotations_show_the_renderers_prompt():
    with client_of(Sampler()) as client:
        wanted = {"annotations": ["formatted_prompt", "token_ids"]}
        stream = ask(client, "completions", stream=True, nvext=wanted).text
    assert stream.startswith('event: formatted_prompt\n: "Hi"\n\nevent: token_ids\n: "[72,105]"')


def test_the_sdks_count_what_an_answer_is_billed_for():
    tool = {"name": "read", "input_schema": {"type": "object"}}
    with serve(Sampler(), renderer=model(), api_key="k") as url:
        with anthropic.Anthropic(base_url=url, api_key="k") as client:
            given = {"model": "m", "messages": [HELLO], "system": "Be brief.", "tools": [tool]}
            used = client.messages.create(max_tokens=9, **given).usage.input_tokens
            assert client.messages.count_tokens(**given).input_tokens == used > 60
            thinking = {"type": "enabled", "budget_tokens": 2000}
            assert client.messages.count_tokens(**given, thinking=thinking).input_tokens == used
        with openai.OpenAI(base_url=f"{url}/v1", api_key="k") as client:
            used = client.responses.create(model="m", input="Hi").usage.input_tokens
            count = client.responses.input_tokens.count(input="Hi")
            assert (count.object, count.input_tokens, used) == ("response.input_tokens", 21, 21)


def test_a_prompt_past_the_context_can_still_be_counted():
    with client_of(Sampler(), model(context_length=10)) as client:
        reply = client.post("/v1/messages/count_tokens", json=body_of("chat"))
    assert reply.json() == {"input_tokens": 21}


@pytest.mark.parametrize(
    ("text", "ids"), [("", []), (" é<|im_end|>", [32, 195, 169, END]), ("a" * 3000, [97] * 3000)]
)
def test_text_becomes_ids_and_comes_back(text, ids):
    with client_of(Sampler(), model(context_length=10), model="m") as client:
        encoded = client.post("/tokenize", json={"prompt": text, "add_special_tokens": False})
        assert encoded.json() == {"count": len(ids), "max_model_len": 10, "tokens": ids}
        assert client.post("/detokenize", json={"tokens": ids}).json() == {"prompt": text}


def test_the_tokenizer_is_described():
    with client_of(Sampler()) as client:
        info = client.get("/tokenizer_info").json()
    assert (info["eos_token"], info["chat_template"]) == ("<|im_end|>", WITH_TOOLS)


@pytest.mark.parametrize(
    ("path", "body", "status", "param"),
    [
        ("/tokenize", {}, 400, "prompt"),
        ("/tokenize", {"prompt": [1]}, 400, "prompt"),
        ("/tokenize", {"prompt": "a", "add_special_tokens": "no"}, 400, "add_special_tokens"),
        ("/tokenize", {"prompt": "a", "model": "other"}, 404, "model"),
        ("/tokenize", [], 400, None),
        ("/detokenize", {"tokens": "a"}, 400, "tokens"),
        ("/detokenize", {"tokens": [-1]}, 400, "tokens"),
        ("/detokenize", {"tokens": [258]}, 400, "tokens"),
    ],
)
def test_bad_input_names_its_field(path, body, status, param):
    with client_of(Sampler(), model="m") as client:
        reply = client.post(path, content=json.dumps(body))
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)


def test_every_token_route_needs_the_key():
    paths = ["/tokenize", "/detokenize", "/v1/messages/count_tokens", "/v1/responses/input_tokens"]
    with client_of(Sampler(), api_key="k") as client:
        replies = [client.get("/tokenizer_info"), *(client.post(it, json={}) for it in paths)]
    assert [reply.status_code for reply in replies] == [401] * 5


def forcing(api, is_named):
    """The fields of a request that forces a call of `read`, or of any tool."""
    schema = {"type": "object"}
    if api == "messages":
        choice = {"type": "tool", "name": "read"} if is_named else {"type": "any"}
        return {"tools": [{"name": "read", "input_schema": schema}], "tool_choice": choice}
    named = {"name": "read", "parameters": schema}
    tool = {"type": "function"} | ({"function": named} if api == "chat" else named)
    return {"tools": [tool], "tool_choice": tool if is_named else "required"}


@pytest.fixture(scope="module")
def forced():
    with client_of(engine := Sampler()) as client:

        def answer(text, api, is_named, **fields):
            engine.text = text
            return ask(client, api, **forcing(api, is_named), **fields)

        yield answer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
class TestForcedCalls:
    @pytest.mark.parametrize(
        ("text", "is_named"),
        [
            ("No.", False),
            ("", False),
            ("<think>Hm</think>", True),
            (CALL.replace("read", "b"), True),
        ],
    )
    def test_an_answer_without_the_call_fails(self, forced, api, stream, text, is_named):
        reply = forced(text, api, is_named, stream=stream)
        assert reply.status_code == (200 if stream else 500)
        assert "did not make the call that tool_choice forces" in reply.text
        for success in ('"finish_reason":"stop"', "message_stop", "response.completed"):
            assert success not in reply.text

    @pytest.mark.parametrize(
        ("text", "is_named"), [(CALL, False), (CALL, True), ('{"path": "a"}', True)]
    )
    def test_an_answer_with_the_call_succeeds(self, forced, api, stream, text, is_named):
        [call] = read(forced(text, api, is_named, stream=stream)).choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("read", {"path": "a"})

    def test_an_answer_that_is_cut_first_says_so(self, forced, api, stream):
        limit = {"max_output_tokens" if api == "responses" else "max_tokens": 16}
        answer = read(forced("Let me think about that first.", api, False, stream=stream, **limit))
        assert answer.choices[0].finish_reason == "length"


def test_a_stop_string_before_a_forced_call_fails_every_choice():
    bills = []

    class Two:
        async def generate(self, request):
            yield BackendOutput([*CALL.encode(), END], index=0)
            yield BackendOutput([*b"No. Never"], index=1)

    with client_of(Two(), on_usage=bills.append) as client:
        reply = ask(client, n=2, stop=".", **forcing("chat", False))
    assert (reply.status_code, bills[0].error) == (500, "engine_error")
