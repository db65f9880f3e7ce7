"""What a set of cases can show, and how many cases a question needs."""

import math
from bisect import bisect_left
from statistics import NormalDist

from rc_analytics.statistics.intervals import CONFIDENCE, Difference
from rc_analytics.statistics.sample import Sample

POWER = 0.8
MAX_CASES = 10**12


def cases_to_detect(differences: Sample, change: float, confidence: float = CONFIDENCE) -> int:
    """The cases with which a true change of this size is found four times in five."""
    return math.ceil(_cases(differences, abs(change), confidence))


def detectable_change(differences: Sample, confidence: float = CONFIDENCE) -> float | None:
    """The smallest true change that this many cases find four times in five, if any."""
    steps = 10**8

    def is_found(step: int) -> bool:
        return step > 0 and _cases(differences, step / steps, confidence) <= differences.n

    step = bisect_left(range(steps), True, key=is_found)
    return step / steps if step < steps else None


def cases_for_margin(
    differences: Sample, margin: float, confidence: float = CONFIDENCE
) -> int | None:
    """The fewest cases like these whose one-sided lower bound is above `-margin`.

    None if no number would do, because the mean itself is not above it.
    """
    if differences.mean <= -margin:
        return None

    def is_enough(n: int) -> bool:
        if n < differences.n / differences.units:
            return False
        return Difference(differences.resized(n)).tail(-margin) < 1 - confidence

    cases = bisect_left(range(MAX_CASES), True, key=is_enough)
    return cases if cases < MAX_CASES else None


def _cases(differences: Sample, change: float, confidence: float) -> float:
    """(z + z_power)² variance / change², and never fewer than the interval itself asks for."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    reach = (z + NormalDist().inv_cdf(POWER)) ** 2
    items_per_draw = differences.n / differences.effective_n
    variance = differences.variance
    if differences.clusters and differences.units > 1:
        variance = differences.squared_error * differences.n
    if not differences.fractions:  # 0/1 scores cannot move by `change` with less variance than this
        variance = max(variance, change * (1 - change) * items_per_draw)
    return max(reach * variance / change**2, z**2 / change * items_per_draw)
