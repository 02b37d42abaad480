"""Recorded engine output must give what vLLM and Dynamo sent for it."""

import json

import pytest

import tokenwire as tw
from support import RECORDINGS, smollm2
from tokenwire.protocol import BackendOutput

EOS = 2


def text_of(choice):
    return choice.text if isinstance(choice, tw.CompletionChoice) else choice.message.content


def summary(response):
    return [(text_of(choice), choice.finish_reason) for choice in response.choices]


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("name", ["chat-stop", "completions-stop", "completions-unicode"])
def test_vllm_token_ids(name, at_once):
    body = json.loads((RECORDINGS / f"vllm/{name}.request.json").read_bytes())
    theirs = tw.aggregate((RECORDINGS / f"vllm/{name}.sse").read_bytes())
    [sent] = theirs.choices
    gen = tw.DeltaGenerator(
        theirs.model,
        api=name.partition("-")[0],
        vocabulary=smollm2(),
        prompt=sent.prompt_token_ids,
        eos=EOS,
        stop=tw.StopConditions(body["max_tokens"], stop=body.get("stop")),
        output=tw.OutputOptions(return_token_ids=True),
        include_usage=True,
    )
    frames = [gen.step(sent.token_ids)] if at_once else list(map(gen.step, sent.token_ids))
    ours = tw.aggregate([*frames, gen.close()])
    assert (summary(ours), ours.usage) == (summary(theirs), theirs.usage)
    for field in ("stop_reason", "token_ids", "prompt_token_ids"):
        assert getattr(ours.choices[0], field) == getattr(sent, field)


def test_vllm_echo_offsets():
    [sent] = tw.aggregate((RECORDINGS / "vllm/completions-echo.sse").read_bytes()).choices
    values, split = sent.logprobs.values, len(sent.prompt_token_ids)
    vocabulary = smollm2()
    ids = {vocabulary.token_bytes(id): id for id in range(len(vocabulary))}
    options = {"prompt": sent.prompt_token_ids, "output": tw.OutputOptions(0), "stream": False}
    gen = tw.DeltaGenerator("m", api="completions", vocabulary=vocabulary, **options)
    gen.echo(logprobs=values[:split])
    generated = [ids[token] for token in sent.logprobs.token_bytes[split:]]
    gen.step(generated, logprobs=values[split:], finish_reason="length")
    [ours] = gen.response().choices
    assert ours.text == sent.text
    for field in ("tokens", "token_logprobs", "text_offset"):
        assert getattr(ours.logprobs, field) == getattr(sent.logprobs, field)


def result(read):
    try:
        return read(), False
    except tw.UpstreamError as error:
        return error.partial, True


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(RECORDINGS.glob("dynamo/*.input.json")) if "mocker" not in path.name],
    ids=lambda path: path.name,
)
def test_dynamo_engine_outputs(path):
    recorded = json.loads(path.read_bytes())
    api = "chat" if path.name.startswith("chat") else "completions"
    request = tw.parse_request(recorded["request"], api=api)
    gen = request.response_generator(
        smollm2(), prompt=recorded["preprocessed_request"]["token_ids"], eos=[EOS]
    )
    outputs = [
        BackendOutput.error("failed") if "_raise" in output else BackendOutput.from_dict(output)
        for output in recorded["engine_outputs"]
    ]
    frames = [*map(gen.push, outputs), gen.close()]
    ours, failed = result(lambda: tw.aggregate(frames) if request.stream else gen.response())
    sent = path.with_name(path.name.replace(".input.json", ".sse" if request.stream else ".json"))
    theirs, they_failed = result(lambda: tw.aggregate(sent.read_bytes()))

    assert failed == they_failed
    if request.stream or not failed:
        assert (summary(ours), ours.usage) == (summary(theirs), theirs.usage)
    for mine, other in zip(ours.choices, theirs.choices, strict=not failed):
        if other.logprobs:
            assert mine.logprobs.values == pytest.approx(other.logprobs.values)
            # Dynamo loses the bytes of a token that is part of a character.
            spelled = [each.decode("utf-8", "replace") for each in mine.logprobs.token_bytes]
            assert spelled == other.logprobs.tokens
