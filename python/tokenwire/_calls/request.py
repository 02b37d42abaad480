"""A checked request."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from tokenwire import _native
from tokenwire._calls import request_options as extract
from tokenwire._calls.request_fields import Body, nvext
from tokenwire._native import Conversation, dumps, loads
from tokenwire._types.apis import WrittenApi
from tokenwire._types.errors import InvalidRequestError
from tokenwire._types.limits import Limits
from tokenwire._types.options import RequestParsing
from tokenwire._types.pickling import Source, restore
from tokenwire.protocol import OutputOptions, ParsingOptions, SamplingOptions, StopConditions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Api = Literal["chat", "completions"]

# Fields that ask for something in the answer that a generator of that API does not write.
_UNWRITABLE = {"chat": ("echo",), "completions": ("top_logprobs", "tools")}
_ANY_DEPTH = Limits(json_depth=512)
_CLIENT_APIS = get_args(WrittenApi)


def check_api(api: str) -> None:
    if api not in _CLIENT_APIS:
        raise ValueError(f"api must be one of {', '.join(_CLIENT_APIS)}, not {api!r}")


@dataclass(slots=True, repr=False, eq=False)
class Request:
    """A request that has been checked. `parse_request` makes one.

    `body` and `messages` are made when they are first read. For a client of Messages or Responses,
    that raises `InvalidRequestError` if chat cannot hold all that the model should see. An edit to
    them, to `model` or to `stream` reaches every upstream.

    Attributes:
        api: `"chat"` or `"completions"`. It is `"chat"` for a client of Messages or Responses too.
        model: The name of the model that was asked for.
        messages: The conversation of a chat request, and otherwise `None`.
        prompt: The prompt of a completions request as it was sent, and otherwise `None`.
        stream: Whether the client asked for a stream.
        body: The whole JSON object, unknown fields included. For a client of Messages or Responses,
            it is the chat form.
        limits: The bounds on the request and on its answer.
        max_logprobs: The most alternatives that it may ask for at each token.
    """

    api: Api
    model: str
    messages: list[dict[str, Any]] | None
    prompt: str | list[str] | list[int] | list[list[int]] | None
    stream: bool
    body: dict[str, Any]
    limits: Limits
    max_logprobs: int = 20
    # The request as it came. It is `None` for completions, and for one that was made from a `body`.
    _source: _native.Conversation | None = field(default=None, kw_only=True)
    # The chat form without its messages and tools, until `body` is made.
    _unread: dict[str, Any] | None = field(default=None, init=False)
    # From an app with a renderer: each prompt's ids, and how many tokens the context has left.
    _prompt_ids: tuple[Any, ...] = field(default=(), init=False)
    _room: int | None = field(default=None, init=False)
    # It is a turn of an episode, which needs logprobs even if the client does not.
    _is_recorded: bool = field(default=False, init=False)
    # The name under which an upstream was last asked for the model.
    _sent_model: str | None = field(default=None, init=False)

    @classmethod
    def _of(
        cls,
        source: _native.Conversation,
        settings: dict[str, Any],
        stream: bool,
        limits: Limits,
        max_logprobs: int,
    ) -> "Request":
        self = cls.__new__(cls)
        self.api, self.model, self.prompt, self.stream = "chat", settings["model"], None, stream
        self.limits, self.max_logprobs = limits, max_logprobs
        self._source, self._unread = source, settings
        self._prompt_ids, self._room, self._is_recorded, self._sent_model = (), None, False, None
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Python calls this only for a slot that is still empty."""
            if name == "body":
                self.body, self._unread = self._source.chat_form(), None
            elif name == "messages":
                self.messages = self._source.typed_messages() or self.body["messages"]
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        shown = []
        for name in ("api", "model", "messages", "prompt", "stream"):
            with suppress(InvalidRequestError):
                shown.append(f"{name}={getattr(self, name)!r}")
        return f"Request({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return self._meaning() == other._meaning() if isinstance(other, Request) else NotImplemented

    def _meaning(self) -> tuple[Any, ...]:
        body = self._edited_body()
        if self._source is not None and (body is None or self._source.api != "chat"):
            given = _native.loads(self._source.__getnewargs__()[0])
            return self.client_api, given, body, self.limits, self.max_logprobs
        return self.client_api, body, None, self.limits, self.max_logprobs

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__ if self._has(name)}
        if self._source is not None:
            state["_source"] = self._source.__getnewargs__()
        return state

    def __setstate__(self, state: Any) -> None:
        is_lazy = isinstance(state, dict) and state.get("_source") is not None
        restore(self, state, may_lack=("messages", "body") if is_lazy else ())
        source: Any = self._source
        if isinstance(source, Source):
            source = source.body, source.api
        if isinstance(source, tuple):
            self._source = _native.Conversation(*source)

    def _has(self, name: str) -> bool:
        """Whether a slot is filled, without filling it."""
        try:
            object.__getattribute__(self, name)
        except AttributeError:
            return False
        return True

    def _settings(self) -> dict[str, Any]:
        """The chat form, which lacks its messages and tools if nobody has read it."""
        return self.body if self._unread is None or self._has("body") else self._unread

    def _check_chat_form(self) -> None:
        if self._source is not None:
            self._source.check_chat_form()

    def _edited_body(self) -> dict[str, Any] | None:
        """The chat form with all edits, or `None` if it is as it came."""
        source, unread = self._source, self._unread
        if source is None:
            fields = {"model": self.model, "messages": self.messages, "prompt": self.prompt}
            stream = {"stream": self.stream} if self.stream != bool(self.body.get("stream")) else {}
            return self.body | {name: it for name, it in fields.items() if it is not None} | stream
        if (
            unread is not None
            and (self.model, self.stream) == (unread["model"], bool(unread.get("stream")))
            and not (self._has("messages") or self._has("body"))
        ):
            return None
        original, body = source.chat_form(), dict(self.body)
        given = {"model": original["model"], "stream": bool(original.get("stream"))}
        if self._has("messages") and self.messages is not body.get("messages"):
            given["messages"] = source.typed_messages() or original["messages"]
        for name, value in given.items():
            if (edited := getattr(self, name)) != value:
                if body.get(name) not in (original.get(name), edited):
                    raise ValueError(f"request.{name} and request.body were edited to differ")
                body[name] = edited
        if (limit := body.get("max_tokens")) not in (None, original.get("max_tokens")) and (
            original.get("max_completion_tokens")
            == body.get("max_completion_tokens")
            not in (None, limit)
        ):
            raise ValueError(
                "max_tokens was edited, but the body's max_completion_tokens outranks it"
            )
        if original.get("stream") and not body.get("stream"):
            body.pop("stream_options", None)
        elif body.get("stream") and not original.get("stream") and source.api != "chat":
            body.setdefault("stream_options", {"include_usage": True})
        return None if body == original else body

    def _conversation(self) -> _native.Conversation:
        """The chat request's conversation, with all edits."""
        body = self._edited_body()
        if body is None and self._source is not None:
            return self._source
        return _native.Conversation(body or {}, "chat", self.limits)

    @property
    def client_api(self) -> WrittenApi:
        """The API that the client spoke, and in which it expects its answer."""
        return self.api if self._source is None else self._source.api

    @property
    def prompts(self) -> list[str | list[int]]:
        """A completions request's prompts, each text or ids, however they were given."""
        prompt: Any = self.prompt
        if not prompt:
            return []
        return [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else list(prompt)

    @property
    def prompt_token_ids(self) -> "NDArray[np.int64] | None":
        """The prompt's ids, if the request comes from an app with a renderer.

        If it has several prompts, this raises `InvalidRequestError`, so that an engine which does
        not read `all_prompt_token_ids` refuses it.
        """
        if (count := len(self._prompt_ids)) > 1:
            raise InvalidRequestError(f"prompt must be one prompt, not {count}", "prompt")
        return self._prompt_ids[0] if count else None

    @property
    def all_prompt_token_ids(self) -> "list[NDArray[np.int64]]":
        """The ids of each prompt, if the request comes from an app with a renderer."""
        return list(self._prompt_ids)

    @property
    def n(self) -> int:
        """The number of choices for each prompt."""
        return int(self._settings().get("n") or 1)

    @property
    def echo(self) -> bool:
        """Whether this is a completions request that wants its prompt before the answer."""
        return self.api == "completions" and bool(self.body.get("echo"))

    @property
    def annotations(self) -> list[str]:
        """The names of the events that a client of Dynamo asks for in `nvext.annotations`."""
        return nvext(self._settings(), "annotations", list[str]) or []

    def sampling_options(self) -> SamplingOptions:
        """Returns how the engine should pick tokens. What the request leaves unset is `None`."""
        schema = self._conversation().forced_schema() if self.api == "chat" else None
        return extract.sampling_options(self._settings(), schema)

    def stop_conditions(self) -> StopConditions:
        """Returns when a choice should end. What the request leaves unset is `None`.

        In an app with a renderer, `max_tokens` is at most what the context has room for.
        """
        stop = extract.stop_conditions(self._settings(), self.echo, self.limits)
        if (room := self._room) is not None and (stop.max_tokens is None or stop.max_tokens > room):
            stop.max_tokens, stop.min_tokens = room, stop.min_tokens and min(stop.min_tokens, room)
        return stop

    def output_options(self) -> OutputOptions:
        """Returns what the response should hold. What the request leaves unset is `None`.

        In an app's episode, `logprobs` is at least 0, whatever the client has asked for.
        """
        output = self._asked_output()
        if self._is_recorded and output.logprobs is None:
            output.logprobs = 0
        return output

    def _asked_output(self) -> OutputOptions:
        most = min(self.max_logprobs, self.limits.top_logprobs)
        return extract.output_options(self._settings(), self.api, self.echo, most)

    def to_dict(
        self, api: WrittenApi, *, model: str | None = None, server: str | None = None
    ) -> dict[str, Any]:
        """Returns this request for an upstream server, as a copy that you may change.

        Args:
            api: The upstream's API. `dropped` lists the settings that it cannot carry.
            model: The upstream's name for the model, if that is not the client's.
            server: The kind of server, such as `"openai"` or `"vllm"`. With `None`, a translation
                takes a cautious form, and the client's own API gets the body as it came.

        Raises:
            InvalidRequestError: That API cannot show the model some part of the conversation, or
                the request needs stored state or several choices, or a part of it is malformed.
            ValueError: `api` or `server` is unknown, or only one of the two APIs is completions.
        """
        body: dict[str, Any] = _native.loads(self._write(api, model, server, False), _ANY_DEPTH)
        return body

    def to_json(
        self, api: WrittenApi, *, model: str | None = None, server: str | None = None
    ) -> bytes:
        """Returns this request for an upstream server, as JSON.

        Args:
            api: The upstream's API. `dropped` lists the settings that it cannot carry.
            model: The upstream's name for the model, if that is not the client's.
            server: The kind of server, as for `to_dict`.

        Raises:
            InvalidRequestError: As for `to_dict`, or the request has NaN or an infinity.
            ValueError: As for `to_dict`.
        """
        return self._write(api, model, server, True)

    def dropped(self, api: WrittenApi, *, server: str | None = None) -> list[str]:
        """Lists the settings that `to_dict` leaves out or changes, as paths in the client's body.

        Args:
            api: The upstream's API.
            server: The kind of server, as for `to_dict`.

        Raises:
            InvalidRequestError: As for `to_dict`.
            ValueError: As for `to_dict`.
        """
        if self._is_completions(api):
            return []
        conversation, source = self._conversation(), self._source
        if source is None or source is conversation or source.api == "chat":
            return conversation.dropped(api, server)
        return _dropped_with_edit(source, conversation, api, server)

    def _is_completions(self, api: str) -> bool:
        check_api(api)
        if (api == "completions") != (self.api == "completions"):
            raise ValueError(f"a {self.client_api} request has no {api} form")
        return api == "completions"

    def _write(self, api: str, model: str | None, server: str | None, is_strict: bool) -> bytes:
        self._sent_model = model or self.model
        if self._is_completions(api):
            body = (self._edited_body() or {}) | ({} if model is None else {"model": model})
            try:
                return _native.dumps(body, finite=True)
            except ValueError as error:
                raise InvalidRequestError(f"the request cannot be written: {error}") from None
        conversation, source = self._conversation(), self._source
        if is_strict:
            conversation.check_finite()
        if source is None or source is conversation or source.api == "chat":
            written = conversation.write(api, model, server)
            if source is not None and source is not conversation:
                source.has_adapted_tools = conversation.has_adapted_tools
            return written
        return _write_with_edit(source, conversation, api, model, server)

    def response_generator(
        self, vocabulary: _native.Vocabulary | None = None, **options: Any
    ) -> _native.DeltaGenerator:
        """Returns a `DeltaGenerator` that writes the answer as this client asked for it.

        Args:
            vocabulary: The model's tokens. It is needed to turn ids into text.
            **options: Arguments of `DeltaGenerator`, which add to or replace the request's own. A
                `parsing` option gets the request's tools, and is not used for completions.

        Raises:
            InvalidRequestError: The request asks for something that its API cannot hold, such as
                `echo` in chat or `tools` in completions.
        """
        self._refuse_unwritable()
        settings = self._settings()
        usage = settings.get("stream_options") or {}
        output = self._asked_output()
        if self.api == "chat" and output.logprobs and settings.get("top_logprobs") is None:
            # The engine is asked for one alternative, as by Dynamo, but the client wants none.
            output.logprobs = 0
        prompts = self._known_prompts()
        arguments: dict[str, Any] = {
            "api": self.client_api,
            "vocabulary": vocabulary,
            "prompt": prompts[0] if len(prompts) == 1 else prompts,
            "n": self.n,
            "stop": self.stop_conditions(),
            "output": output,
            "stream": self.stream,
            "include_usage": bool(usage.get("include_usage")),
            "continuous_usage": bool(
                usage.get("include_usage") and usage.get("continuous_usage_stats")
            ),
            "limits": self.limits,
        } | options
        arguments["parsing"] = self._parsing(options.get("parsing"))
        generator = _native.DeltaGenerator(arguments.pop("model", self.model), **arguments)
        if (source := self._source) and (source.api != "chat" or source.has_allowed_tools):
            generator._set_request(source)
        return generator

    def relay(self, **options: Any) -> _native.Relay:
        """Returns a `Relay` that gives any upstream's answer to this client as it asked for it.

        Args:
            **options: Arguments of `Relay`, which add to or replace the request's own.

        Raises:
            ValueError: An option has a wrong value.
        """
        arguments: dict[str, Any] = {
            "to": self.client_api,
            "stream": self.stream,
            "limits": self.limits,
        } | options
        if self.client_api == self.api and self.stream and arguments["stream"]:
            usage = self._settings().get("stream_options") or {}
            # A client that wants running counts gets the usage wherever the upstream puts it.
            if not (usage.get("include_usage") and usage.get("continuous_usage_stats")):
                arguments.setdefault("include_usage", bool(usage.get("include_usage")))
        if parsing := options.get("parsing"):
            arguments["parsing"] = self._parsing(parsing)
        if (stop := options.get("stop")) and stop == self.stop_conditions():
            # The request's own limits on tokens have gone to the upstream, which alone sees tokens.
            kept = stop.include_stop_str_in_output
            arguments["stop"] = StopConditions(stop=stop.stop, include_stop_str_in_output=kept)
        relay = _native.Relay(**arguments)
        if self._sent_model and options.get("model") not in (None, self._sent_model):
            relay._hide_model(self._sent_model)
        if self.api == "chat":
            relay._set_request(self._source or self._conversation())
        return relay

    def _known_prompts(self) -> list[Any]:
        """Each prompt's ids, which are empty for a text that has not been encoded."""
        return [*self._prompt_ids] or [[] if isinstance(it, str) else it for it in self.prompts]

    def _refuse_unwritable(self) -> None:
        """Not part of parsing, because an engine that relays another server may honour these."""
        for name in _UNWRITABLE[self.api]:
            if self._settings().get(name):
                raise InvalidRequestError(f"{name} is not supported in a {self.api} request", name)

    def _parsing(self, parsing: ParsingOptions | None) -> ParsingOptions | None:
        if self.api != "chat":
            return None
        return _parsing_for(self._conversation(), self._settings(), parsing)


def _parsing_for(
    conversation: Conversation, body: Body, given: ParsingOptions | None
) -> ParsingOptions | None:
    """The server's parsers with the request's options, which outrank the server's own."""
    if given is None:
        if not conversation.is_forced and body.get("include_reasoning") is not False:
            return None
        given = ParsingOptions()
    tools, choice = conversation.tools()
    tools = tools or given.tools
    template = body.get("chat_template_kwargs") or body.get("chat_template_args")
    switches = {"reasoning_effort": body.get("reasoning_effort")}

    def option(name: str) -> Any:
        return getattr(given, name) if body.get(name) is None else body[name]

    return RequestParsing(
        given.reasoning_parser,
        given.tool_call_parser,
        tools,
        given.prompt_end,
        (choice or given.tool_choice) if tools else "none",
        option("parallel_tool_calls"),
        option("include_reasoning"),
        switches={**switches, **template} if isinstance(template, Mapping) else switches,
        is_legacy=conversation.has_legacy_functions,
        earlier_calls=conversation.calls if conversation.is_forced else 0,
    )


# These refer to each other, so if one has changed, they are all taken from the edited chat form.
_CONVERSATION = ("messages", "system", "input", "instructions", "tools", "tool_choice")


def _write_with_edit(
    original: Conversation, edited: Conversation, api: str, model: str | None, server: str | None
) -> bytes:
    """The body for an upstream of any API, with an edit to the chat form applied.

    The chat form of a Messages or Responses request lacks some of what the client sent. So the body
    is first written from the client's own, and only what the edit changes there is replaced.
    """
    body, unedited = loads(original.write(api, model, server)), _unedited(original)
    before, after = (loads(each.write(api, model, server)) for each in (unedited, edited))
    if _has_other_conversation(before, after):
        # The chat form is an engine's, so its names and schemas must still be fitted to a server.
        fitted = loads(edited.write(api, model, server, adapts=True))
        for key in _CONVERSATION:
            for each in (body, before, after):
                each.pop(key, None)
        body |= _only(_CONVERSATION, fitted)
        original.has_adapted_tools = api == original.api
    kept = _kept_sampling(original, api, server)
    _apply(body, before | _only(kept, unedited.settings()), after | _only(kept, edited.settings()))
    return dumps(body)


def _dropped_with_edit(
    original: Conversation, edited: Conversation, api: str, server: str | None
) -> list[str]:
    """What `_write_with_edit` leaves out. What only the edit has is named as in the chat form."""
    unedited, paths = _unedited(original), original.dropped(api, server)
    before, after = (loads(each.write(api, None, server)) for each in (unedited, edited))
    if _has_other_conversation(before, after):
        paths += [path for path in original.dropped("chat", None) if path.startswith(_CONVERSATION)]
    known = {*unedited.dropped(api, server), *_kept_sampling(original, api, server)}
    paths += [path for path in edited.dropped(api, server) if path not in known]
    return list(dict.fromkeys(paths))


def _kept_sampling(original: Conversation, api: str, server: str | None) -> tuple[str, ...]:
    """The fields that a translation would leave out, but that the client's own body keeps."""
    is_as_it_came = api == original.api == "messages" and server is None
    return ("temperature", "top_p", "top_k") if is_as_it_came else ()


def _only(keys: tuple[str, ...], body: dict[str, Any]) -> dict[str, Any]:
    return {key: body[key] for key in keys if key in body}


def _unedited(original: Conversation) -> Conversation:
    return Conversation(original.chat_form(), "chat")


def _has_other_conversation(before: dict[str, Any], after: dict[str, Any]) -> bool:
    return any(before.get(key) != after.get(key) for key in _CONVERSATION)


def _apply(body: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> None:
    """Makes in `body` the changes that turn `before` into `after`."""
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        # The members of an object with a type, such as `thinking`, only make sense together.
        given = body.get(key)
        if isinstance(given, dict) and "type" not in given and isinstance(old or new, dict):
            _apply(given, old or {}, new or {})
            if not body[key]:
                del body[key]
        elif new is None:
            body.pop(key, None)
        else:
            body[key] = new
