"""Harness reports and comparisons as test results. What was not measured is skipped."""

from collections.abc import Iterator

import polars as pl

from rc_analytics.harness.comparison import Comparison
from rc_analytics.harness.reporting import Report
from rc_analytics.render.document import Line, Verbatim
from rc_analytics.render.harness import ROWS_SHOWN, difference_line, note_line, rule_note
from rc_analytics.render.junit import MAX_TEXT, Case, to_junit
from rc_analytics.render.sentences import id_list

_SUITE = "rca harness"


def report_junit(report: Report) -> str:
    """A test for each rule. Without a policy, one for each group of cases and each check."""
    rules = [Case(rule.id, rule.status, rule_note(rule)) for rule in report.rules]
    return to_junit(
        [f"{_SUITE} report ", Verbatim(report.run.name)],
        rules or [*_groups(report), *_checks(report)],
        {status: str(count) for status, count in report.statuses.items()},
        notes=list(map(note_line, report.notes)),
    )


def comparison_junit(comparison: Comparison) -> str:
    """A test for the cases' statuses, for each check that moved, and for missing cases."""
    if comparison.refusal:
        tests = [Case(comparison.refusal, "error", Verbatim(comparison.reason or "", MAX_TEXT))]
    else:
        moved = comparison.checks.partition_by("check", as_dict=True)
        tests = [_moves("cases", comparison.cases, difference_line(comparison))]
        tests += [
            _moves(_named("check", name), moved[name,]) for name in comparison.by_check["name"]
        ]
        if comparison.only_in_base.len():
            lost = _listed("only in the base", comparison.only_in_base)
            tests.append(Case("missing cases", "skipped", lost))
    names = (Verbatim(comparison.base.name), " ", Verbatim(comparison.head.name))
    notes = list(map(note_line, comparison.notes))
    return to_junit([f"{_SUITE} compare ", *names], tests, notes=notes)


def _groups(report: Report) -> Iterator[Case]:
    if report.groups.is_empty():
        yield Case("cases", "error", "the run has no case")
    for counts in report.groups.iter_rows(named=True):
        group = counts.pop("group")
        name = "cases" if group is None else _named("group", group)
        message = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        if counts["FAIL"] or counts["ERROR"]:
            yield Case(name, "fail" if counts["FAIL"] else "error", message)
        else:
            yield Case(
                name, "skipped" if counts["PARTIAL"] or counts["BLOCKED"] else "pass", message
            )


def _checks(report: Report) -> Iterator[Case]:
    for name, ok, unmeasured, fail, _ in report.checks.iter_rows():
        message = f"{ok:,} ok, {fail:,} fail, {unmeasured:,} unmeasured"
        yield Case(
            _named("check", name), "fail" if fail else "skipped" if unmeasured else "pass", message
        )


def _moves(name: Line, changes: pl.DataFrame, otherwise: str = "nothing regressed") -> Case:
    for change in ("regressed", "inconclusive"):
        if (ids := changes.filter(change=change)["case_id"]).len():
            return Case(name, "fail" if change == "regressed" else "skipped", _listed(change, ids))
    return Case(name, "pass", otherwise)


def _listed(what: str, ids: pl.Series) -> Line:
    return [f"{what}: ", *id_list(ids.head(ROWS_SHOWN).to_list(), ids.len())]


def _named(kind: str, name: str) -> Line:
    return [f"{kind} ", Verbatim(name, MAX_TEXT)]
