"""The Ray Serve example, for `make test-ray`. Its name keeps `make test` from collecting it."""

import asyncio
import json
import os
import runpy
import socket
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import pytest
import ray
from ray import serve

import tokenwire as tw
from support import ROOT
from tokenwire.asgi import Upstream

PORT = 8000
PATIENCE = 60
ASK = [{"role": "user", "content": "Hi"}]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def marks():
    """Runs the example, a second engine under /probe, and a /gateway to it. Yields their folder."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Ray would listen on a real network; run this with `make test-ray`")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray lowers its workers' priority, so on a busy machine they would take minutes to start.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    example = runpy.run_path(str(ROOT / "examples/ray_serve.py"))

    # Ray sends a local class by value, so the replicas need not import this file.
    class Probe:
        """Answers with its replica's name. With `mark`, it then waits until it is closed."""

        vocabulary = tw.Vocabulary.from_bytes([bytes([byte]) for byte in range(256)])

        async def generate(self, request):
            yield list(serve.get_replica_context().replica_id.unique_id.encode())
            if mark := request.body.get("mark"):
                try:
                    Path(folder, f"{mark}.waiting").touch()
                    await asyncio.Event().wait()
                finally:
                    await asyncio.sleep(0.01)
                    Path(folder, f"{mark}.closed").touch()
            yield 0

    with tempfile.TemporaryDirectory() as folder:
        ray.init(
            address="local",
            num_cpus=6,
            include_dashboard=False,
            object_store_memory=100 << 20,
            _temp_dir=folder,
        )
        try:
            serve.start(http_options={"host": "127.0.0.1", "port": PORT})
            serve.run(example["app"])
            probe = example["replicated"](Probe, model="mock", eos=[0])
            serve.run(probe, name="probe", route_prefix="/probe")
            upstream = partial(Upstream, f"http://127.0.0.1:{PORT}/probe", model="mock")

            def keep(bill):
                replica = serve.get_replica_context().replica_id.unique_id
                with Path(folder, "bills").open("a") as file:
                    file.write(f"{replica} {bill.error}\n")

            gateway = example["replicated"](upstream, model="ours", on_usage=keep)
            serve.run(gateway, name="gateway", route_prefix="/gateway")
            yield Path(folder)
        finally:
            ray.shutdown()


@pytest.fixture
def http(marks):
    url = f"http://127.0.0.1:{PORT}"
    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client:
        yield client


def wait_for(file):
    deadline = time.monotonic() + PATIENCE
    while not file.exists():
        assert time.monotonic() < deadline, f"the engine never wrote {file.name}"
        time.sleep(0.02)


@both_ways
@pytest.mark.parametrize(
    ("path", "api", "fields"),
    [
        ("chat/completions", "chat", {"messages": ASK, "max_tokens": 5}),
        ("completions", "completions", {"prompt": "Hi", "max_tokens": 5}),
        ("messages", "messages", {"messages": ASK, "max_tokens": 5}),
        ("responses", "responses", {"input": "Hi", "max_output_tokens": 16}),
    ],
)
def test_the_example_serves_each_route(http, path, api, fields, stream):
    reply = http.post(f"/v1/{path}", json={"model": "mock", "stream": stream, **fields})
    assert ("event-stream" in reply.raise_for_status().headers["content-type"]) == stream
    assert tw.aggregate(reply.content, api=api).choices[0].finish_reason == "length"


@both_ways
def test_both_replicas_answer(http, stream):
    body, replicas = {"model": "mock", "messages": ASK, "stream": stream}, set()
    # Ray picks at random, so 60 requests all but surely meet both.
    for _ in range(60):
        reply = http.post("/probe/v1/chat/completions", json=body).raise_for_status()
        [choice] = tw.aggregate(reply.content).choices
        assert choice.finish_reason == "stop"
        replicas.add(choice.message.content)
    assert len(replicas) == 2


def test_a_gateway_runs_on_both_replicas_and_bills_each_request(http, marks):
    for number in range(60):
        body = {"model": "ours", "input": "Hi", "stream": number % 2 == 0}
        reply = http.post("/gateway/v1/responses", json=body).raise_for_status()
        assert tw.aggregate(reply.content, api="responses").choices[0].finish_reason == "stop"
    bills = [line.split() for line in (marks / "bills").read_text().splitlines()]
    assert [error for _, error in bills] == ["None"] * 60
    assert len({replica for replica, _ in bills}) == 2


@both_ways
def test_a_disconnect_reaches_the_engine(marks, stream):
    body = json.dumps({"model": "mock", "messages": ASK, "stream": stream, "mark": f"{stream}"})
    head = f"POST /probe/v1/chat/completions HTTP/1.1\r\nhost: test\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", PORT), PATIENCE) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_for(marks / f"{stream}.waiting")
        if stream:
            # The engine has not ended, so this shows that Ray does not hold frames back.
            with connection.makefile("rb") as lines:
                assert any(b'"content"' in line for line in lines)
        time.sleep(0.3)
        assert not (marks / f"{stream}.closed").exists()
    wait_for(marks / f"{stream}.closed")
