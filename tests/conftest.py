"""Being here puts this folder on the import path, for `support`."""

# These need vLLM's environment, and `make test-vllm` names their folder.
collect_ignore = ["vllm"]
