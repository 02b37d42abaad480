"""Takes keys, addresses and prompts out of what an upstream says about an error."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from yarl import URL

from tokenwire._calls.request import Request
from tokenwire._native import dumps, loads
from tokenwire._types.errors import TokenwireError

_HIDDEN = "[hidden]"
_TEXT_KEYS = ("content", "text", "input", "output", "prompt", "system", "instructions")
# A shorter text may be in a message by chance.
_SHORTEST_PROMPT = 12
# A shorter key, such as `none`, may be part of a word.
_SHORTEST_UNIQUE = 8
_MOST_PROMPTS = 1000


class Redaction:
    def __init__(self, urls: Iterable[URL], api_key: str | None, model: str | None) -> None:
        self._model = model
        secrets = {api_key or ""}
        for url in urls:
            host = url.host_subcomponent or ""
            # A host such as `vllm` is also an ordinary word.
            secrets |= {f"{host}:{url.port}", host if re.search("[.:]", host) else f"//{host}"}
            secrets.add(url.query_string)
        patterns = [
            re.escape(secret) if len(secret) >= _SHORTEST_UNIQUE else _whole(secret)
            for secret in sorted(secrets - {""}, key=len, reverse=True)
        ]
        self._secrets = re.compile("|".join(patterns))

    def of_text(self, text: str, request: Request | None) -> str:
        return self._cleaner(request)(text)

    def of_body(self, body: bytes, request: Request | None) -> bytes:
        return _clean_json(body, self._cleaner(request))

    def of_events(self, events: bytes, request: Request) -> bytes:
        clean = self._cleaner(request)
        return re.sub(
            rb"(?m)^(data: ?)(\{.*\})", lambda it: it[1] + _clean_json(it[2], clean), events
        )

    def _cleaner(self, request: Request | None) -> Callable[[str], str]:
        prompts: list[str] = []
        if request is not None:
            with suppress(TokenwireError):
                prompts = list(_texts(request.to_dict(request.client_api)))[-_MOST_PROMPTS:]

        def clean(text: str) -> str:
            for prompt in prompts:
                if len(prompt) <= len(text):
                    # Servers in Python quote what they refuse with `repr`.
                    text = text.replace(prompt, _HIDDEN).replace(repr(prompt)[1:-1], _HIDDEN)
            text = self._secrets.sub(_HIDDEN, text)
            if request is not None and self._model:
                text = re.sub(_whole(self._model), lambda _: request.model, text)
            return text

        return clean


def _whole(text: str) -> str:
    return (r"\b" if text[0].isalnum() else "") + re.escape(text) + r"(?!\w)"


def _texts(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _texts(member, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) and key in _TEXT_KEYS and len(value) >= _SHORTEST_PROMPT:
        yield value


def _clean_json(data: bytes, clean: Callable[[str], str]) -> bytes:
    def cleaned(value: Any, is_error: bool) -> Any:
        if isinstance(value, dict):
            is_error = is_error or value.get("type") == "error"
            return {key: cleaned(it, is_error or key == "error") for key, it in value.items()}
        if isinstance(value, list):
            return [cleaned(item, is_error) for item in value]
        return clean(value) if is_error and isinstance(value, str) else value

    try:
        given = loads(data)
    except (ValueError, TokenwireError):
        return data
    return data if (value := cleaned(given, False)) == given else dumps(value)
