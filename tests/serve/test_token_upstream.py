"""An `Upstream` that takes token ids and gives token ids."""

import json

import pytest

import tokenwire as tw
from prompts.prompts_support import renderer_of
from serve.serving_support import PATIENCE, open_chat, post, post_chat, read_until
from serve.upstream_support import APIS, HANG, Canned, Stage, send
from tokenwire._types.errors import DroppedConnectionError
from tokenwire.asgi import Upstream, create_app
from tokenwire.asgi._token_apis import Ask, Sglang, Vllm
from tokenwire.protocol import BackendOutput, Prologue, TopTokenLogprob
from tokenwire.testing import MockEngine
from tokenwire.testing._app import create_test_app

RENDERER = renderer_of(reasoning_parser="think", tool_call_parser="hermes")
PROMPT = RENDERER.encode(
    tw.parse_request({"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
)
TEXT = "<think>Hm.</think>Tromsø ☃ is cold."
each_kind = pytest.mark.parametrize("kind", ["completions", "sglang", "incremental"])


@pytest.fixture
def stage():
    with Stage() as stage:
        yield stage


class Model(MockEngine):
    """Goes on with its text from wherever the prompt ends, a byte at a time."""

    def __init__(self, breaks_after=None, text=TEXT):
        super().__init__(RENDERER.vocabulary)
        self.breaks_after, self.ids, self.asked = breaks_after, [*text.encode(), *RENDERER.eos], []

    async def generate(self, request):
        self.asked.append(request)
        done = request.prompts[0][len(PROMPT) :]
        assert done == self.ids[: len(done)]
        yield Prologue(input_token_ids=request.prompts[0])
        steps = [(id, index) for id in self.ids[len(done) :] for index in range(request.n)]
        for id, index in steps[: self.breaks_after]:
            yield BackendOutput([id], index=index, finish_reason="stop" if id > 255 else None)
        raise DroppedConnectionError


def frontend(stage, kind, *upstreams, renderer=RENDERER):
    apps = [
        create_test_app(each, model="theirs", incremental=kind == "incremental")
        if isinstance(each, MockEngine)
        else each
        for each in upstreams
    ]
    api = "completions" if kind == "completions" else "sglang"
    return stage.gateway(*apps, api=api, renderer=renderer)


def check_answer(stage, response, failovers):
    answer = tw.aggregate(response.content)
    [choice], bill = answer.choices, stage.bill()
    assert (choice.message.reasoning_content, choice.message.content) == (
        "Hm.",
        "Tromsø ☃ is cold.",
    )
    for usage in (answer.usage, bill.usage):
        assert (usage.prompt_tokens, usage.completion_tokens) == (len(PROMPT), len(Model().ids))
    assert (bill.failovers, bill.estimated, bill.error) == (failovers, False, None)


@each_kind
def test_every_api_is_served_from_ids(stage, kind):
    url = frontend(stage, kind, Model())
    for api in APIS:
        check_answer(stage, send(url, api), 0)
    for api in ("messages", "responses"):
        check_answer(stage, send(url, api, stream=True), 0)


@each_kind
def test_a_break_at_any_token_changes_nothing(stage, kind):
    first, second = Model(), Model(2)
    url = frontend(stage, kind, first, None, second, Model())
    for count in range(len(first.ids) - 2):
        first.breaks_after = count
        check_answer(stage, send(url, "responses", stream=True), 3)


@each_kind
def test_limits_and_stops_hold_across_a_break(stage, kind):
    spare = Model()
    url = frontend(stage, kind, Model(20), spare)
    [choice] = tw.aggregate(post_chat(url, max_tokens=23, min_tokens=21).content).choices
    assert (choice.message.content, choice.finish_reason) == ("Troms", "length")
    stop = spare.asked[0].stop_conditions()
    assert (stop.max_tokens, stop.min_tokens, stage.bill().usage.completion_tokens) == (3, 1, 23)
    [choice] = tw.aggregate(post_chat(url, stop="rom", stream=True).content).choices
    assert (choice.message.content, choice.finish_reason, stage.bill().error) == ("T", "stop", None)


@each_kind
@pytest.mark.parametrize(("stop", "content"), [(None, "Tromsø ☃ is cold."), ("ø", "Troms")])
def test_several_choices_are_each_continued(stage, kind, stop, content):
    response = post_chat(frontend(stage, kind, Model(61), Model()), n=3, stop=stop, stream=True)
    assert [it.message.content for it in tw.aggregate(response.content).choices] == [content] * 3
    assert stage.bill().usage.prompt_tokens == len(PROMPT)


@each_kind
@pytest.mark.parametrize("is_constrained", [False, True])
def test_what_cannot_be_continued_is_an_error_event(stage, kind, is_constrained):
    url = frontend(stage, kind, Model(20), *[Model()] * is_constrained)
    with pytest.raises(tw.UpstreamError):
        tw.aggregate(
            post_chat(url, stream=True, guided_regex=".*" if is_constrained else None).content
        )
    bill = stage.bill()
    assert (bill.usage.completion_tokens, bill.error) == (20, "upstream_broke")


@pytest.mark.parametrize(
    "ending",
    [
        {"choices": [{"token_ids": [], "finish_reason": "abort"}]},
        {"error": {"message": "the engine died", "code": 500}},
        {"choices": [{"token_ids": [], "finish_reason": "error"}]},
        {"object": "error", "message": "the engine died", "code": 500},
        {"choices": [{"text": "no ids"}]},
        {"choices": [{"token_ids": [-1]}]},
        {"choices": [{"token_ids": [1], "logprobs": {"tokens": ["a"], "token_logprobs": [0]}}]},
        {"choices": [{"token_ids": [1], "logprobs": {"tokens": [], "token_logprobs": []}}]},
        {"choices": 5},
    ],
)
def test_an_abort_or_a_bad_event_moves_on(stage, ending):
    chunks = {"choices": [{"token_ids": [*b"<thi"]}]}, ending
    failing = Canned(*(tw.encode_sse(json.dumps(each)) for each in chunks), HANG)
    check_answer(
        stage, post_chat(frontend(stage, "completions", failing, Model()), max_tokens=99), 1
    )


@pytest.mark.parametrize("kind", ["completions", "sglang"])
def test_an_error_that_comes_with_tokens_is_seen_at_once(stage, kind):
    tokens = {"choices": [{"token_ids": [*b"<thi"]}]}
    if kind == "sglang":
        tokens = {"output_ids": [*b"<thi"], "meta_info": {"completion_tokens": 4}}
    chunks = tokens, {"error": {"message": "the engine died", "code": 500}}
    failing = Canned(b"".join(tw.encode_sse(json.dumps(each)) for each in chunks), HANG)
    check_answer(stage, post_chat(frontend(stage, kind, failing, Model()), max_tokens=99), 1)


@each_kind
def test_logprobs_and_echo_are_the_engines_own(stage, kind):
    mock = MockEngine(RENDERER.vocabulary)
    urls = stage.url(mock), frontend(stage, kind, mock)
    for fields in (
        {"n": 2, "logprobs": 2},
        {"stop": ["e"], "stream": True, "stream_options": {"include_usage": True}},
        {"echo": True, "logprobs": 1},
        {"return_token_ids": True},
        {"prompt": [[104, 105], [106]], "echo": True},
    ):
        body = {"model": "m", "prompt": [97, 32, 98], "max_tokens": 30} | fields
        direct, served = (
            tw.aggregate(post(f"{it}/v1/completions", json=body).content) for it in urls
        )
        assert served.to_dict()["choices"] == direct.to_dict()["choices"], fields
        assert stage.bill().usage.total_tokens == direct.usage.total_tokens


@pytest.mark.parametrize(
    ("fields", "vllm", "sglang"),
    [
        ({"seed": 1, "top_p": 0}, {"seed": 1, "top_k": 1}, {"sampling_seed": 1, "top_k": 1}),
        ({"logit_bias": {"5": -100}}, {"logit_bias": {"5": -100}}, {"logit_bias": {"5": -100}}),
        (
            {"response_format": {"type": "json_object"}},
            {"structured_outputs": {"json": {"type": "object"}}},
            {"json_schema": '{"type":"object"}'},
        ),
        (
            {"guided_choice": ["a.", "b"]},
            {"structured_outputs": {"choice": ["a.", "b"]}},
            {"regex": r"(a\.|b)"},
        ),
    ],
)
def test_settings_are_passed_on_or_named(stage, fields, vllm, sglang):
    for kind, expected in (("completions", vllm), ("sglang", sglang)):
        upstream = Canned(tw.encode_sse('{"error": {"message": "no", "code": 400}}'))
        response = post_chat(
            frontend(stage, kind, upstream), **fields, best_of=2, max_tokens=9, stream=True
        )
        assert json.loads(response.headers["x-dropped-fields"]) == ["best_of"]
        [(_, _, body)] = upstream.requests
        assert body.get("sampling_params", body).items() >= expected.items()
        assert stage.bill().error == "upstream_error"


@pytest.mark.parametrize("max_tokens", [None, 5000])
def test_vllm_is_asked_for_no_more_than_its_context_holds(stage, max_tokens):
    class Short(Model):
        def generate(self, request):
            if len(request.prompts[0]) + request.stop_conditions().max_tokens > len(PROMPT) + 23:
                raise tw.InvalidRequestError("too long")
            return super().generate(request)

    cards = [{"id": "theirs", "max_model_len": len(PROMPT) + 23}]
    listing, app = Canned(json.dumps({"data": cards}).encode()), create_app(Short(), model="theirs")

    async def vllm(scope, receive, send):
        await (listing if scope["method"] == "GET" else app)(scope, receive, send)

    url = frontend(stage, "completions", vllm)
    for _ in range(2):
        [choice] = tw.aggregate(post_chat(url, max_tokens=max_tokens).content).choices
        assert (choice.message.content, choice.finish_reason, stage.bill().error) == (
            "Troms",
            "length",
            None,
        )
    assert len(listing.requests) == 1


@pytest.mark.parametrize("is_cumulative", [False, True])
def test_sglangs_mode_is_found_at_any_cut(is_cumulative):
    frames = [
        {
            "output_ids": [7, 8, 9][0 if is_cumulative else count - 1 : count],
            "meta_info": {"completion_tokens": count},
        }
        for count in (1, 2, 3)
    ]
    stream = b"".join(tw.encode_sse(json.dumps(each)) for each in frames)
    for cut in range(len(stream)):
        reader = Sglang(Ask([1], 1, None, 0, False), tw.Limits())
        steps = reader.feed(stream[:cut]) + reader.feed(stream[cut:])
        assert [id for step in steps for id in step.token_ids] == [7, 8, 9]


@pytest.mark.parametrize("has_usage", [False, True])
def test_vllms_steps_are_read_at_any_cut(has_usage):
    logprobs = {
        "tokens": ["token_id:1", "token_id:2", "token_id:7"],
        "token_logprobs": [None, -1e-07, -2.0],
        "top_logprobs": [None, {"token_id:2": -1e-07}, {"token_id:7": -2.0, "token_id:5": -0.5}],
    }
    ending = {"token_ids": [8, 9], "logprobs": None, "finish_reason": "stop", "stop_reason": 9}
    usage = {"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5}
    usage["prompt_tokens_details"] = {"cached_tokens": 1}
    chunks = [
        {"choices": [{"index": 0, "text": "é", "token_ids": [7], "logprobs": logprobs}]},
        {"choices": [ending], "usage": None},
        *[{"choices": [], "usage": usage}] * has_usage,
    ]
    stream = b": hello\n\n" + b"".join(tw.encode_sse(json.dumps(each)) for each in chunks)
    prompt = {"input_token_logprobs": [[None, 1], [-1e-07, 2]]}
    prompt["input_top_logprobs"] = [[], [[-1e-07, 2]]]
    top = [TopTokenLogprob(1, 5, logprob=-0.5), TopTokenLogprob(2, 7, logprob=-2.0)]
    expected = [
        BackendOutput([7], index=0, log_probs=[-2.0], top_logprobs=[top], engine_data=prompt),
        BackendOutput([8, 9], finish_reason="stop", stop_reason=9),
    ]
    expected[1].completion_usage = usage if has_usage else None
    for cut in range(len(stream)):
        reader = Vllm(Ask([1, 2], 1, None, 0, True), tw.Limits())
        assert reader.feed(stream[:cut]) + reader.feed(stream[cut:]) + reader.flush() == expected


@pytest.mark.parametrize("has_tokens", [False, True])
def test_a_client_that_leaves_is_billed_exactly(stage, has_tokens):
    upstream = Canned(tw.encode_sse('{"choices": [{"token_ids": [97, 98]}]}') * has_tokens, HANG)
    with open_chat(
        frontend(stage, "completions", upstream), stream=True, max_tokens=9
    ) as connection:
        read_until(connection, b"ab" if has_tokens else b"200 OK")
    assert upstream.hung_up.wait(PATIENCE)
    bill = stage.bill()
    assert (bill.usage.total_tokens, bill.estimated) == (len(PROMPT) + 2 * has_tokens, False)


def test_ids_need_a_renderer():
    with pytest.raises(ValueError, match="renderer"):
        create_app(Upstream("http://localhost", api="sglang"))


def test_sglangs_routed_experts_reach_an_episode(stage):
    meta = {"prompt_tokens": len(PROMPT), "completion_tokens": 2, "routed_experts": "BwAAAA=="}
    ids = [65, *RENDERER.eos]
    meta |= {
        "output_token_logprobs": [[-1, id, None] for id in ids],
        "finish_reason": {"type": "stop"},
    }
    upstream = Canned(tw.encode_sse(json.dumps({"output_ids": ids, "meta_info": meta})))
    episodes = {"e": tw.Episode(RENDERER)}
    url = stage.gateway(upstream, api="sglang", renderer=RENDERER, app={"episodes": episodes})
    assert post_chat(f"{url}/episodes/e", return_routed_experts=True).status_code == 200
    assert stage.bill().error is None
    assert upstream.requests[-1][2]["return_routed_experts"] is True
    assert tw.stack_rollouts(episodes.values()).extra[0]["routed_experts"].tolist() == [7]
