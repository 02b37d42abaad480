"""What pickles of version 0.1.0 hold of a request of Messages or Responses."""

from typing import Any


class Source:
    api: str
    body: dict[str, Any]
