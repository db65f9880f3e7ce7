"""The cases whose score moved between a baseline and a candidate."""

from typing import Literal

import msgspec

from rc_analytics.analysis.pairing import Pair

MAX_CASES = 1_000

_STATUSES = ("regressed", "excluded", "fixed")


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
    """The worst `limit` cases, in the order of their ids."""
    # One case of each status is always asked for, since the rows carry the counts.
    moved = pair.sql("changed_cases", limit=max(limit, 1), malformed_is_miss=False)
    counts = dict(moved.select("status", "with_status").rows())
    cases = moved.head(limit).sort("item_id")
    return Changes(
        dict.fromkeys(_STATUSES, 0) | counts | {"total": pair.item_count},
        msgspec.convert(cases.to_dicts(), list[ChangedCase]),
        sum(counts.values()) - cases.height,
    )
