"""Room for a socket a stream. The usual limit is 1,024 files, or 256 on macOS."""

import math
import sys
from contextlib import suppress

# Systems refuse a limit above a ceiling of their own, which may be below the hard limit.
_LIMITS = (1 << 20, 1 << 16, 10_240)


def allow_open_files() -> float:
    """Raises this process's limit as far as it may, and returns it."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return math.inf
    for limit in _LIMITS:
        wanted = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft
