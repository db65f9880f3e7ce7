"""`maximum_unstable_rate`: how many items may change their score from one pass to the next."""

import polars as pl

from rc_analytics.evidence.stability import GAP, SPREAD, UNSTABLE_SPREAD
from rc_analytics.gate.facts import GROUP, Facts
from rc_analytics.gate.judging import Ask, Measurement, Rule

NOT_MEASURED = "stability_not_measured"


def _unstable_rate(facts: Facts, ask: Ask) -> Measurement:
    """An item that was not measured may be unstable, so it can leave the rule open."""
    run, grouping = facts.run(), facts.grouping
    if not run.evidence.has_repeats:
        return Measurement(count=0, denominator=facts.size, doubt=NOT_MEASURED)

    def counted() -> dict[int, dict[str, int]]:
        scores = run.scores
        if grouping.groups is not None:
            groups = pl.DataFrame([grouping.lineup.ids, grouping.groups.alias(GROUP)])
            scores = scores.join(groups.lazy(), on="item_id")
        counts = {
            "measured": SPREAD.count(),
            "stable": (SPREAD <= UNSTABLE_SPREAD).sum(),
            "unstable": (
                GAP > UNSTABLE_SPREAD
            ).sum(),  # two scores apart suffice, whatever the rest
        }
        return grouping.figures(scores, counts)

    counts = grouping.once("stability", counted)[facts.group]
    least, most = counts["unstable"] / facts.size, 1 - counts["stable"] / facts.size
    is_open = counts["stable"] + counts["unstable"] < facts.size
    return Measurement(
        least,
        most,
        counts["unstable"],
        facts.size,
        NOT_MEASURED if is_open else None,
        worst_case_counts=least > ask.threshold or (ask.worst_case and counts["measured"] > 0),
    )


UNSTABLE_RATE = Rule("maximum_unstable_rate", _unstable_rate, "fraction", "maximum")
