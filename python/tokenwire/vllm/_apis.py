"""What differs between vLLM's four APIs: how a request is read, and how its answer ends.

The tokens of all four go the same way, through a generator of that API. A whole response is then
given the fields and nulls of vLLM's own.
"""

from __future__ import annotations

import json
import time
from functools import cached_property
from typing import Any, ClassVar

from starlette.responses import JSONResponse
from vllm import envs
from vllm.entrypoints.anthropic import api_router as messages_router
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesResponse
from vllm.entrypoints.openai.chat_completion import api_router as chat_router
from vllm.entrypoints.openai.chat_completion import protocol as chat
from vllm.entrypoints.openai.completion import api_router as completion_router
from vllm.entrypoints.openai.completion import protocol as completion
from vllm.entrypoints.openai.responses import api_router as responses_router
from vllm.entrypoints.openai.responses import utils as responses_utils
from vllm.entrypoints.openai.responses.protocol import ResponsesResponse
from vllm.entrypoints.serve.engine.protocol import UsageInfo
from vllm.entrypoints.serve.exception_handling.error_response import create_error_response
from vllm.parser.utils import count_history_tool_calls
from vllm.tool_parsers.utils import build_responses_tool_call_name_map, get_function_tools

from tokenwire._native import dumps, wire_dict
from tokenwire.vllm import _fallback
from tokenwire.vllm._answer import Answer
from tokenwire.vllm._rendering import MessagesConverter, Rendered, render, render_responses
from tokenwire.vllm._server import Api, Calls


class Route:
    """The parts that most APIs share. `serving` is always vLLM's handler of the API."""

    api: ClassVar[Api]
    path: ClassVar[str]
    router: ClassVar[Any]
    # Where the app's state keeps that handler.
    serving: ClassVar[str]
    # Whether vLLM gives it keep-alives and the header with the server's load.
    has_chunks: ClassVar[bool] = False
    # Whether a choice's last chunk has the parameters of the KV connector, as it has since 0.36.
    streams_transfers: ClassVar[bool] = False

    async def convert(self, request: Any, serving: Any) -> Any:
        """The request that vLLM goes on with."""
        return request

    def fallback(self, request: Any, serving: Any) -> str | None:
        """Why the converted request must go to vLLM's handler, if it must."""
        return _fallback.for_request(request)

    async def render(self, request: Any, serving: Any, raw_request: Any) -> Rendered:
        """Has vLLM check the request, and make its prompt and its sampling parameters."""
        raise NotImplementedError

    def calls(self, request: Any) -> Calls | None:
        """What the request allows of calls, if it allows any."""
        return None

    def introduce(self, answer: Answer, rendered: Rendered, serving: Any) -> None:
        """Tells the generator what else it must know of the request and of the connectors."""

    def usage(self, answer: Answer, serving: Any) -> dict[str, Any]:
        """What vLLM adds to the counts of tokens, in chat's terms."""
        details = self._prompt_details(answer) if serving.enable_prompt_tokens_details else {}
        known = {name: value for name, value in details.items() if value is not None}
        return {"prompt_tokens_details": known} if known else {}

    def body(self, answer: Answer, rendered: Rendered, serving: Any, usage: Any) -> bytes:
        """The whole response."""
        raise NotImplementedError

    def refusal(self, response: Any) -> JSONResponse:
        """The response for vLLM's `ErrorResponse`."""
        return JSONResponse(response.model_dump(), response.error.code)

    def failure(self, error: Exception) -> JSONResponse:
        """The response for an exception, unless that is left to the app's handlers."""
        raise error

    def _prompt_details(self, answer: Answer) -> dict[str, Any]:
        return {"cached_tokens": (answer.cache_counts or (None,))[0]}


def _with_nulls(answer: Answer, blank: dict[str, Any], usage: Any) -> dict[str, Any]:
    """A response with the nulls of `blank`, which is vLLM's body for an empty choice."""
    ours = wire_dict(answer.generator.response(), raw_logprobs=True)
    body: dict[str, Any] = blank | ours | answer.transfers | {"usage": usage.model_dump()}
    body["choices"] = [blank["choices"][0] | choice for choice in body["choices"]]
    return body


def _calls(request: Any, tools: list[Any], name: str | None) -> Calls | None:
    """`tools` each have a name and parameters. `name` is that of the tool that is demanded."""
    if not tools or request.tool_choice == "none":
        return None
    listed = [
        {"type": "function", "function": {"name": it.name, "parameters": it.parameters}}
        for it in tools
    ]
    if name is None and request.tool_choice != "required":
        return Calls(listed, "auto")
    choice = {"type": "function", "function": {"name": name}} if name else "required"
    return Calls(listed, choice, count_history_tool_calls(request))


class Completions(Route):
    """`/v1/completions`."""

    api = "completions"
    path = "/v1/completions"
    router = completion_router.router
    serving = "openai_serving_completion"
    has_chunks = True
    streams_transfers = "kv_transfer_params" in completion.CompletionStreamResponse.model_fields

    async def render(self, request: Any, serving: Any, raw_request: Any) -> Rendered:
        return await render(serving, "create_completion", request, raw_request)

    def body(self, answer: Answer, rendered: Rendered, serving: Any, usage: Any) -> bytes:
        return dumps(_with_nulls(answer, self._blank, usage))

    @cached_property
    def _blank(self) -> Any:
        choice = completion.CompletionResponseChoice(index=0, text="")
        return completion.CompletionResponse(
            model="", choices=[choice], usage=UsageInfo()
        ).model_dump()


class Chat(Route):
    """`/v1/chat/completions`."""

    api: ClassVar[Api] = "chat"
    path = "/v1/chat/completions"
    router = chat_router.router
    serving = "openai_serving_chat"
    has_chunks = True
    streams_transfers = "kv_transfer_params" in chat.ChatCompletionStreamResponse.model_fields

    def fallback(self, request: Any, serving: Any) -> str | None:
        return _fallback.for_request(request) or _fallback.for_chat(request, serving)

    async def render(self, request: Any, serving: Any, raw_request: Any) -> Rendered:
        return await render(serving, "create_chat_completion", request, raw_request)

    def calls(self, request: Any) -> Calls | None:
        named = getattr(request.tool_choice, "function", None)
        return _calls(request, [it.function for it in request.tools or ()], named and named.name)

    def body(self, answer: Answer, rendered: Rendered, serving: Any, usage: Any) -> bytes:
        body = _with_nulls(answer, self._blank, usage)
        is_forced = rendered.request.tool_choice not in (None, "none", "auto")
        for choice in body["choices"]:
            message = choice["message"] = self._blank["choices"][0]["message"] | choice["message"]
            if is_forced or not (message.get("reasoning") or message.get("tool_calls")):
                message["content"] = message["content"] or ""
        return dumps(body)

    def _prompt_details(self, answer: Answer) -> dict[str, Any]:
        cached, created = answer.cache_counts or (None, None)
        placeholders = answer.submissions[0].prompt.get("mm_placeholders") or {}
        counts = {
            modality: sum(span.length for span in spans)
            for modality, spans in placeholders.items()
            if spans
        }
        return {
            "cached_tokens": cached,
            "created_cache_tokens": created,
            "multimodal_tokens": counts or None,
        }

    @cached_property
    def _blank(self) -> Any:
        choice = chat.ChatCompletionResponseChoice(
            index=0, message=chat.ChatMessage(role="assistant")
        )
        return chat.ChatCompletionResponse(
            model="", choices=[choice], usage=UsageInfo()
        ).model_dump()


class Messages(Chat):
    """`/v1/messages`, whose requests vLLM turns into chat's."""

    api = "messages"
    path = "/v1/messages"
    router = messages_router.router
    serving = "anthropic_serving_messages"
    has_chunks = False
    streams_transfers = False

    def __init__(self) -> None:
        self._converter: MessagesConverter | None = None

    async def convert(self, request: Any, serving: Any) -> Any:
        self._converter = self._converter or MessagesConverter(serving)
        return await self._converter.convert(request)

    def introduce(self, answer: Answer, rendered: Rendered, serving: Any) -> None:
        # `message_start` already says how much of the prompt was cached.
        if answer.stream and serving.enable_prompt_tokens_details:
            generator = answer.generator
            answer.on_cache = lambda: generator.update(usage=self.usage(answer, serving))

    def body(self, answer: Answer, rendered: Rendered, serving: Any, usage: Any) -> bytes:
        ours = json.loads(answer.generator.close())
        # Some clients read the first block without looking.
        ours["content"] = ours["content"] or [{"type": "text", "text": ""}]
        return dumps(
            AnthropicMessagesResponse(**ours, **answer.transfers).model_dump(exclude_none=True)
        )

    def refusal(self, response: Any) -> JSONResponse:
        translated: JSONResponse = messages_router.translate_error_response(response)
        return translated

    def failure(self, error: Exception) -> JSONResponse:
        return self.refusal(create_error_response(error))

    def _prompt_details(self, answer: Answer) -> dict[str, Any]:
        details = super()._prompt_details(answer)
        return details | {"cache_write_tokens": details["created_cache_tokens"]}


class Responses(Route):
    """`/v1/responses`."""

    api = "responses"
    path = "/v1/responses"
    router = responses_router.router
    serving = "openai_serving_responses"

    def fallback(self, request: Any, serving: Any) -> str | None:
        if envs.VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT:
            return "parser_context"
        return _fallback.for_request(request) or _fallback.for_responses(request, serving)

    async def render(self, request: Any, serving: Any, raw_request: Any) -> Rendered:
        return await render_responses(serving, request, raw_request)

    def calls(self, request: Any) -> Calls | None:
        tools = [it for it in get_function_tools(request.tools) if it.type == "function"]
        return _calls(request, tools, getattr(request.tool_choice, "name", None))

    def introduce(self, answer: Answer, rendered: Rendered, serving: Any) -> None:
        echo = b"{}"
        if answer.stream:
            opening = self._response(
                rendered, serving, output=[], status="in_progress", **answer.transfers
            )
            echo = opening.model_dump_json(by_alias=True).encode()
        answer.generator._set_vllm_request(echo, _renamed_tools(rendered.request.tools))

    def usage(self, answer: Answer, serving: Any) -> dict[str, Any]:
        cached, created = answer.cache_counts or (None, None)
        # vLLM counts turns only when it runs tools itself.
        return {
            "prompt_tokens_details": {
                "cached_tokens": cached or 0,
                "cache_write_tokens": created or 0,
            },
            "completion_tokens_details": {"tool_output_tokens": 0},
        }

    def body(self, answer: Answer, rendered: Rendered, serving: Any, usage: Any) -> bytes:
        ours = json.loads(answer.generator.close())
        for item in ours["output"]:
            if item["type"] == "reasoning":
                item["status"] = None
            elif item["type"] == "custom_tool_call":
                del item["status"]
            for part in item["content"] if item["type"] == "message" else ():
                part["logprobs"] = None
        ending = {name: ours[name] for name in ("output", "status", "usage")}
        response = self._response(rendered, serving, **ending, **answer.transfers)
        text: str = response.model_dump_json(by_alias=True)
        return text.encode()

    def _response(self, rendered: Rendered, serving: Any, **ending: Any) -> Any:
        [submission] = rendered.submissions
        model = serving.models.model_name(submission.options.get("lora_request"))
        return ResponsesResponse.from_request(
            rendered.request,
            submission.params,
            model_name=model,
            created_time=int(time.time()),
            **ending,
        )


def _renamed_tools(tools: list[Any]) -> list[tuple[str, str, str, str]]:
    """The tools that the model knows under another name, or as functions though they are not."""
    names = build_responses_tool_call_name_map(tools)
    kinds = dict.fromkeys(names, "function")
    kinds |= dict.fromkeys(responses_utils.custom_tool_names(tools), "custom")
    # vLLM has these since 0.36.
    if hasattr(responses_utils, "tool_search_names"):
        kinds |= dict.fromkeys(responses_utils.tool_search_names(tools), "tool_search")
    return [
        (known, names[known].name, names[known].namespace, kind)
        if known in names
        else (known, known, "", kind)
        for known, kind in kinds.items()
    ]
