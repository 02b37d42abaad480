"""The vLLM plugin's way from a row to a socket, against small stand-ins for vLLM's parts."""

import asyncio
import functools
from types import SimpleNamespace as Bag

import pytest

import tokenwire as tw
from tokenwire.vllm._answer import Answer, ChoiceFailedError, Submission
from tokenwire.vllm._outbox import Outbox
from tokenwire.vllm._output_hook import OutputHook
from tokenwire.vllm._stream import EventStream

VOCABULARY = tw.Vocabulary.from_bytes([b"a", b"b", b"c"])
A, B, C = range(3)


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 10))

    return run


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


def row(request_id, *ids, finish=None, **fields):
    blank = {"new_logprobs": None, "stop_reason": None, "prefill_stats": None}
    return Bag(request_id=request_id, new_token_ids=ids, finish_reason=finish, **blank | fields)


class Engine:
    """Both the output processor and `generate`, which yields once all of its choices have ended."""

    lora_states = None

    def __init__(self):
        self.request_states, self.queues = {}, {}
        self.seen, self.counted, self.aborted = [], [], []
        self.while_submitting = lambda request_id: None
        self.hook = OutputHook(self, "stop")

    def add_request(self, request, index):
        self.request_states[request.request_id] = Bag(
            request_index=index, is_prefilling=True, stats=None, lora_name=None
        )

    def process_outputs(self, rows, timestamp, stats, weight_version):
        for each in rows:
            self.seen.append(each)
            if state := self.request_states.get(each.request_id):
                state.is_prefilling = False
                if outcome := getattr(each, "error", None) or each.finish_reason:
                    self.end(each.request_id, outcome)
        return Bag(reqs_to_abort=[])

    def update_from_output(self, row, *_):
        self.counted.append(row)

    def end(self, request_id, outcome):
        index = self.request_states.pop(request_id).request_index
        self.queues[request_id].put_nowait((index, outcome))

    def step(self, *rows):
        self.aborted += self.process_outputs(rows, 0.0, self, weight_version=None).reqs_to_abort

    async def generate(self, prompt, params, request_id):
        queue, ids = asyncio.Queue(), [f"{index}_{request_id}" for index in range(params.n)]
        try:
            for index, child in enumerate(ids):
                self.queues[child] = queue
                self.add_request(Bag(request_id=child), index)
                self.while_submitting(child)
                await asyncio.sleep(0)
            choices = []
            for _ in ids:
                index, outcome = await queue.get()
                if isinstance(outcome, Exception):
                    raise outcome
                choices.append(Bag(index=index, finish_reason=outcome, stop_reason=None))
            yield Bag(outputs=choices, num_cached_tokens=0)
        finally:
            self.aborted += [child for child in ids if self.request_states.pop(child, None)]

    def answer(self, *request_ids, n=1, stop=None, limit=1 << 20, logprobs=None):
        generator = tw.DeltaGenerator(
            "m",
            api="completions",
            vocabulary=VOCABULARY,
            prompt=[[A]] * len(request_ids),
            n=n,
            stop=tw.StopConditions(stop=stop),
            output=tw.OutputOptions(logprobs=logprobs),
        )
        submissions = [Submission(None, Bag(n=n), each, {}) for each in request_ids]
        options = {"stream": True, "has_stop_strings": bool(stop), "streams_transfers": False}
        return Answer(generator, submissions, Outbox(limit), **options)

    async def started(self, *request_ids, **options):
        answer = self.answer(*request_ids, **options)
        answer.start(self, self.hook)
        await settle()
        return answer


async def ended(answer):
    await settle()
    assert (answer.outbox.is_closed, answer.error) == (True, None)
    choices = tw.aggregate(await answer.outbox.take() + answer.generator.close()).choices
    return [(choice.text, choice.finish_reason) for choice in choices]


@in_a_loop
async def test_vllm_sees_only_the_first_and_last_rows_and_those_of_other_requests():
    engine = Engine()
    answer = await engine.started("r", logprobs=1)
    rows = [row("0_r", id, new_logprobs=([[id, A]], [[-1.0, -0.5]])) for id in (A, B, C)]
    rows[-1].finish_reason = "length"
    foreign = row("other", A, new_logprobs="kept")
    for each in rows:
        engine.step(each, foreign)
    assert await ended(answer) == [("abc", "length")]
    assert engine.seen == [rows[0], foreign, foreign, rows[2], foreign]
    assert engine.counted == [rows[1]]
    assert (rows[0].new_logprobs, foreign.new_logprobs) == (None, "kept")
    assert engine.hook._claims == engine.hook._submitting == {}


@in_a_loop
async def test_a_row_may_come_while_its_request_is_still_being_submitted():
    engine = Engine()
    ids = {"0_x": [A], "1_x": [B], "0_y": [C], "1_y": [C, C]}
    engine.while_submitting = lambda child: engine.step(row(child, *ids[child], finish="stop"))
    answer = await engine.started("x", "y", n=2)
    assert [text for text, _ in await ended(answer)] == ["a", "b", "c", "cc"]


@in_a_loop
async def test_a_stop_string_aborts_its_choice_unless_the_engine_has_ended_it():
    engine = Engine()
    answer = await engine.started("r", n=3, stop=["b"])
    engine.step(row("0_r", A), row("1_r", A), row("2_r", A))
    engine.step(row("0_r", B), row("1_r", B, finish="length"), row("2_r", C))
    engine.step(row("0_r", C), row("2_r", C, finish="length"))
    assert await ended(answer) == [("a", "stop"), ("a", "stop"), ("acc", "length")]
    assert engine.aborted == ["0_r"]
    assert [each.finish_reason for each in engine.seen[3:5]] == ["stop", "stop"]


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        (row("0_bad", -1), RuntimeError),
        (row("0_bad", A, new_logprobs=([[B]], [[0.0]])), RuntimeError),
        (row("0_bad", finish="error"), ChoiceFailedError),
        (row("0_bad", finish="error", error=TimeoutError()), TimeoutError),
    ],
)
@in_a_loop
async def test_a_bad_row_fails_its_own_request_and_no_other(bad, kind):
    engine = Engine()
    failing, good = await engine.started("bad", "sibling"), await engine.started("good")
    engine.step(bad, row("0_good", B, finish="stop"))
    assert await ended(good) == [("b", "stop")]
    assert (failing.outbox.is_closed, type(failing.error)) == (True, kind)
    assert "0_sibling" in engine.aborted
    assert engine.request_states == engine.hook._claims == {}


@in_a_loop
async def test_an_abort_from_outside_ends_the_choice_and_later_rows_are_dropped():
    engine = Engine()
    answer = await engine.started("r", stop=["ab"])
    engine.step(row("0_r", A))
    engine.end("0_r", "abort")
    engine.step(row("0_r", C))
    assert await ended(answer) == [("a", "abort")]


class Client:
    def __init__(self, engine, answer, keep_alive=0):
        self.bodies, self.is_reading, self.is_gone = [], asyncio.Event(), asyncio.Event()
        self.is_reading.set()

        def finish():
            error = answer.error
            return answer.generator.error(str(error)) if error else answer.generator.close()

        stream = EventStream(answer, lambda: answer.start(engine, engine.hook), finish, keep_alive)
        self.task = asyncio.create_task(stream({}, self.receive, self.send))

    async def receive(self):
        await self.is_gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        await self.is_reading.wait()
        self.bodies.append(message.get("body", b""))

    async def failure(self):
        await self.task
        with pytest.raises(tw.UpstreamError) as raised:
            tw.aggregate(self.bodies)
        return raised.value


@in_a_loop
async def test_a_client_that_stops_reading_holds_a_bounded_backlog_and_loses_none_of_it():
    engine = Engine()
    client = Client(engine, answer := engine.answer("r", limit=2000))
    await settle()
    for _ in range(100):
        engine.step(row("0_r", A))
        await settle()
    assert answer.error is None
    client.is_reading.clear()
    for _ in range(100):
        engine.step(row("0_r", B))
        await settle()
    assert engine.aborted == ["0_r"]
    client.is_reading.set()
    failure = await client.failure()
    assert "more than 2000 bytes behind" in str(failure)
    assert 2000 < len(client.bodies[-1]) < 2600
    tokens = answer.generator.status().tokens
    assert failure.partial.choices[0].text == "a" * 100 + "b" * (tokens - 100)


@in_a_loop
async def test_a_dead_engine_ends_the_stream_with_its_error():
    engine = Engine()
    client = Client(engine, engine.answer("r"))
    await settle()
    engine.step(row("0_r", A))
    engine.end("0_r", RuntimeError("the engine died"))
    failure = await client.failure()
    assert ("the engine died" in str(failure), failure.partial.choices[0].text) == (True, "a")


@pytest.mark.parametrize("how", ["disconnect", "cancel"])
@in_a_loop
async def test_a_stream_that_is_dropped_aborts_its_choices(how):
    engine = Engine()
    client = Client(engine, engine.answer("r", n=2))
    await settle()
    client.is_gone.set() if how == "disconnect" else client.task.cancel()
    await asyncio.wait([client.task])
    await settle()
    assert (engine.aborted, engine.hook._claims) == (["0_r", "1_r"], {})


@in_a_loop
async def test_a_silent_stream_is_kept_alive():
    engine = Engine()
    client = Client(engine, engine.answer("r"), keep_alive=0.01)
    while client.bodies.count(b": keep-alive\n\n") < 2:
        await asyncio.sleep(0.01)
    engine.step(row("0_r", A, finish="stop"))
    await client.task
    assert tw.aggregate(client.bodies).choices[0].text == "a"
