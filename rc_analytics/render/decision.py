"""The reports of `rca check` and `rca verify`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import UNSET

from rc_analytics.analysis.changes import Changes
from rc_analytics.gate.decision import Decision, Issue, Verdict
from rc_analytics.render import figures
from rc_analytics.render.document import (
    Block,
    Bullets,
    Heading,
    Line,
    Outcome,
    Paragraph,
    Table,
    Verbatim,
)
from rc_analytics.render.lines import Pieces, agreement_note, explained, id_list, with_code
from rc_analytics.scoring.verify import Verification

_STATUSES = {"fail": "failed", "indeterminate": "indeterminate", "pass": "passed"}
_UNITS = {"percent": "%", "milliseconds": " ms"}
_COUNTED = {"maximum_regressed_items": "regressed", "must_pass": "did not pass"}

_SLICE_RULES_SHOWN = 30
_OUTPUT_SHOWN = 28
_CASES_UNFOLDED = 10


def decision_report(decision: Decision) -> list[Block]:
    shown, unlisted = _chosen(decision.rules)
    return [
        Heading(
            [
                "Check: ",
                Outcome(decision.status),
                f" (exit {decision.exit_code}) for ",
                *subject(decision),
            ]
        ),
        Paragraph(agreement_note(decision.reference_source)),
        Bullets([*map(issue_note, decision.evidence_issues)]),
        rules_table(shown),
        Paragraph(
            f"{figures.counted(len(decision.rules), 'rule')}: {_tally(decision.rules)}." + unlisted
        ),
        Bullets([*bounds_notes(shown), *item_notes(decision)]),
        *_changes(decision),
    ]


def subject(decision: Decision) -> Pieces:
    candidate = Verbatim(decision.candidate.candidate_id)
    if decision.baseline is None:
        return [candidate]
    return [candidate, " against ", Verbatim(decision.baseline.candidate_id)]


def rules_table(verdicts: Sequence[Verdict]) -> Table:
    """Rules under their slices, which are named once each. Two columns would be too wide."""
    rows: list[list[Line]] = []
    above = None
    for verdict in verdicts:
        if verdict.slice not in (None, above):
            rows.append([["slice ", Verbatim(verdict.slice or "", 36)], "", "", "", ""])
        above = verdict.slice
        rule = Verbatim(verdict.id.removeprefix(f"slices[{verdict.slice}]."), 60)
        rows.append(
            [
                ["  ", rule] if verdict.slice else rule,
                Outcome(verdict.status),
                _figure(verdict.observed, verdict),
                _requirement(verdict),
                _counts(verdict),
            ]
        )
    headers = ["rule", "status", "observed", "required", "count"]
    return Table(headers, rows, numeric=headers[2:])


def bounds_notes(verdicts: Sequence[Verdict]) -> Iterator[Line]:
    """A note for each rule that did not pass, or that passed on its worst case."""
    plain: dict[str, list[str]] = {}
    for verdict in verdicts:
        if particulars := explanation(verdict):
            reason = [] if verdict.status == "pass" else [*explained(verdict.reason), ". "]
            yield [Verbatim(verdict.id), ": ", *reason, *particulars]
        elif verdict.status != "pass":
            plain.setdefault(verdict.reason, []).append(verdict.id)
    for code, ids in plain.items():
        yield [*id_list(ids, len(ids)), ": ", *explained(code), "."]


def measured(verdict: Verdict) -> str:
    """A rule's row, as a sentence."""
    return f"Observed {_figure(verdict.observed, verdict)}, required {_requirement(verdict)}."


def explanation(verdict: Verdict) -> Pieces:
    """What a rule's row cannot say, in sentences."""
    sentences: list[Pieces] = []
    if verdict.detail:
        sentences.append([Verbatim(verdict.detail, 1_000)])
    if verdict.item_ids and verdict.status != "pass":
        is_counted = verdict.kind in _COUNTED and verdict.observed is not None
        count = int(verdict.observed or 0) if is_counted else len(verdict.item_ids)
        lead = f"{count:,} {_COUNTED[verdict.kind]}: " if is_counted else "Among the items: "
        sentences.append([lead, *id_list(verdict.item_ids, count if is_counted else 0)])
    if verdict.bounds is not UNSET:
        sentences.append([_range(verdict, *verdict.bounds)])
    if verdict.interval and verdict.confidence:
        low, high = (_figure(bound, verdict) for bound in verdict.interval)
        sure = f"With {figures.plain(verdict.confidence * 100)}% confidence, the difference is"
        bound = f"at most {high}" if verdict.status == "fail" else f"at least {low}"
        sentences.append([f"{sure} {bound}"])
        if verdict.cases_needed:
            sentences.append(
                [f"About {verdict.cases_needed:,} cases like these would show the margin"]
            )
        elif verdict.reason == "insufficient_evidence":
            sentences.append(
                ["The mean itself is past the margin, so more cases would likely fail"]
            )
    return [piece for sentence in sentences for piece in (" ", *sentence, ".")][1:]


def issue_note(issue: Issue) -> Pieces:
    whose = "" if issue.side == "both" else f"The {issue.side}: "
    return [whose, *explained(issue.code, issue.detail)]


def item_notes(decision: Decision) -> Iterator[Line]:
    """The items that were not compared, or have no score."""
    population = decision.population
    if differences := decision.item_differences:
        if population:
            yield (
                f"Compared on {figures.counted(population.required, 'unchanged shared item')}, "
                f"of the candidate's {population.candidate:,}."
            )
        groups = {
            "only in the candidate": differences.only_in_candidate,
            "only in the baseline": differences.only_in_baseline,
        }
        for how, ids in groups.items():
            if ids.count:
                yield [
                    f"{figures.counted(ids.count, 'item')} {how}: ",
                    *id_list(ids.item_ids, ids.count),
                ]
        for column, ids in differences.changed.items():
            lead = f"{figures.counted(ids.count, 'item')} with another "
            yield [lead, Verbatim(column), ": ", *id_list(ids.item_ids, ids.count)]
    if population and population.excluded:
        ids_shown = id_list(population.excluded_item_ids, population.excluded)
        yield [f"No score for {figures.counted(population.excluded, 'item')}: ", *ids_shown]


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


def _chosen(verdicts: Sequence[Verdict]) -> tuple[list[Verdict], str]:
    """The rules to list, and a word on the rest. Of many slices, those that failed come first."""
    sliced = [number for number, verdict in enumerate(verdicts) if verdict.slice]
    if len(sliced) <= _SLICE_RULES_SHOWN:
        return list(verdicts), ""
    unmet = [
        n for status in ("fail", "indeterminate") for n in sliced if verdicts[n].status == status
    ]
    hidden = set(sliced).difference(unmet[:_SLICE_RULES_SHOWN])
    shown = [verdict for number, verdict in enumerate(verdicts) if number not in hidden]
    rest = _tally([verdicts[number] for number in hidden])
    return shown, f" Of those on slices, {rest} are listed only in JSON and JUnit." * bool(hidden)


def _tally(verdicts: Sequence[Verdict]) -> str:
    counts = Counter[str](verdict.status for verdict in verdicts)
    return ", ".join(
        f"{counts[status]:,} {word}" for status, word in _STATUSES.items() if counts[status]
    )


def _range(verdict: Verdict, low: float | None, high: float | None) -> str:
    end = "up" if high is None else f"to {_figure(high, verdict)}"
    is_floor, limit = verdict.direction == "minimum", verdict.threshold or 0
    worst, best = (low, high) if is_floor else (high, low)

    def meets(value: float | None) -> bool:
        return value is not None and (value >= limit if is_floor else value <= limit)

    outlook = ""
    if verdict.status == "pass":
        outlook = ". Even the worst case passes"
    elif verdict.interval:
        pass
    elif not meets(best):
        outlook = ". Even the best case fails"
    elif meets(worst):
        outlook = ". With on_missing: worst_case, it would pass"
    return f"With what is missing, it could be from {_figure(low, verdict)} {end}{outlook}"


def _figure(value: float | None, verdict: Verdict) -> str:
    if value is None or isinstance(value, bool):
        return "-" if value is None else str(value).lower()
    # A figure that missed its threshold narrowly must not be rounded onto it.
    limit = verdict.threshold or 0
    digits = next(
        (n for n in range(4, 15) if figures.plain(value, n) != figures.plain(limit, n)), 15
    )
    return figures.plain(value, digits) + _UNITS.get(verdict.unit or "", "")


def _requirement(verdict: Verdict) -> str:
    is_number = verdict.threshold is not None and verdict.unit != "boolean"
    sign = {"minimum": ">= ", "maximum": "<= "}.get(verdict.direction or "", "")
    return sign * is_number + _figure(verdict.threshold, verdict)


def _counts(verdict: Verdict) -> str:
    if verdict.unit == "boolean":
        return "-"
    return "/".join(f"{n:,}" for n in (verdict.count, verdict.denominator) if n is not None) or "-"


def _changes(decision: Decision) -> list[Block]:
    if decision.changed is None:
        return []
    if decision.population is None:
        codes = list(dict.fromkeys(issue.code for issue in decision.evidence_issues))
        why = "No changed cases are listed, because the runs cannot be compared: "
        return [Paragraph([why, *id_list(codes, len(codes)), "."])]
    return _changed_cases(decision.changed)


def _changed_cases(changes: Changes) -> list[Block]:
    kinds = ("regressed", "excluded", "fixed")
    counts = ", ".join(f"{changes.counts[kind]:,} {kind}" for kind in kinds)
    # The status comes first, since a CI runner takes a line that starts with :: for a command.
    rows: list[list[Line]] = [
        [
            case.status,
            Verbatim(case.item_id),
            figures.score(case.baseline_quality),
            figures.score(case.candidate_quality),
            _output(case.baseline_output, case.baseline_quality, case.reason),
            _output(case.candidate_output, case.candidate_quality, case.reason),
        ]
        for case in sorted(changes.cases, key=lambda case: kinds.index(case.status))
    ]
    headers = ["change", "item", "before", "after", "baseline output", "candidate output"]
    table = Table(headers, rows, numeric=["before", "after"])
    rest = f"{changes.omitted:,} more are not listed. Raise `--max-cases` to see them."
    return [
        Heading(f"Changed cases: {counts}, of {changes.counts['total']:,}"),
        replace(table, folded="Show the cases") if len(rows) > _CASES_UNFOLDED else table,
        Paragraph(with_code(rest) if changes.omitted else ""),
    ]


def _output(output: str | None, quality: float | None, reason: str | None) -> Line:
    if output is None and quality is None and reason:
        return ["error: ", Verbatim(reason, _OUTPUT_SHOWN - len("error: "))]
    return Verbatim(output or "", _OUTPUT_SHOWN)
