"""Start `vllm serve` on loopback, with the real engine or the one in `fake_core`.

    with serve("--tool-call-parser", "hermes", ..., plugin=True) as server:
        httpx.post(f"{server.url}/v1/chat/completions", json={"model": MODEL, ...})

Importing this module does not import vLLM. A server stops when the process that started it ends.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template shows neither tools nor calls.
TEMPLATE = Path(__file__).with_name("agent.jinja")
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    # `vllm serve` sets this itself.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # Without these two, an early request starts minutes of C++ compilation.
    "TORCHDYNAMO_DISABLE": "1",
    "TORCH_COMPILE_DISABLE": "1",
}
# What the fake core's KV connector says of a prompt that another server is to decode.
PREFILLED = {"do_remote_prefill": True, "remote_block_ids": [[4, 5], []], "remote_host": None}


class Server:
    """A vLLM server, which may still be starting."""

    def __init__(self, process, port, folder):
        self.process, self.port, self.folder = process, port, folder
        self.url = f"http://127.0.0.1:{port}"

    def log(self):
        """All that the server has printed."""
        return (self.folder / "log").read_text(errors="replace")

    def events(self):
        """What the fake core has noted: each "add", "abort" and "step" of a crowd."""
        file = self.folder / "events"
        lines = file.read_text().split("\n") if file.exists() else []
        return [json.loads(line) for line in lines[:-1]]

    def wait_until_ready(self, seconds=600):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with (
                contextlib.suppress(OSError),
                urllib.request.urlopen(f"{self.url}/health", None, 5),
            ):
                return
            time.sleep(0.25)
        raise RuntimeError(f"vLLM did not start:\n{self.log()[-6000:]}")


@contextlib.contextmanager
def serve(*flags, model=MODEL, plugin=False, fake=True, rust=False, env=None, wait=True):
    """Run a server with these further flags. Several can start at once with `wait=False`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, __file__, "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--enforce-eager", "--dtype", "float32", "--max-model-len"]
    command += ["8192" if fake else "1024", *flags]
    with tempfile.TemporaryDirectory() as name, open(f"{name}/log", "w") as log:
        variables = os.environ | ENVIRONMENT | {"VLLM_PLUGINS": "tokenwire" if plugin else ""}
        if fake:
            variables["FAKE_CORE_EVENTS"] = f"{name}/events"
        if rust:
            variables["VLLM_USE_RUST_FRONTEND"] = "1"
            variables["VLLM_RUST_FRONTEND_PATH"] = str(Path(sys.executable).with_name("vllm-rs"))
        with subprocess.Popen(
            command,
            env=variables | (env or {}),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process:
            try:
                server = Server(process, port, Path(name))
                if wait:
                    server.wait_until_ready()
                yield server
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def frontend_of(pid):
    """The id of the process that answers HTTP, for the server that `pid` started."""
    import psutil

    children = psutil.Process(pid).children()
    return next((child.pid for child in children if child.name() == "vllm-rs"), pid)


def cpu_seconds(pid):
    """The CPU time of all of a process's threads, from Linux's clock for that process."""
    return time.clock_gettime(~pid << 3 | 2)


def wait_until_idle(*pids):
    """Return once no thread of these processes, but the caller's, is runnable twice in a row."""
    caller, quiet = str(threading.get_native_id()), 0
    while quiet < 2:
        time.sleep(0.001)
        tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
        busy = any(_is_runnable(task) for task in tasks if task.name != caller)
        quiet = 0 if busy else quiet + 1


def _is_runnable(task):
    try:
        return (task / "stat").read_text().rpartition(") ")[2].startswith("R")
    except OSError:  # The thread has ended.
        return False


def _stop_with_parent():
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _main():
    """Do as `vllm serve` does. That command itself fails on the name of the CPU package."""
    threading.Thread(target=_stop_with_parent, daemon=True).start()

    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    if "FAKE_CORE_EVENTS" in os.environ:
        import multiprocessing

        import fake_core
        from vllm.platforms import CpuArchEnum, current_platform
        from vllm.v1.engine import core, utils

        # On x86, vLLM 0.36 demands Triton for kernels that the fake core never runs.
        type(current_platform).get_cpu_architecture = staticmethod(lambda: CpuArchEnum.OTHER)
        core.EngineCoreProc.run_engine_core = fake_core.run_engine_core
        # A fork saves importing vLLM a second time.
        utils.get_mp_context = lambda: multiprocessing.get_context("fork")

    parser, command = FlexibleArgumentParser(), ServeSubcommand()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    args = parser.parse_args()
    command.validate(args)
    command.cmd(args)


if __name__ == "__main__":
    _main()
