"""What repeated passes show, as a table under the ranking."""

from collections.abc import Callable
from functools import partial

from rc_analytics.evidence.ranking import Standing
from rc_analytics.evidence.stability import UNSTABLE_SPREAD
from rc_analytics.render import figures
from rc_analytics.render.document import Block, Bullets, Line, Table, Verbatim

_NOT_MEASURED = "not measured"


def stability_report(standings: list[Standing]) -> list[Block]:
    """Aggregates only: candidates' ids are the only user's text in it."""
    columns: dict[str, Callable[[Standing], str]] = {
        "unstable items": _unstable,
        "run-to-run deviation": _deviation,
    }
    notes: list[Line] = [
        f"An item is unstable if two of its passes score more than {UNSTABLE_SPREAD} apart."
    ]
    # Candidates are compared at one k. A metric that never gives 1 has no passes to count.
    if any(any((s.pass_at_k or {}).values()) for s in standings):
        k = max(set.intersection(*(set(s.pass_at_k) for s in standings if s.pass_at_k)), key=int)
        columns[f"pass@{k}"] = partial(_chance, "pass_at_k", k)
        columns[f"pass^{k}"] = partial(_chance, "pass_hat_k", k)
        notes.append(
            f"pass@{k} is the chance that any of {k} tries scores 1; pass^{k}, that all do."
        )
    for standing in standings:
        if lacking := standing.n_items - standing.stability_scored_n:
            why = "for a single pass, a missing score or a reused result"
            items = figures.counted(lacking, "item")
            notes.append([Verbatim(standing.candidate_id), f" has {items} not measured, {why}."])
    rows: list[list[Line]] = [
        [Verbatim(s.candidate_id), *(cell(s) for cell in columns.values())] for s in standings
    ]
    return [Table(["candidate", *columns], rows, numeric=list(columns)), Bullets(notes)]


def _unstable(standing: Standing) -> str:
    if standing.unstable_items is None:
        return _NOT_MEASURED
    return f"{standing.unstable_items:,}/{standing.stability_scored_n:,}"


def _deviation(standing: Standing) -> str:
    value = standing.quality_stdev
    return _NOT_MEASURED if value is None else figures.score(value)


def _chance(field: str, k: str, standing: Standing) -> str:
    chances = getattr(standing, field)
    return figures.score(chances[k]) if chances else _NOT_MEASURED
