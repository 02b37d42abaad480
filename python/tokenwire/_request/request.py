"""A checked request."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from tokenwire import _native
from tokenwire._errors import InvalidRequestError
from tokenwire._limits import Limits
from tokenwire._request import calling, translate
from tokenwire._request import options as extract
from tokenwire._request.fields import nvext
from tokenwire._request.members import copied
from tokenwire._request.source import Source
from tokenwire._stored import stored
from tokenwire.protocol import OutputOptions, ParsingOptions, SamplingOptions, StopConditions

Api = Literal["chat", "completions"]
ClientApi = Literal["chat", "completions", "messages", "responses"]

# Fields that ask for something in the answer that a generator of that API does not write.
_UNWRITABLE = {"chat": ("echo",), "completions": ("top_logprobs", "tools")}


@stored
@dataclass(slots=True)
class Request:
    """A request that has been checked. `parse_request` makes one.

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
    body: dict[str, Any] = field(repr=False)
    limits: Limits = field(repr=False)
    max_logprobs: int = field(default=20, repr=False)
    _source: Source | None = field(default=None, repr=False, kw_only=True)

    @property
    def client_api(self) -> ClientApi:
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
    def n(self) -> int:
        """The number of choices for each prompt."""
        return int(self.body.get("n") or 1)

    @property
    def echo(self) -> bool:
        """Whether this is a completions request that wants its prompt before the answer."""
        return self.api == "completions" and bool(self.body.get("echo"))

    @property
    def annotations(self) -> list[str]:
        """The names of the events that a client of Dynamo asks for in `nvext.annotations`."""
        return nvext(self.body, "annotations", list[str]) or []

    def sampling_options(self) -> SamplingOptions:
        """Returns how the engine should pick tokens. What the request leaves unset is `None`."""
        return extract.sampling_options(self.body)

    def stop_conditions(self) -> StopConditions:
        """Returns when a choice should end. What the request leaves unset is `None`."""
        return extract.stop_conditions(self.body, self.echo, self.limits)

    def output_options(self) -> OutputOptions:
        """Returns what the response should hold. What the request leaves unset is `None`."""
        most = min(self.max_logprobs, self.limits.top_logprobs)
        return extract.output_options(self.body, self.api, self.echo, most)

    def to_dict(self, api: ClientApi) -> dict[str, Any]:
        """Returns this request for an upstream server, as a copy that you may change.

        Args:
            api: The upstream's API. `dropped` lists what that API cannot carry.

        Raises:
            InvalidRequestError: That API cannot take the request, as when `n` is above 1 for
                Messages, or a part of the conversation is malformed.
            ValueError: `api` is unknown, or only one of the two APIs is completions.
        """
        body: dict[str, Any] = copied(translate.body(self, api))
        return body

    def to_json(self, api: ClientApi) -> bytes:
        """Returns this request for an upstream server, as JSON.

        Args:
            api: The upstream's API. `dropped` lists what that API cannot carry.

        Raises:
            InvalidRequestError: As for `to_dict`, or the request has NaN or an infinity.
            ValueError: `api` is unknown, or only one of the two APIs is completions.
        """
        return translate.to_json(self, api)

    def dropped(self, api: ClientApi) -> list[str]:
        """Lists what `to_dict` leaves out, as paths in the body that the client sent.

        Args:
            api: The upstream's API.

        Raises:
            InvalidRequestError: A part of the conversation is malformed.
            ValueError: `api` is unknown, or only one of the two APIs is completions.
        """
        return translate.dropped(self, api)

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
        usage = self.body.get("stream_options") or {}
        output = self.output_options()
        if self.api == "chat" and output.logprobs and self.body.get("top_logprobs") is None:
            # The engine is asked for one alternative, as by Dynamo, but the client wants none.
            output.logprobs = 0
        prompts = [[] if isinstance(prompt, str) else prompt for prompt in self.prompts]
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
        if self._source is not None:
            generator._set_request(self._source.for_writer())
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
        if self._source is None and self.stream and arguments["stream"]:
            usage = self.body.get("stream_options") or {}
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
        relay._set_request(self._for_writer())
        return relay

    def _for_writer(self) -> dict[str, Any]:
        if self._source is not None:
            return self._source.for_writer()
        # Messages has no custom tools, so such a call comes back from there as a function's.
        customs = [tool.get("custom") for tool in self.body.get("tools") or ()]
        names = [str(custom.get("name")) for custom in customs if isinstance(custom, dict)]
        tools = {name: {"name": name, "namespace": None, "custom": True} for name in names}
        return {"echo": {}, "tools": tools}

    def _refuse_unwritable(self) -> None:
        """Not part of parsing, because an engine that relays another server may honour these."""
        for name in _UNWRITABLE[self.api]:
            if self.body.get(name):
                raise InvalidRequestError(f"{name} is not supported in a {self.api} request", name)

    def _parsing(self, parsing: ParsingOptions | None) -> ParsingOptions | None:
        return calling.parsing_for(self.body, parsing) if self.api == "chat" else None
