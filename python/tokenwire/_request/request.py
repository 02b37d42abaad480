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
    """What `parse_request` gives. `body` is the whole JSON object, unknown fields included.

    For a client of Messages or Responses, `api` is `"chat"` and `body` is the chat form.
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
        return self.api == "completions" and bool(self.body.get("echo"))

    @property
    def annotations(self) -> list[str]:
        """The names in `nvext.annotations`."""
        return nvext(self.body, "annotations", list[str]) or []

    def sampling_options(self) -> SamplingOptions:
        return extract.sampling_options(self.body)

    def stop_conditions(self) -> StopConditions:
        return extract.stop_conditions(self.body, self.echo, self.limits)

    def output_options(self) -> OutputOptions:
        most = min(self.max_logprobs, self.limits.top_logprobs)
        return extract.output_options(self.body, self.api, self.echo, most)

    def to_dict(self, api: ClientApi) -> dict[str, Any]:
        """This request for an upstream of that API, as a copy that the caller may change."""
        body: dict[str, Any] = copied(translate.body(self, api))
        return body

    def to_json(self, api: ClientApi) -> bytes:
        """`to_dict(api)` as JSON."""
        return translate.to_json(self, api)

    def dropped(self, api: ClientApi) -> list[str]:
        """The paths, in the body as it came, of all that `to_dict(api)` cannot carry."""
        return translate.dropped(self, api)

    def response_generator(
        self, vocabulary: _native.Vocabulary | None = None, **options: Any
    ) -> _native.DeltaGenerator:
        """A generator for this request's answer. `options` add to or replace its arguments."""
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
        """A relay that gives any upstream's answer to this client as it asked for it.

        `options` add to or replace the arguments of `Relay`.
        """
        arguments: dict[str, Any] = {
            "to": self.client_api,
            "stream": self.stream,
            "limits": self.limits,
        } | options
        if self._source is None and self.stream and arguments["stream"]:
            usage = self.body.get("stream_options") or {}
            arguments.setdefault("include_usage", bool(usage.get("include_usage")))
        if parsing := options.get("parsing"):
            arguments["parsing"] = self._parsing(parsing)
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
