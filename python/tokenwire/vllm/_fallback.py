"""Decides which requests go to vLLM's own handler.

Each function returns a reason, or `None` if tokenwire can answer. Reasons become a Prometheus
label, so they are names from vLLM's code or ours, and never a client's text.
"""

from __future__ import annotations

from typing import Any

from tokenwire._native import DeltaGenerator
from tokenwire.protocol import ParsingOptions

# The fields that only shape the prompt or the sampling, and those whose effect on the answer we
# reproduce. Listing these, and not the others, keeps a later vLLM's new fields from being ignored.
_REPRODUCED = frozenset(
    """
    add_generation_prompt add_special_tokens allowed_token_ids bad_words cache_salt chat_template
    chat_template_kwargs continue_final_message documents ec_transfer_params frequency_penalty
    ignore_eos include_reasoning include_stop_str_in_output kv_transfer_params length_penalty
    logit_bias logprobs max_completion_tokens max_tokens media_io_kwargs messages min_p min_tokens
    mm_processor_kwargs model n parallel_tool_calls presence_penalty priority prompt
    reasoning_effort repetition_detection repetition_penalty request_id response_format
    return_token_ids return_tokens_as_token_ids seed session_id skip_special_tokens stop
    stop_token_ids stream stream_interval stream_options structured_outputs suffix temperature
    thinking_token_budget tool_choice tools top_k top_logprobs top_p truncate_prompt_tokens
    truncation_side user vllm_xargs watermarking

    include input instructions max_output_tokens max_tool_calls metadata prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier store text
    truncation
    """.split()  # noqa: SIM905
)

# The types of the tools that vLLM can run itself.
_BUILT_IN_TOOLS = frozenset({"code_interpreter", "container", "mcp", "web_search_preview"})

# The server's options that add to every answer, or that need vLLM to see each token.
_SERVER_OPTIONS = (
    "enable_log_outputs",
    "enable_per_request_metrics",
    "enable_return_routed_experts",
    "per_request_spec_decode_metrics",
    "return_sampling_mask",
)


def for_server(args: Any, model_config: Any) -> str | None:
    """Why no request to this server can be answered."""
    for name in _SERVER_OPTIONS:
        if getattr(args, name, None) not in (None, False, "none"):
            return name
    return "encoder_decoder" if model_config.is_encoder_decoder else None


def for_parsers(args: Any, model_config: Any, parsing: ParsingOptions) -> str | None:
    """Why only completions can be answered."""
    # vLLM gives these models a renderer and a parser of their own, whatever the flags say.
    if model_config.hf_config.model_type == "gpt_oss":
        return "harmony"
    # A plugin may register its parser under a name that we know.
    if parsing.tool_call_parser and args.tool_parser_plugin:
        return "tool_parser_plugin"
    if parsing.reasoning_parser and getattr(args, "reasoning_parser_plugin", None):
        return "reasoning_parser_plugin"
    try:
        DeltaGenerator("", parsing=parsing)
    except ValueError:
        return "unknown_parser"
    return None


def for_request(request: Any) -> str | None:
    """The first field of a request that asks for what we do not write."""
    declared = type(request).model_fields
    for name in sorted(request.model_fields_set - _REPRODUCED):
        # vLLM ignores the fields that it does not declare.
        if name in declared and getattr(request, name) not in (None, declared[name].default):
            return str(name)
    if -1 in (getattr(request, "logprobs", None), getattr(request, "top_logprobs", None)):
        return "all_logprobs"
    return None


def for_chat(request: Any, serving: Any) -> str | None:
    """Like `for_request`, for what only chat has."""
    if request.logprobs and request.top_logprobs is None:
        return "top_logprobs"
    if not request.messages or serving.get_chat_request_role(request) != "assistant":
        return "role"
    return _for_switches(request, serving)


def for_responses(request: Any, serving: Any) -> str | None:
    """Like `for_request`, for what only Responses has."""
    if request.store and serving.enable_store:
        return "store"
    if any(tool.type in _BUILT_IN_TOOLS for tool in request.tools):
        return "built_in_tools"
    if request.is_include_output_logprobs():
        return "logprobs"
    choice = request.tool_choice
    if not isinstance(choice, str) and choice.type not in ("function", "custom"):
        return "tool_choice"
    return _for_switches(request, serving)


def _for_switches(request: Any, serving: Any) -> str | None:
    switches = serving._effective_chat_template_kwargs(request)
    return "force_nonempty_content" if switches.get("force_nonempty_content") else None
