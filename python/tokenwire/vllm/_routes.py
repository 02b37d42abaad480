"""The two routes, built from vLLM's own. This is the only module that imports vLLM.

Each keeps the stock route's request model, dependencies and schema, and calls the stock handler
for whatever tokenwire does not reproduce.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter
from starlette.responses import JSONResponse, Response
from vllm import __version__ as vllm_version
from vllm.entrypoints.openai.chat_completion import api_router as chat_router
from vllm.entrypoints.openai.chat_completion import protocol as chat
from vllm.entrypoints.openai.completion import api_router as completion_router
from vllm.entrypoints.openai.completion import protocol as completion
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, UsageInfo
from vllm.entrypoints.serve.utils.api_utils import load_aware_call, with_cancellation
from vllm.entrypoints.serve.utils.orca_metrics import metrics_header
from vllm.exceptions import GenerationError, VLLMError
from vllm.sampling_params import RequestOutputKind

from tokenwire._types.errors import TokenwireError
from tokenwire.vllm import _fallback
from tokenwire.vllm._answer import Answer, ChoiceFailedError, prompt_details, unwritable, whole_body
from tokenwire.vllm._outbox import Outbox
from tokenwire.vllm._output_hook import OutputHook, is_checked
from tokenwire.vllm._plugin import logger
from tokenwire.vllm._rendering import render
from tokenwire.vllm._server import Api, Server
from tokenwire.vllm._stream import EventStream
from tokenwire.vllm._tuning import tune

_ANSWERED = Counter("tokenwire:requests", "Requests that tokenwire has answered.", ["api"])
_FALLBACKS = Counter(
    "tokenwire:fallbacks", "Requests that were left to vLLM's own handler.", ["api", "reason"]
)


@dataclass(frozen=True)
class _Route:
    """Where vLLM keeps its own parts for one API."""

    api: Api
    path: str
    router: Any
    serving: str
    method: str
    blank: Callable[[], Any]


def _blank_chat() -> Any:
    message = chat.ChatMessage(role="assistant")
    choice = chat.ChatCompletionResponseChoice(index=0, message=message)
    return chat.ChatCompletionResponse(model="", choices=[choice], usage=UsageInfo())


def _blank_completion() -> Any:
    choice = completion.CompletionResponseChoice(index=0, text="")
    return completion.CompletionResponse(model="", choices=[choice], usage=UsageInfo())


_ROUTES = (
    _Route(
        "chat",
        "/v1/chat/completions",
        chat_router.router,
        "openai_serving_chat",
        "create_chat_completion",
        _blank_chat,
    ),
    _Route(
        "completions",
        "/v1/completions",
        completion_router.router,
        "openai_serving_completion",
        "create_completion",
        _blank_completion,
    ),
)


def attach(app: Any) -> None:
    """Adds the routes, which vLLM then puts in place of its own."""
    for route in _ROUTES:
        stock = next(each for each in route.router.routes if each.path == route.path)
        app.add_api_route(
            route.path,
            _endpoint(route, inspect.unwrap(stock.endpoint)),
            methods=stock.methods,
            dependencies=stock.dependencies,
            responses=stock.responses,
            response_model=stock.response_model,
            response_class=stock.response_class,
            openapi_extra=stock.openapi_extra,
        )


def start(engine: Any, state: Any, args: Any) -> Server:
    """Reads the server's settings, and hooks its engine if this version allows."""
    serving = state.openai_serving_chat
    server = Server(engine, args, serving and serving.parser_cls, vllm_version)
    wants_hook = os.environ.get("TOKENWIRE_VLLM_TAP") != "0" and None in server.fallbacks.values()
    if wants_hook and is_checked(vllm_version) and hasattr(engine, "output_processor"):
        from vllm import envs
        from vllm.v1.engine import FinishReason

        server.hook = OutputHook(engine.output_processor, FinishReason.STOP)
        tune(engine, envs)
    return server


def _endpoint(route: _Route, stock_handler: Any) -> Any:
    blank = route.blank().model_dump()
    traced: set[type] = set()

    async def recover(error: Exception, request: Any, raw_request: Any) -> Any:
        """Leaves a request to vLLM, after an exception that came before it was submitted."""
        is_ours = True
        try:
            return await stock_handler(request, raw_request)
        except Exception as again:
            # vLLM refuses some bad requests with a plain exception, such as a template's.
            is_ours = type(again) is not type(error)
            raise
        finally:
            if is_ours:
                _FALLBACKS.labels(route.api, "exception").inc()
                trace = None if type(error) in traced else error
                traced.add(type(error))
                logger.warning("tokenwire left a request to vLLM after %r", error, exc_info=trace)

    # FastAPI reads the request's model from the signature of the wrapped handler.
    @functools.wraps(stock_handler)
    async def endpoint(request: Any, raw_request: Any) -> Any:
        try:
            outcome = await _prepare(route, blank, request, raw_request)
        except VLLMError:
            raise  # This is vLLM's own refusal, which its handler would only repeat.
        except Exception as error:
            return await recover(error, request, raw_request)
        if isinstance(outcome, str):
            _FALLBACKS.labels(route.api, outcome).inc()
            return await stock_handler(request, raw_request)
        return outcome if isinstance(outcome, Response) else await outcome()

    return with_cancellation(load_aware_call(endpoint))


async def _prepare(
    route: _Route, blank: dict[str, Any], request: Any, raw_request: Any
) -> Response | Callable[[], Awaitable[Response]] | str:
    """The response, a function that makes it, or the reason to leave the request to vLLM.

    Nothing is submitted here, so vLLM's handler can still take over from any exception.
    """
    state = raw_request.app.state
    server: Server | None = state.tokenwire
    if server is None:
        return "start_up"
    serving = getattr(state, route.serving)
    if serving is None:
        return "unsupported_api"
    reason = server.fallbacks[route.api] or _fallback.for_request(request)
    if reason is None and route.api == "chat":
        reason = _fallback.for_chat(request, serving)
    if reason is not None:
        return reason

    result, submissions = await render(serving, route.method, request, raw_request)
    if isinstance(result, ErrorResponse):
        return JSONResponse(result.model_dump(), result.error.code)
    if not submissions or any(
        each.prompt["type"] not in ("token", "multimodal") for each in submissions
    ):
        return "prompt_type"
    if server.stops_in_dropped_token(route.api, submissions[0]):
        return "stop_in_special_token"
    metadata = raw_request.state.request_metadata
    try:
        generator = server.generator(route.api, request, serving, submissions, metadata.request_id)
    except (TokenwireError, ValueError):
        return "limits"

    stream, hook = bool(request.stream), server.hook
    answer = Answer(
        generator,
        submissions,
        Outbox(state.tokenwire_backlog_bytes),
        stream=stream,
        has_stop_strings=bool(submissions[0].params.stop),
    )
    for submission in submissions:
        _take_over(submission.params, stream, is_hooked=hook is not None)
    ending = _Ending(answer, serving, metadata, route.api)
    submit = functools.partial(answer.start, server.engine, hook)

    async def whole() -> Response:
        try:
            submit()
            await answer.outbox.take()
        finally:
            answer.abandon()
        load_format = raw_request.headers.get("endpoint-load-metrics-format", "")
        return _EncodedJSON(ending.body(blank), headers=metrics_header(load_format))

    _ANSWERED.labels(route.api).inc()
    return EventStream(answer, submit, ending.last_frames, server.keep_alive) if stream else whole


def _take_over(params: Any, stream: bool, is_hooked: bool) -> None:
    """Spares vLLM the work on a prompt's output that tokenwire does."""
    in_pieces = stream and not is_hooked
    params.output_kind = RequestOutputKind.DELTA if in_pieces else RequestOutputKind.FINAL_ONLY
    params.flat_logprobs = True
    # Without the hook, only vLLM can end one choice at a stop string and count it as stopped.
    if is_hooked or not params.stop:
        params.detokenize, params.stop = False, []


class _EncodedJSON(JSONResponse):
    """vLLM's load tracking knows a whole response by this base class."""

    def render(self, content: bytes) -> bytes:
        return content


@dataclass(slots=True)
class _Ending:
    """Writes the end of an answer whose outbox has closed."""

    answer: Answer
    serving: Any
    metadata: Any
    api: Api

    def last_frames(self) -> bytes:
        generator = self.answer.generator
        if (error := self._error()) is None:
            self._settle_usage()
            return generator.close()
        if not isinstance(error, (GenerationError, ConnectionAbortedError)):
            logger.error("Request %s failed.", generator.id, exc_info=error)
        report = self.serving.create_error_response(error).error
        return generator.error(
            report.message, type=report.type, code=report.code, param=report.param
        )

    def body(self, blank: dict[str, Any]) -> bytes:
        if error := self._error():
            raise error
        usage = self._settle_usage()
        try:
            return whole_body(self.answer.generator.response(), blank, usage.model_dump())
        except TokenwireError as error:
            raise unwritable(error) from error

    def _error(self) -> BaseException | None:
        if not isinstance(self.answer.error, ChoiceFailedError):
            return self.answer.error
        logger.error("The engine failed to generate request %s.", self.answer.generator.id)
        error: Exception = GenerationError("Internal server error")
        return error

    def _settle_usage(self) -> Any:
        """Completes the usage, and leaves it where users' middleware looks for it."""
        generator = self.answer.generator
        if self.serving.enable_prompt_tokens_details and (
            details := prompt_details(self.answer, self.api == "chat")
        ):
            generator.update(usage={"prompt_tokens_details": details})
        usage = self.metadata.final_usage_info = UsageInfo(**generator.usage.to_dict())
        return usage
