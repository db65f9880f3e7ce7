"""A candidate beside its baseline: whether the two can be compared, and their paired scores."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import polars as pl

from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.evidence import Candidate, Evidence
from rc_analytics.evidence.manifest import Flaw

MAX_IDS = 100

_ID_FLAGS = {"candidate": "--candidate-id", "baseline": "--baseline-candidate-id"}


class Ids(msgspec.Struct, frozen=True):
    """The first item ids in text order, and how many there are in all."""

    count: int
    item_ids: list[str]

    @classmethod
    def of(cls, ids: pl.Series) -> "Ids":
        return cls(len(ids), ids.bottom_k(MAX_IDS).sort().to_list())


@dataclass(frozen=True)
class Run:
    """One candidate's part of some evidence."""

    evidence: Evidence
    candidate: Candidate

    @classmethod
    def select(cls, evidence: Evidence, candidate_id: str | None, role: str) -> "Run":
        roster = evidence.roster
        if candidate_id is None and len(roster) == 1:
            [candidate_id] = roster
        if candidate_id in roster:
            return cls(evidence, roster[candidate_id])
        place = evidence.source.path if evidence.source else f"the {role}'s evidence"
        fix = f"choose one of {listing(roster)} with {_ID_FLAGS[role]}"
        if candidate_id is None:
            problem, code = f"there are {len(roster)} candidates", f"ambiguous_{role}_candidate"
        else:
            problem, code = (
                f"there is no candidate {quoted(candidate_id)}",
                f"{role}_candidate_not_found",
            )
        raise InputError(place, problem, fix, code)

    @property
    def scores(self) -> pl.LazyFrame:
        return self.evidence.scores.filter(candidate_id=self.candidate.candidate_id)

    @property
    def receipts(self) -> pl.LazyFrame:
        return self.evidence.receipts.filter(candidate_id=self.candidate.candidate_id)

    @property
    def flaws(self) -> list[Flaw]:
        own = (None, self.candidate.candidate_id)
        return [flaw for flaw in self.evidence.manifest.flaws if flaw.candidate_id in own]


class ItemDifferences(msgspec.Struct, frozen=True):
    only_in_candidate: Ids
    only_in_baseline: Ids
    changed: dict[str, Ids]
    """The shared items that differ, by the column in which they do."""


@dataclass(frozen=True)
class Pair:
    candidate: Run
    baseline: Run

    @cached_property
    def item_differences(self) -> ItemDifferences | None:
        """How the two sets of items differ, or None if they are the same in any order."""
        head, base = self.candidate.evidence, self.baseline.evidence
        if head.manifest.tables.items == base.manifest.tables.items:
            return None
        read = {*head.manifest.identity_columns, *base.manifest.identity_columns}
        columns = ["input", "reference", *sorted(read)]
        both = _fingerprints(head, columns).join(
            _fingerprints(base, columns), on="item_id", how="full", coalesce=True, suffix=" before"
        )
        differs = {name: pl.col(name) != pl.col(f"{name} before") for name in columns}
        is_new, is_gone = pl.col("input before").is_null(), pl.col("input").is_null()
        odd = both.filter(pl.any_horizontal(is_new, is_gone, *differs.values())).collect()
        if odd.is_empty():
            return None
        changed = {name: Ids.of(odd.filter(test)["item_id"]) for name, test in differs.items()}
        return ItemDifferences(
            Ids.of(odd.filter(is_new)["item_id"]),
            Ids.of(odd.filter(is_gone)["item_id"]),
            {name: ids for name, ids in changed.items() if ids.count},
        )

    @property
    def scores(self) -> pl.LazyFrame:
        """Each shared item's scores. The baseline's columns start with `baseline_`."""
        before = self.baseline.scores.select(
            "item_id", pl.exclude("item_id").name.prefix("baseline_")
        )
        return self.candidate.scores.join(before, on="item_id")


def _fingerprints(evidence: Evidence, columns: list[str]) -> pl.LazyFrame:
    """Each item's content as hashes, so that long texts are never held. They are not stored."""
    held = evidence.items.collect_schema()
    values = {name: pl.col(name) if name in held else pl.lit(None, pl.String) for name in columns}
    return evidence.items.select(
        "item_id", **{name: value.hash() for name, value in values.items()}
    )
