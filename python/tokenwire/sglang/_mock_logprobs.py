"""The made-up logprobs of Dynamo's mocker, which depend on the token id alone.

Rows are neither sorted nor normalized, and may leave the vocabulary.
"""

_LAST_ID = 2**32 - 1


def logprob(token: int) -> float:
    return -0.1 * (token % 10 + 1)


def alternatives(token: int, count: int) -> list[tuple[int, float]]:
    """Pairs of id and logprob, starting with `token` itself."""
    candidates = (min(token + rank, _LAST_ID) for rank in range(count))
    return [(each, logprob(each) - rank * 0.01) for rank, each in enumerate(candidates)]
