"""A server that sends exactly what a test gives it, and a way to run the commands."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from support import chunk, stream
from tokenwire._cli import main

STORED = Path(__file__).parent / "stored"
PATIENCE = 30
KEEP_ALIVE = b"connection: keep-alive"


def reply(body, status=200, **headers):
    """A whole HTTP response. A body that is not bytes is sent as JSON."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content_length": len(body), "connection": "close"} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Reason\r\n{lines}\r\n".encode() + body


def refusal(status, message="no"):
    return reply({"error": {"message": message}}, status)


def usage(prompt, completion, **details):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    counts |= {"total_tokens": prompt + completion, "completion_tokens_details": details or None}
    return chunk(top={"choices": [], "usage": counts})


def answer(prompt_tokens=9):
    words = chunk({"content": "a"}), chunk({"content": "b"}, finish="length")
    return reply(stream(*words, usage(prompt_tokens, 2)))


@contextmanager
def canned(*replies, models=None):
    """Answers each POST with the next reply, and then with the last. A function is called first.

    A reply of `None` is silence until the client leaves. One that promises `KEEP_ALIVE` breaks
    that promise when the next request comes.
    """
    seen = SimpleNamespace(url=None, posts=[], gets=[], keys=set(), headers=[])
    waiting, lock = list(replies), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = PATIENCE

        def do_GET(self):
            seen.gets.append(self.path)
            listing = models or reply({"data": [{"id": "m"}]})
            self.send(listing if self.path.startswith("/v1/models") else refusal(404))

        def do_POST(self):
            seen.posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            with lock:
                data = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            self.send(data() if callable(data) else data)

        def send(self, data):
            seen.keys.add(self.headers["authorization"])
            seen.headers.append(self.headers)
            with suppress(OSError):
                self.rfile.read() if data is None else self.wfile.write(data)
                if data and KEEP_ALIVE in data:
                    self.rfile.read(1)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()


def command(capsys, *arguments):
    try:
        status = main([str(each) for each in arguments])
    except SystemExit as end:
        status = end.code
    out, err = capsys.readouterr()
    return SimpleNamespace(status=status, out=out, err=err)
