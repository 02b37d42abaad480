"""Where requests go, and keeping its secrets out of what is shown."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from tokenwire._types.errors import TokenwireError
from tokenwire.loadgen._headers import checked_headers, header_secrets

Api = Literal["chat", "completions"]

_ROUTES = {"chat": "/chat/completions", "completions": "/completions"}
_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?(/|$)")
# A region's host has a prefix, as in eu.api.openai.com.
_OPENAI_HOST = re.compile(r"([a-z]+\.)?api\.openai\.com(:443)?")
_QUOTED_CHARACTERS = 300
# This much of a secret is taken for the secret, since a server may echo it cut short.
_TELLING_CHARACTERS = 12


class EndpointError(TokenwireError):
    """The endpoint cannot be measured: it is unreachable, refuses the key or answers nothing."""


class Endpoint:
    """The URLs hold no credentials but a query, and `name` holds none."""

    def __init__(
        self, url: str, api: Api, api_key: str | None, headers: Mapping[str, str] | None = None
    ) -> None:
        if api not in _ROUTES:
            raise ValueError(f"api must be 'chat' or 'completions', not {api!r}")
        parts = _split(url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        base = origin + _base_path(parts.path, api)
        query = f"?{parts.query}" if parts.query else ""
        self.name = base
        self.generate_url = base + _ROUTES[api] + query
        self.models_url = f"{base}/models{query}"
        self.stats_url = f"{base.removesuffix('/v1')}/stats{query}"
        if not isinstance(headers, Mapping | None):
            raise TypeError(f"headers must be a mapping, not {type(headers).__name__}")
        self.headers = checked_headers((headers or {}).items())
        if "authorization" in self.headers:
            if api_key or parts.username or parts.password:
                raise ValueError(
                    "give an Authorization header, an API key or a user and password in the URL, "
                    "but only one of them"
                )
        elif authorization := _authorization(parts, api_key):
            self.headers["authorization"] = authorization
        userinfo = [parts.username or "", parts.password or ""]
        secrets = [*header_secrets(self.headers), *userinfo, *map(unquote, userinfo)]
        values = (value for _, value in parse_qsl(parts.query))
        secrets += [value for value in values if len(value) >= _TELLING_CHARACTERS]
        # Longest first, since one secret may hold another.
        secrets.sort(key=len, reverse=True)
        self._secrets = [_pattern(secret) for secret in secrets if secret]

    def quote(self, text: str) -> str:
        """The server's text as one short line, without secrets or control characters."""
        for secret in self._secrets:
            text = secret.sub("***", text)
        line = " ".join(text.split())
        line = line[:_QUOTED_CHARACTERS] + "..." * (len(line) > _QUOTED_CHARACTERS)
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _split(url: str) -> SplitResult:
    # No message repeats the URL, which may hold a password.
    if not isinstance(url, str):
        raise TypeError(f"url must be a string, not {type(url).__name__}")
    if not (url := url.strip()).lower().startswith(("http://", "https://")):
        raise ValueError("the URL must begin with http:// or https://")
    if re.match(r"[^/]*//[^/?#]*[/?#].*@", url, re.DOTALL):
        raise ValueError("percent-encode any / ? or # in the URL's password, and any @ after it")
    try:
        parts = urlsplit(url)
        valid = (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise ValueError("the URL has no valid host and port")
    return parts


def _base_path(path: str, api: Api) -> str:
    path = path.rstrip("/")
    for route_api, route in _ROUTES.items():
        if path.endswith(route):
            if route_api != api:
                raise ValueError(f"the URL ends in {route}, but the API is set to {api}")
            return path.removesuffix(route)
    return path if _VERSION.search(path) else f"{path}/v1"


def _authorization(parts: SplitResult, api_key: str | None) -> str | None:
    if not isinstance(api_key, str | None):
        raise TypeError(f"api_key must be a string, not {type(api_key).__name__}")
    if parts.username or parts.password:
        if api_key:
            raise ValueError("give an API key or a user and password in the URL, but not both")
        pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        return f"Basic {base64.b64encode(pair.encode()).decode()}"
    if api_key is None:
        api_key = os.environ.get("OPENAI_API_KEY", "") if _is_openai(parts) else ""
    key = api_key.strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("the API key must be printable ASCII")
    return f"Bearer {key}" if key else None


def _is_openai(parts: SplitResult) -> bool:
    """Whether the URL is OpenAI's own over TLS, and so may have the environment's key unasked."""
    is_own_host = _OPENAI_HOST.fullmatch(parts.netloc.lower()) is not None
    return parts.scheme == "https" and is_own_host


def _pattern(secret: str) -> re.Pattern[str]:
    if len(secret) < _TELLING_CHARACTERS:
        # A stand-in such as "x" must not blot out parts of words.
        return re.compile(rf"(?<![a-zA-Z]){re.escape(secret)}(?![a-zA-Z])")
    return re.compile(rf"{re.escape(secret)}|{re.escape(secret[:_TELLING_CHARACTERS])}\S*")
