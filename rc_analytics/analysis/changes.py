"""The cases whose score moved between a baseline and a candidate."""

from typing import Literal

import msgspec
import polars as pl

from rc_analytics.analysis.pairing import Pair, Run
from rc_analytics.engines import PLACES

MAX_CASES = 1_000

_STATUSES = ("regressed", "excluded", "fixed")
"""In the order in which they keep their place in a list that is cut short."""


class ChangedCase(msgspec.Struct, frozen=True):
    item_id: str
    status: Literal["regressed", "fixed", "excluded"]
    reason: str | None
    baseline_quality: float | None
    candidate_quality: float | None
    baseline_output: str | None
    candidate_output: str | None


class Changes(msgspec.Struct, frozen=True):
    counts: dict[str, int]
    cases: list[ChangedCase]
    omitted: int
    """Cases that are counted and not listed."""


def changed_cases(pair: Pair, limit: int = MAX_CASES) -> Changes:
    change = (pl.col("quality") - pl.col("baseline_quality")).round(PLACES)
    status = (
        pl.when(change.is_null())
        .then(pl.lit("excluded"))
        .when(change < 0)
        .then(pl.lit("regressed"))
        .otherwise(pl.lit("fixed"))
    )
    moved = (
        pair.scores.filter(change.ne_missing(0))
        .select("item_id", "baseline_quality", candidate_quality="quality", status=status)
        .cast({"status": pl.Enum(_STATUSES)})
        .collect()
    )
    counts = dict.fromkeys(_STATUSES, 0) | dict(moved["status"].value_counts().rows())
    listed = moved.bottom_k(limit, by=["status", "item_id"])
    for side, run in (("candidate", pair.candidate), ("baseline", pair.baseline)):
        listed = listed.join(_replies(run, listed["item_id"], side), on="item_id")
    cause = pl.coalesce("candidate_error", "baseline_error", pl.lit("ungraded"))
    cases = listed.with_columns(reason=pl.when(pl.col("status") == "excluded").then(cause))
    return Changes(
        counts | {"total": pair.candidate.evidence.item_count},
        msgspec.convert(cases.sort("item_id").to_dicts(), list[ChangedCase]),
        moved.height - cases.height,
    )


def _replies(run: Run, ids: pl.Series, side: str) -> pl.DataFrame:
    """Each item's output and error, from its worst pass."""
    return (
        run.receipts.filter(pl.col("item_id").is_in(ids.implode()))
        .sort(pl.col("error").is_null(), "quality", "repeat")
        .unique("item_id", keep="first")
        .select("item_id", pl.col("output", "error").name.prefix(f"{side}_"))
        .collect()
    )
