"""The names of the APIs, as arguments take them."""

from typing import Literal

# The APIs that tokenwire writes, which are those that its clients may speak.
WrittenApi = Literal["chat", "completions", "messages", "responses"]
ReadApi = Literal["auto", WrittenApi, "gemini", "sglang"]
# The APIs whose result is a `ChatCompletion`.
ChatLikeApi = Literal["chat", "messages", "responses", "gemini"]
# The APIs whose result is a `Completion`.
TextApi = Literal["completions", "sglang"]
