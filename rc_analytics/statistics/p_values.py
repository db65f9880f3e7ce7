"""The p-value of paired outcomes, and its correction for having looked at many slices."""

import math
from collections.abc import Sequence


def mid_p_mcnemar(gained: int, lost: int) -> float:
    """The two-sided exact binomial test, with half weight on the count that was seen."""
    n, k = gained + lost, min(gained, lost)
    if gained == lost:
        return 1.0
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    term = math.exp(ways - n * math.log(2))
    tail = term / 2
    while k and term > tail * 1e-17:
        term *= k / (n - k + 1)
        tail += term
        k -= 1
    return min(2 * tail, 1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given. They hold however the tests are related."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(highest, 1.0)
    return adjusted
