"""The reports of `rca check` and `rca verify`."""

from collections.abc import Iterator, Sequence

from msgspec import UNSET

from rc_analytics.analysis.changes import Changes
from rc_analytics.gate.decision import Decision, Verdict
from rc_analytics.render import figures
from rc_analytics.render.document import Block, Bullets, Heading, Line, Paragraph, Table, Verbatim
from rc_analytics.render.lines import explained, id_list
from rc_analytics.render.reasons import REASONS
from rc_analytics.scoring.verify import Verification

_OUTPUT_SHOWN = 60
_UNITS = {"percent": "%", "milliseconds": " ms"}


def decision_report(decision: Decision) -> list[Block]:
    subject: list[str | Verbatim] = [Verbatim(decision.candidate.candidate_id)]
    if decision.baseline:
        subject += [" against ", Verbatim(decision.baseline.candidate_id)]
    return [
        Heading([f"Check: {decision.status} (exit {decision.exit_code}) for ", *subject]),
        rules_table(decision.rules),
        Bullets([*bounds_notes(decision.rules), *_evidence_notes(decision)]),
        *(_changes(decision.changed) if decision.changed else []),
    ]


def rules_table(verdicts: Sequence[Verdict]) -> Table:
    rows: list[list[Line]] = [
        [
            Verbatim(verdict.id),
            verdict.status,
            _figure(verdict.observed, verdict),
            _requirement(verdict),
            _counts(verdict),
            [REASONS.get(verdict.reason, ""), " (", Verbatim(verdict.reason), ")"],
        ]
        for verdict in verdicts
    ]
    headers = ["rule", "status", "observed", "required", "count", "reason"]
    return Table(headers, rows, numeric=["observed", "required", "count"])


def bounds_notes(verdicts: Sequence[Verdict]) -> Iterator[Line]:
    for verdict in verdicts:
        if verdict.bounds is UNSET or verdict.threshold is None:
            continue
        low, high = verdict.bounds
        span = f"from {_figure(low, verdict)} " + (
            "up" if high is None else f"to {_figure(high, verdict)}"
        )
        is_floor = verdict.direction == "minimum"
        best = high if is_floor else low
        is_lost = best is not None and (
            best < verdict.threshold if is_floor else best > verdict.threshold
        )
        outlook = " Even the best case fails." * is_lost
        yield [Verbatim(verdict.id), f": with what is missing, it could be {span}.{outlook}"]


def verification_report(verification: Verification) -> list[Block]:
    receipts = figures.counted(verification.receipts, "receipt")
    notes: list[Line] = [
        [
            *((Verbatim(flaw.candidate_id), ": ") if flaw.candidate_id else ()),
            *explained(flaw.code, flaw.detail),
        ]
        for flaw in verification.flaws
    ]
    if verification.rescored and verification.verified:
        metrics = Verbatim(", ".join(verification.rescored))
        notes.append(
            [f"The digests agree, and {receipts} score the same again with ", metrics, "."]
        )
    if verification.not_rescored:
        metrics = Verbatim(", ".join(verification.not_rescored))
        notes.append([metrics, " cannot be computed here, so those scores were not checked."])
    status = "verified" if verification.verified else "failed"
    return [Heading(f"Verify: {status} (exit {verification.exit_code})"), Bullets(notes)]


def _figure(value: float | None, verdict: Verdict) -> str:
    if value is None or isinstance(value, bool):
        return "-" if value is None else str(value).lower()
    # A figure that missed its threshold narrowly must not be rounded onto it.
    is_blurred = figures.plain(value) == figures.plain(verdict.threshold or 0)
    return figures.plain(value, 15 if is_blurred else 6) + _UNITS.get(verdict.unit or "", "")


def _requirement(verdict: Verdict) -> str:
    is_number = verdict.threshold is not None and verdict.unit != "boolean"
    sign = {"minimum": ">= ", "maximum": "<= "}.get(verdict.direction or "", "")
    return sign * is_number + _figure(verdict.threshold, verdict)


def _counts(verdict: Verdict) -> str:
    return "/".join(f"{n:,}" for n in (verdict.count, verdict.denominator) if n is not None) or "-"


def _evidence_notes(decision: Decision) -> Iterator[Line]:
    for issue in decision.evidence_issues:
        whose = "" if issue.side == "both" else f"The {issue.side}: "
        yield [whose, *explained(issue.code, issue.detail)]
    if differences := decision.item_differences:
        groups = {
            "only in the candidate": differences.only_in_candidate,
            "only in the baseline": differences.only_in_baseline,
            **{f"with another {column}": ids for column, ids in differences.changed.items()},
        }
        for how, ids in groups.items():
            if ids.count:
                yield [
                    f"{figures.counted(ids.count, 'item')} {how}: ",
                    *id_list(ids.item_ids, ids.count),
                ]
    if (population := decision.population) and population.excluded:
        ids_shown = id_list(population.excluded_item_ids, population.excluded)
        yield [f"No score for {figures.counted(population.excluded, 'item')}: ", *ids_shown]


def _changes(changes: Changes) -> list[Block]:
    counts = ", ".join(
        f"{changes.counts[kind]:,} {kind}" for kind in ("regressed", "fixed", "excluded")
    )
    rows: list[list[Line]] = [
        [
            Verbatim(case.item_id),
            [case.status, *((": ", Verbatim(case.reason, _OUTPUT_SHOWN)) if case.reason else ())],
            figures.score(case.baseline_quality),
            figures.score(case.candidate_quality),
            Verbatim(case.baseline_output or "", _OUTPUT_SHOWN),
            Verbatim(case.candidate_output or "", _OUTPUT_SHOWN),
        ]
        for case in changes.cases
    ]
    headers = ["item", "change", "before", "after", "baseline output", "candidate output"]
    rest = f"{changes.omitted:,} more are not listed. Raise --max-cases to see them."
    return [
        Heading(f"Changed cases: {counts}, of {changes.counts['total']:,}"),
        Table(headers, rows, numeric=["before", "after"]),
        Paragraph(rest if changes.omitted else ""),
    ]
