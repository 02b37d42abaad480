"""`tokenwire prompt`."""

import argparse
import json
import sys
import warnings
from typing import Any, get_args

from tokenwire import InvalidRequestError, Renderer, Request, parse_request
from tokenwire._calls.request_parsing import DEFAULT_LIMITS, load_object, too_large
from tokenwire._cli.terminal import AddCommand, CommandError, complain, emit, escape_controls
from tokenwire._types.apis import WrittenApi

# What a body of Messages may have, and one of chat may not.
_MESSAGES_FIELDS = ("system", "stop_sequences", "output_config")
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "image", "document")


def add_commands(add: AddCommand) -> None:
    summary = "print the prompt that a model gets for a request"
    parser = add("prompt", help=summary, description=summary)
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its Hugging Face name")
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="-",
        help="the request's JSON body (default: standard input)",
    )
    parser.add_argument(
        "--api",
        choices=get_args(WrittenApi),
        help="the request's API (default: told from its fields)",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--ids", action="store_true", help="print the token ids, as a JSON list")
    shown.add_argument("--count", action="store_true", help="print the number of tokens")
    parser.add_argument(
        "--template", metavar="FILE", help="a chat template to use in place of the model's own"
    )
    parser.add_argument("--revision", help="the branch, tag or commit of a model that is fetched")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    try:
        request = _request(_read(arguments.file), arguments.api)
        renderer = _renderer(arguments)
        reasoning, calls = (
            getattr(renderer.parsing, name, None) or "none"
            for name in ("reasoning_parser", "tool_call_parser")
        )
        complain(
            f"api: {request.client_api}, reasoning parser: {reasoning}, tool call parser: {calls}"
        )
        if arguments.ids or arguments.count:
            ids = renderer._with_calls_read().encode(request)
            emit(f"{len(ids) if arguments.count else ids.tolist()}\n")
        else:
            text = renderer.render(request)
            emit(escape_controls(text) + "\n" if sys.stdout.isatty() else text)
    except InvalidRequestError as error:
        raise CommandError(error.message) from None
    return 0


def _renderer(arguments: argparse.Namespace) -> Renderer:
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            renderer = Renderer.from_pretrained(
                arguments.model, revision=arguments.revision, template=arguments.template
            )
    except (OSError, ValueError, ImportError) as error:
        raise CommandError(f"cannot load {arguments.model}: {error}") from None
    for warning in caught:
        complain(str(warning.message))
    return renderer


def _read(path: str) -> dict[str, Any]:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(DEFAULT_LIMITS.request_bytes + 1)
        if len(data) > DEFAULT_LIMITS.request_bytes:
            raise too_large(DEFAULT_LIMITS)
        return load_object(data.decode(json.detect_encoding(data)), DEFAULT_LIMITS)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CommandError(f"cannot read {path}: {error}") from None


def _request(body: dict[str, Any], api: WrittenApi | None) -> Request:
    """What a server insists on, but no prompt shows, may be left out."""
    api = api or _likely_api(body)
    needed = {"model": "model"} | ({"max_tokens": 1} if api == "messages" else {})
    return parse_request(needed | body, api=api)


def _likely_api(body: dict[str, Any]) -> WrittenApi:
    if "messages" not in body:
        if "input" in body or "instructions" in body:
            return "responses"
        return "completions" if "prompt" in body else "chat"
    blocks = [it for message in _objects(body, "messages") for it in _objects(message, "content")]
    is_messages = (
        any(name in body for name in _MESSAGES_FIELDS)
        or any("name" in tool for tool in _objects(body, "tools"))
        or any(it.get("type") in _MESSAGES_BLOCKS or "signature" in it for it in blocks)
    )
    return "messages" if is_messages else "chat"


def _objects(owner: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = owner.get(key)
    return [it for it in items if isinstance(it, dict)] if isinstance(items, list) else []
