"""The rules. Each measures one figure; `judge` alone turns a figure into a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from msgspec import UNSET

from rc_analytics.engines import settled
from rc_analytics.evidence.measures import percentile
from rc_analytics.gate.decision import Status, Verdict
from rc_analytics.gate.facts import Facts

INCOMPLETE = "incomplete_quality_coverage"
COST_UNKNOWN = "measurement_comparability_not_established"
LATENCY_UNKNOWN = "measurement_provenance_not_established"


@dataclass(frozen=True)
class Measurement:
    """A figure that lies from `low` to `high`. The two are equal when nothing is missing."""

    low: float | None = None
    high: float | None = None
    count: int | None = None
    denominator: int | None = None
    doubt: str | None = None
    """The reason to give if the figure does not settle the rule."""
    worst_case_counts: bool = False
    """Whether bounds that are both on one side of the threshold settle the rule."""

    @classmethod
    def of(cls, value: float, count: int, denominator: int) -> "Measurement":
        return cls(value, value, count, denominator)


@dataclass(frozen=True)
class Rule:
    id: str
    measure: Callable[[Facts], Measurement]
    unit: str
    direction: Literal["minimum", "maximum"]
    needs_baseline: bool = False
    blocked: str = "invalid_candidate_evidence"
    """The reason to give when the evidence that it needs is not sound."""


def judge(rule: Rule, threshold: float, measured: Measurement) -> Verdict:
    status: Status = "indeterminate"
    observed = None
    low, high = (_figure(bound) for bound in (measured.low, measured.high))
    if low is not None and high is not None and (measured.worst_case_counts or not measured.doubt):
        is_floor = rule.direction == "minimum"
        worst, best = (low, high) if is_floor else (high, low)
        sign, limit = (1 if is_floor else -1), _figure(threshold) or 0
        if sign * worst >= sign * limit:
            status, observed = "pass", worst
        elif sign * best < sign * limit:
            status, observed = "fail", best
    reasons = {"pass": "requirement_met", "fail": "threshold_breached"}
    return Verdict(
        id=rule.id,
        status=status,
        reason=reasons.get(status) or measured.doubt or rule.blocked,
        observed=_finite(observed),
        threshold=threshold,
        count=measured.count,
        denominator=measured.denominator,
        unit=rule.unit,
        direction=rule.direction,
        bounds=UNSET if low == high else (_finite(low), _finite(high)),
    )


def _figure(value: float | None) -> float | None:
    return settled(value) if isinstance(value, float) else value


def _finite(value: float | None) -> float | None:
    return None if value == math.inf else value


def _items(facts: Facts) -> Measurement:
    counts = facts.candidate.counts
    if counts.errors == counts.items:
        return Measurement(count=0, denominator=counts.items, doubt="no_answered_items")
    return Measurement.of(counts.items, counts.items, counts.items)


def _error_rate(facts: Facts) -> Measurement:
    counts = facts.candidate.counts
    return Measurement.of(counts.errors / counts.items, counts.errors, counts.items)


def _ungraded_rate(facts: Facts) -> Measurement:
    counts = facts.candidate.counts
    return Measurement.of(counts.ungraded / counts.items, counts.ungraded, counts.items)


def _known_config(facts: Facts) -> Measurement:
    is_known = facts.candidate.run.candidate.configuration is not None
    return Measurement.of(is_known, int(is_known), 1)


def _quality(facts: Facts) -> Measurement:
    counts = facts.candidate.counts
    doubt = INCOMPLETE if counts.graded < counts.items else None
    return Measurement(counts.worst, counts.best, counts.graded, counts.items, doubt)


def _regression(facts: Facts) -> Measurement:
    population = facts.population
    doubt = INCOMPLETE if population.excluded else None
    return Measurement(*facts.regression_bounds, population.paired, population.required, doubt)


def _cost_increase(facts: Facts) -> Measurement:
    """Per answer, so that failing saves nothing. An unpriced error may be as dear as any call."""
    head, base = facts.candidate.spend, facts.baseline.spend
    if head.per_answer is None or base.per_answer is None:
        return Measurement(doubt=COST_UNKNOWN)
    dearest = max(head.dearest or 0, base.dearest or 0)
    head_most, base_most = (
        (s.known + s.unpriced_errors * dearest) / s.answers for s in (head, base)
    )
    return Measurement(
        _percent_above(head.per_answer, base_most),
        _percent_above(head_most, base.per_answer),
        head.calls - head.unpriced_errors,
        head.calls,
        COST_UNKNOWN,
        worst_case_counts=True,
    )


def _percent_above(cost: float, baseline: float) -> float:
    if not baseline:
        return math.inf if cost else 0.0
    return round((cost / baseline - 1) * 100, 7)  # as exact as sums of costs are


def _p95_latency(facts: Facts) -> Measurement:
    """Over every call. An untimed error may have taken any time at all."""
    calls = facts.candidate.latencies
    if calls is None:
        return Measurement(doubt=LATENCY_UNKNOWN)
    low, high = (percentile(calls.fill_null(untimed), 95) for untimed in (0.0, math.inf))
    return Measurement(
        low, high, calls.count(), len(calls), LATENCY_UNKNOWN, worst_case_counts=True
    )


RULES = (
    Rule("minimum_items", _items, "items", "minimum"),
    Rule("maximum_error_rate", _error_rate, "fraction", "maximum"),
    Rule("maximum_ungraded_rate", _ungraded_rate, "fraction", "maximum"),
    Rule("require_known_config", _known_config, "boolean", "minimum"),
    Rule("quality.minimum", _quality, "fraction", "minimum"),
    Rule(
        "quality.maximum_regression",
        _regression,
        "fraction",
        "maximum",
        True,
        "incompatible_evidence",
    ),
    Rule("cost.maximum_increase_percent", _cost_increase, "percent", "maximum", True, COST_UNKNOWN),
    Rule("latency.p95_max_ms", _p95_latency, "milliseconds", "maximum", False, LATENCY_UNKNOWN),
)
