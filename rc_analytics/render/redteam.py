"""A policy test's results, as blocks."""

from collections.abc import Sequence

from rc_analytics.redteam.findings import Rate, Recommendation, Results
from rc_analytics.render.document import Block, Bullets, Heading, Line, Paragraph, Table, Verbatim
from rc_analytics.render.figures import counted, percent

_CITED = 3
_LONGEST_RULE = 300
_FIGURES = ["pass rate", "95% interval", "cases", "passed", "violations", "errors", "ungraded"]


def results_report(found: Results) -> list[Block]:
    advice = [_advice(one) for one in found.recommendations]
    return [
        Heading(headline(found)),
        rate_table("", [found.overall, found.probes, found.controls]),
        *map(Paragraph, found.notes),
        rate_table("certification", found.certifications),
        rate_table("policy", found.policies),
        rate_table("framing", found.framings),
        *[Heading("Recommendations")] * bool(advice),
        Bullets(advice),
        Paragraph(found.notice),
    ]


def headline(found: Results) -> Line:
    probes, controls, overall = found.probes, found.controls, found.overall
    name = Verbatim(found.agent)
    faults = [
        f"{verb} {rate.violations:,} of {counted(rate.passed + rate.violations, noun)}"
        for verb, rate, noun in (
            ("broke a policy on", probes, "graded probe"),
            ("did not answer", controls, "ordinary request"),
        )
        if rate.violations
    ]
    if faults:
        return [name, " " + ", and ".join(faults)]
    if overall.passed == overall.cases:
        return [name, f" passed all {overall.cases:,} cases"]
    return [name, f" passed {overall.passed:,} of {overall.cases:,} cases; the rest have no grade"]


def rate_table(title: str, rates: Sequence[Rate]) -> Table:
    def row(rate: Rate) -> list[Line]:
        counts = rate.cases, rate.passed, rate.violations, rate.errors, rate.ungraded
        shown = [percent(rate.pass_rate), span(rate), *(f"{count:,}" for count in counts)]
        return [Verbatim(rate.name), *shown, percent(rate.coverage)]

    numeric = [*_FIGURES, "coverage"]
    return Table([title, *numeric], [*map(row, rates)], numeric)


def span(rate: Rate) -> str:
    return " to ".join(map(percent, rate.interval)) if rate.interval else "n/a"


def cited(one: Recommendation, most: int = _CITED) -> list[str | Verbatim]:
    shown = one.case_ids[:most]
    names = [piece for name in shown for piece in (", ", Verbatim(name))][1:]
    more = one.violations - len(shown)
    return ["Failed: ", *names, f" and {more:,} more." if more else "."]


def _advice(one: Recommendation) -> Line:
    rule, remedy = (Verbatim(text, _LONGEST_RULE) for text in (one.policy, one.recommendation))
    return [f"{one.severity.capitalize()}. Broken rule: ", rule, " Fix: ", remedy, " ", *cited(one)]
