"""SGLang's native `/generate` protocol. See docs/sglang.md.

Attributes:
    MAX_TOP_LOGPROBS: The most alternatives that `LogprobOptions` may ask for.
"""

from tokenwire._native import StreamReader
from tokenwire._types.pickling import publish as _publish
from tokenwire.sglang._metadata import MAX_TOP_LOGPROBS, LogprobOptions, ResponseMetadata

__all__ = ["MAX_TOP_LOGPROBS", "LogprobOptions", "ResponseMetadata", "StreamReader"]

_publish(__name__)
