"""The user's own request headers. No message repeats a value, which may be a secret."""

import re
from collections.abc import Iterable, Iterator, Mapping

_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_SET_BY_THE_CLIENT = ("content-length", "transfer-encoding")
_CREDENTIAL_NAME = re.compile("auth|cookie|credential|key|passw|secret|session|signature|token")
# Hiding a short value, such as a priority of 1, would blot out parts of every message.
_SECRET_CHARACTERS = 8


def checked_headers(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The headers by their names in lower case."""
    headers: dict[str, str] = {}
    for name, value in pairs:
        if not (isinstance(name, str) and isinstance(value, str)):
            raise TypeError("the names and values of headers must be strings")
        if not _NAME.fullmatch(name):
            raise ValueError("a header's name must be one word, such as X-Tenant")
        if not ((value := value.strip()).isascii() and value.isprintable()):
            raise ValueError(f"the value of the header {name} must be printable ASCII")
        if name.lower() in _SET_BY_THE_CLIENT:
            raise ValueError(f"the header {name} cannot be set, since it follows from the body")
        if name.lower() in headers:
            raise ValueError(f"the header {name} is given twice")
        headers[name.lower()] = value
    return headers


def header_secrets(headers: Mapping[str, str]) -> Iterator[str]:
    """A server may echo a whole value, or a part of it such as one cookie."""
    for name, value in headers.items():
        if name.endswith("authorization"):
            # The scheme is no secret, and is worth seeing in an error.
            value = value.partition(" ")[2].strip() or value
        parts = [value, *re.split(r'[\s;,="]+', value)]
        yield from (part for part in parts if len(part) >= _SECRET_CHARACTERS)
        if _CREDENTIAL_NAME.search(name):
            yield value
