"""The routes, built from vLLM's own.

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
from vllm.entrypoints.serve.engine.protocol import ErrorResponse, UsageInfo
from vllm.entrypoints.serve.utils.api_utils import load_aware_call, with_cancellation
from vllm.entrypoints.serve.utils.orca_metrics import metrics_header
from vllm.exceptions import GenerationError, VLLMError
from vllm.sampling_params import RequestOutputKind

from tokenwire._types.errors import TokenwireError
from tokenwire.vllm._answer import Answer, ChoiceFailedError, unwritable
from tokenwire.vllm._apis import Chat, Completions, Messages, Responses, Route
from tokenwire.vllm._outbox import Outbox
from tokenwire.vllm._output_hook import OutputHook, is_checked
from tokenwire.vllm._rendering import Rendered
from tokenwire.vllm._server import Server, logger
from tokenwire.vllm._stream import EventStream
from tokenwire.vllm._tuning import tune

_ANSWERED = Counter("tokenwire:requests", "Requests that tokenwire has answered.", ["api"])
_FALLBACKS = Counter(
    "tokenwire:fallbacks", "Requests that were left to vLLM's own handler.", ["api", "reason"]
)


def attach(app: Any) -> None:
    """Adds the routes, which vLLM then puts in place of its own."""
    for route in (Chat(), Completions(), Messages(), Responses()):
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


def _endpoint(route: Route, stock_handler: Any) -> Any:
    traced: set[type] = set()

    async def recover(error: Exception, request: Any, raw_request: Any) -> Any:
        """Leaves a request to vLLM, after an exception that came before it was submitted."""
        is_ours = True
        try:
            response = await stock_handler(request, raw_request)
            # The handler of Messages makes a response of any exception.
            is_ours = response.status_code < 400
            return response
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
            outcome = await _prepare(route, request, raw_request)
        except VLLMError as error:
            # This is vLLM's own refusal, which its handler would only repeat.
            return route.failure(error)
        except Exception as error:
            return await recover(error, request, raw_request)
        if isinstance(outcome, str):
            _FALLBACKS.labels(route.api, outcome).inc()
            return await stock_handler(request, raw_request)
        return outcome if isinstance(outcome, Response) else await outcome()

    return with_cancellation(load_aware_call(endpoint))


async def _prepare(
    route: Route, request: Any, raw_request: Any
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
    if reason := server.fallbacks[route.api]:
        return reason
    stream = bool(request.stream)
    request = await route.convert(request, serving)
    if reason := route.fallback(request, serving):
        return reason

    rendered = await route.render(request, serving, raw_request)
    result, request, submissions = rendered
    if isinstance(result, ErrorResponse):
        return route.refusal(result)
    if not submissions or any(
        each.prompt["type"] not in ("token", "multimodal") for each in submissions
    ):
        return "prompt_type"
    if server.stops_in_dropped_token(route.api, request, submissions[0]):
        return "stop_in_special_token"
    metadata = raw_request.state.request_metadata
    calls = route.calls(request)
    try:
        generator = server.generator(
            route.api,
            request,
            serving,
            submissions,
            id=metadata.request_id,
            stream=stream,
            calls=calls,
        )
    except (TokenwireError, ValueError):
        return "limits"

    hook = server.hook
    answer = Answer(
        generator,
        submissions,
        Outbox(state.tokenwire_backlog_bytes),
        stream=stream,
        has_stop_strings=bool(submissions[0].params.stop),
        streams_transfers=route.streams_transfers,
    )
    route.introduce(answer, rendered, serving)
    for submission in submissions:
        _take_over(submission.params, stream, is_hooked=hook is not None)
    ending = _Ending(answer, route, rendered, serving, metadata)
    submit = functools.partial(answer.start, server.engine, hook)

    async def body() -> bytes:
        try:
            submit()
            await answer.outbox.take()
        finally:
            answer.abandon()
        return ending.body()

    async def whole() -> Response:
        try:
            # If this fails, a server that has prefilled the prompt is told to free its blocks.
            content = await serving._with_kv_transfer_rejection_cleanup(
                body(), request, raw_request
            )
        except Exception as error:
            return route.failure(error)
        load_format = raw_request.headers.get("endpoint-load-metrics-format", "")
        return _EncodedJSON(
            content, headers=metrics_header(load_format) if route.has_chunks else None
        )

    _ANSWERED.labels(route.api).inc()
    keep_alive = server.keep_alive if route.has_chunks else 0
    return EventStream(answer, submit, ending.last_frames, keep_alive) if stream else whole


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
    route: Route
    rendered: Rendered
    serving: Any
    metadata: Any

    def last_frames(self) -> bytes:
        generator = self.answer.generator
        if (error := self._error()) is None:
            self._settle_usage()
            if any(self.answer.transfers.values()):
                self.route.introduce(self.answer, self.rendered, self.serving)
            return generator.close()
        if not isinstance(error, (GenerationError, ConnectionAbortedError)):
            logger.error("Request %s failed.", generator.id, exc_info=error)
        report = self.serving.create_error_response(error).error
        return generator.error(
            report.message, type=report.type, code=report.code, param=report.param
        )

    def body(self) -> bytes:
        if error := self._error():
            raise error
        usage = self._settle_usage()
        try:
            return self.route.body(self.answer, self.rendered, self.serving, usage)
        except (TokenwireError, ValueError) as error:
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
        if additions := self.route.usage(self.answer, self.serving):
            generator.update(usage=additions)
        usage = UsageInfo(**generator.usage.to_dict())
        if self.route.api != "responses":
            self.metadata.final_usage_info = usage
        return usage
