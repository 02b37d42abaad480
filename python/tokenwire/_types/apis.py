"""The names of the APIs, as arguments take them."""

from typing import Literal

ReadApi = Literal["auto", "chat", "completions", "messages", "responses", "gemini", "sglang"]
# The APIs whose result is a `ChatCompletion`.
ChatLikeApi = Literal["chat", "messages", "responses", "gemini"]
# The APIs whose result is a `Completion`.
TextApi = Literal["completions", "sglang"]
WrittenApi = Literal["chat", "completions", "messages", "responses"]
