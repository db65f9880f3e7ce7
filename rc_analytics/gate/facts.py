"""The figures that rules read. Each is computed once, and only if a rule asks for it."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rc_analytics.analysis.pairing import Ids, Run
from rc_analytics.engines import exact_sum, settled
from rc_analytics.evidence.measures import ANSWERED, Spend
from rc_analytics.gate.decision import Population


@dataclass(frozen=True)
class Counts:
    items: int
    errors: int
    ungraded: int
    worst_sum: float
    best_sum: float

    @property
    def graded(self) -> int:
        return self.items - self.errors - self.ungraded

    @property
    def worst(self) -> float:
        """The mean over all items if every missing score were 0."""
        return self.worst_sum / self.items

    @property
    def best(self) -> float:
        return self.best_sum / self.items


@dataclass(frozen=True)
class RunFacts:
    run: Run

    @cached_property
    def counts(self) -> Counts:
        status = pl.col("status")
        figures = self.run.scores.select(
            items=pl.len(),
            errors=(status == "error").sum(),
            ungraded=(status == "ungraded").sum(),
            worst_sum=exact_sum(pl.col("quality_worst")),
            best_sum=exact_sum(pl.col("quality_best")),
        )
        return Counts(**figures.collect().row(0, named=True))

    @cached_property
    def unscored_ids(self) -> pl.Series:
        if self.counts.graded == self.counts.items:
            return pl.Series("item_id", dtype=pl.String)
        return (
            self.run.scores.filter(pl.col("quality").is_null())
            .select("item_id")
            .collect()
            .to_series()
        )

    @cached_property
    def spend(self) -> Spend:
        return Spend(**self.run.receipts.select(**Spend.aggregates()).collect().row(0, named=True))

    @cached_property
    def latencies(self) -> pl.Series | None:
        """Every call's latency, null for an untimed error. None if an answer was not timed."""
        calls = self.run.receipts.select("latency_ms", answered=ANSWERED).collect()
        answers = calls["latency_ms"].filter(calls["answered"])
        return None if answers.is_empty() or answers.has_nulls() else calls["latency_ms"]


@dataclass(frozen=True)
class Facts:
    """With no baseline, the candidate stands for both sides."""

    candidate: RunFacts
    baseline: RunFacts

    @cached_property
    def population(self) -> Population:
        """Who has a score on both sides. The two runs must have the same items."""
        head, base = self.candidate.counts, self.baseline.counts
        excluded = Ids.of(
            pl.concat([self.candidate.unscored_ids, self.baseline.unscored_ids]).unique()
        )
        return Population(
            required=head.items,
            candidate=head.items,
            paired=head.items - excluded.count,
            excluded=excluded.count,
            excluded_item_ids=excluded.item_ids,
            coverage_complete=not excluded.count,
            candidate_errors=head.errors,
            candidate_ungraded=head.ungraded,
            baseline_errors=base.errors,
            baseline_ungraded=base.ungraded,
        )

    @property
    def regression_bounds(self) -> tuple[float, float]:
        """The least and most that the mean can have dropped. Equal when no score is missing."""
        head, base = self.candidate.counts, self.baseline.counts
        return settled(base.worst - head.best), settled(base.best - head.worst)
