"""The endpoint plugin that vLLM loads for `VLLM_PLUGINS=tokenwire`. See docs/vllm.md.

Nothing here is public. vLLM checks, renders and samples a request, and tokenwire writes the answer.
Only `_routes` imports vLLM, and only the plugin's hooks import that.
"""

__all__: list[str] = []
