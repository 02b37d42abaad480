"""From a request in any API to a model's prompt, and to that prompt's token ids."""

from __future__ import annotations

import copy
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tokenwire._calls.encoding import TextEncoder, as_ids
from tokenwire._calls.model_files import ModelFiles, read_text
from tokenwire._calls.parser_choice import Samples, call_text
from tokenwire._calls.request import Request
from tokenwire._calls.request_fields import optional
from tokenwire._native import ChatTemplate, Conversation, DeltaGenerator, Vocabulary
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire._types.options import ParsingOptions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Renderer:
    """A model's chat template and tokenizer.

    Make one with `from_pretrained`, and share it between threads. See docs/prompts.md.

    Attributes:
        vocabulary: The model's tokens.
        eos: The ids with which the model ends an answer.
        context_length: The most tokens in a prompt and its answer, or `None` if no file says.
        parsing: The parsers for the model's answers, or `None` for a model without markup.
    """

    vocabulary: Vocabulary
    eos: list[int]
    context_length: int | None
    parsing: ParsingOptions | None

    _encoder: TextEncoder
    # For requests without tools, and for those with tools.
    _templates: tuple[ChatTemplate, ChatTemplate]
    # The usual template's text, and the texts of `bos_token` and the like.
    _source: str
    _named_tokens: dict[str, str]
    # `eos`, and the token with which the template ends a turn.
    _ends: list[int]
    _is_trusted: bool
    _has_unread_calls: bool

    def __init__(self) -> None:
        raise TypeError("make a Renderer with Renderer.from_pretrained")

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: str | os.PathLike[str],
        *,
        revision: str | None = None,
        template: str | os.PathLike[str] | None = None,
        reasoning_parser: str | None = "auto",
        tool_call_parser: str | None = "auto",
        trust_special_tokens: bool = False,
        limits: Limits | None = None,
    ) -> Self:
        """Loads a model's tokenizer and template. It needs `pip install 'tokenwire[prompts]'`.

        Args:
            name_or_folder: A folder with `tokenizer.json`, or a model's name on Hugging Face.
            revision: The branch, tag or commit of a model that is fetched by name.
            template: A chat template's text or file, to use in place of the model's own.
            reasoning_parser: The format of the model's reasoning, or `None` for none. With
                `"auto"`, it is chosen from the template and the vocabulary.
            tool_call_parser: The same for the format of its calls.
            trust_special_tokens: Whether a special token that a request spells becomes that token.
                By default it stays text, so that a message cannot forge a turn.
            limits: Its `prompt_cache_bytes` bounds the cache. The default is `Limits()`.

        Raises:
            FileNotFoundError: The folder, its `tokenizer.json` or its template is missing.
            ValueError: A file or the template cannot be read, or a parser is unknown.

        Warns:
            UserWarning: No parser reads the model's calls, so `encode` will refuse tools.
        """
        if limits is not None and not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {type(limits).__name__}")
        files, self = ModelFiles(name_or_folder, revision), cls.__new__(cls)
        if template is not None and not (isinstance(template, str) and "{" in template):
            template = read_text(Path(template))
        usual, with_tools = files.templates() if template is None else (template, template)
        if fixed := [it for it in (usual, with_tools) if "{{" not in it and "{%" not in it]:
            raise ValueError(f"the chat template would show no message: it is {fixed[0][:40]!r}")
        self.vocabulary = Vocabulary.from_file(files.folder / "tokenizer.json")
        self._encoder = TextEncoder(files.tokenizer_json, limits or Limits())
        tokens, special = files.named_tokens(), self._encoder.special_ids
        compiled = {
            source: ChatTemplate(source, [*tokens.items()]) for source in {usual, with_tools}
        }
        self._templates = compiled[usual], compiled[with_tools]
        self._source, self._named_tokens = usual, tokens
        self._is_trusted, self.context_length = trust_special_tokens, files.context_length()

        ends = [text for text, id in special.items() if id in files.end_ids()]
        ends += filter(None, [tokens.get("eos_token")])
        samples = Samples(self._templates[1], special, ends)
        # Without a list of its own, a model must at least stop where its template ends a turn.
        ends += [samples.end_of_turn] if samples.end_of_turn and not files.end_ids() else []
        self.eos = list(
            dict.fromkeys([*files.end_ids(), *(special[it] for it in ends if it in special)])
        )

        self._ends = [*self.eos, *(special[it] for it in [samples.end_of_turn] if it)]

        evidence = "\n".join([with_tools, *self._encoder.added])
        chosen = samples.choose(evidence) if "auto" in (reasoning_parser, tool_call_parser) else ()
        reasoning = chosen[0] if chosen and reasoning_parser == "auto" else reasoning_parser
        calls = chosen[1] if chosen and tool_call_parser == "auto" else tool_call_parser
        self.parsing = ParsingOptions(reasoning, calls) if reasoning or calls else None
        # An unknown parser should fail now, not on each request.
        DeltaGenerator("", parsing=self.parsing)
        for each in compiled.values() if calls else ():
            each.set_call_text(*call_text(calls or ""))
        self._has_unread_calls = tool_call_parser == "auto" and calls is None
        if self._has_unread_calls and self._templates[1].shows_tools:
            warnings.warn(
                f"no parser reads the tool calls of {os.fspath(name_or_folder)}, so requests with "
                "tools will be refused. Name a tool_call_parser, or pass None to get calls as text",
                stacklevel=2,
            )
        return self

    def render(self, request: Request) -> str:
        """Returns a request's prompt.

        Args:
            request: A request in any API. A completions request must have one prompt of text.

        Raises:
            InvalidRequestError: The request has media, or tools that the template would not show,
                or the template refuses it.
        """
        if _checked(request).api == "completions":
            if not isinstance(prompt := _one_prompt(request), str):
                raise InvalidRequestError("prompt is token ids, which have no one text", "prompt")
            return prompt
        conversation = request._conversation()
        return self._template(conversation).render(conversation, self._encoder.native)

    def encode(self, request: Request | str) -> NDArray[np.int64]:
        """Returns the token ids of a request's prompt. Only text that is new is encoded.

        Args:
            request: A request in any API, or plain text, whose special tokens are taken as meant. A
                completions request must have one prompt, which also gets the tokenizer's BOS.

        Raises:
            InvalidRequestError: As for `render`, or the request has tools whose calls no parser
                could read.
        """
        if isinstance(request, str):
            return self._encoder.encode(request)
        if _checked(request).api == "completions":
            return self._encode_prompt(_one_prompt(request), request)
        conversation = request._conversation()
        template, encoder = self._answerable(conversation), self._encoder.native
        return as_ids(template.encode(conversation, encoder, self._is_trusted, salt_of(request)))

    def _with_calls_read(self) -> Self:
        """This renderer for a caller that has a parser of its own for the model's calls."""
        other = copy.copy(self)
        other._has_unread_calls = False
        return other

    def _encode_prompt(self, prompt: str | list[int], request: Request) -> NDArray[np.int64]:
        """One prompt of a completions request."""
        import numpy as np

        if not isinstance(prompt, str):
            return np.array(prompt, np.int64)
        ids, (before, after) = self._encoder.encode(prompt, salt_of(request)), self._encoder.around
        if optional(request._settings(), "add_special_tokens", bool) is False:
            return ids
        # A prompt that spells its own BOS must not get a second.
        before = [] if ids[: len(before)].tolist() == before else before
        return np.concatenate([np.array(before, np.int64), ids, np.array(after, np.int64)])

    def _template(self, conversation: Conversation) -> ChatTemplate:
        template = self._templates[conversation.has_tools]
        if conversation.may_call and not template.shows_tools:
            raise _no_tools("this model's chat template would not show them")
        return template

    def _answerable(self, conversation: Conversation) -> ChatTemplate:
        """The template for a request whose answer can be read."""
        template = self._template(conversation)
        if conversation.may_call and self._has_unread_calls:
            raise _no_tools("no parser reads this model's calls")
        return template


def salt_of(request: Request) -> str:
    return optional(request._settings(), "cache_salt", str) or ""


def _checked(request: Request) -> Request:
    if not isinstance(request, Request):
        raise TypeError(f"request must be what parse_request returns, not {type(request).__name__}")
    return request


def _one_prompt(request: Request) -> str | list[int]:
    if len(prompts := request.prompts) != 1:
        raise InvalidRequestError(f"prompt must be one prompt, not {len(prompts)}", "prompt")
    return prompts[0]


def _no_tools(why: str) -> InvalidRequestError:
    message = f"tools are not supported, because {why}"
    return InvalidRequestError(message, "tools", code="unsupported_parameter")
