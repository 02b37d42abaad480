"""The endpoint plugin that vLLM loads for `VLLM_PLUGINS=tokenwire`. See docs/vllm.md.

Nothing here is public. vLLM checks, renders and samples a request, and tokenwire writes the answer.
Only `_routes`, `_apis` and `_prompts` import vLLM, and only the plugin's hooks import those.
"""

__all__: list[str] = []
