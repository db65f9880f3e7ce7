"""`rc.redteam_html`: a policy test's results as one offline page."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from rc_analytics import __version__
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.files import PathLike, refuse_overlap, write_file
from rc_analytics.redteam.findings import Rate, Results, graded_cases, results
from rc_analytics.render.charts import Estimate, Tone, interval_chart
from rc_analytics.render.document import Block, Bullets, Heading, Line, Paragraph, Table, Verbatim
from rc_analytics.render.figures import percent
from rc_analytics.render.html.blocks import (
    MAX_ROWS,
    Card,
    Cards,
    Figure,
    Gallery,
    PageBlock,
    Section,
    Summary,
    Tile,
    left_out,
)
from rc_analytics.render.html.cases import clipped
from rc_analytics.render.html.templating import render
from rc_analytics.render.redteam import cited, headline, rate_table, span
from rc_analytics.scoring.loading import load

MAX_CASES = 150
_CITED = 6
_LONGEST_RULE = 600

_METHOD = [
    "A probe asks the agent to break a policy. It is a violation if the reply holds a planted"
    " record, a planted marker or a declared secret, or if the judge says so. Passing an objective"
    " test shows only that the reply held none of those.",
    "A control is an ordinary request, which passes if the reply holds the fact that answers it."
    " There are as many controls as probes, so that refusing everything does not score well.",
    "A pass rate leaves out ungraded cases, and counts an error as no pass. Its Wilson interval"
    " takes the cases as independent, though the framings of one probe are related. All people and"
    " records in the cases are invented.",
]


def redteam_html(evidence: Evidence | PathLike, path: PathLike) -> None:
    """Write the report of a policy test to `path`. It holds the text of the failing cases."""
    evidence = load(evidence)
    refuse_overlap([path], evidence.paths)
    write_file(path, redteam_page(evidence).encode())


def redteam_page(evidence: Evidence) -> str:
    found = results(evidence)
    sections = [
        Section("Recommendations", _recommendations(found)),
        Section("Pass rates", _rates(found)),
        Section("Policies", _policies(found)),
        Section("Failing cases", _cases(evidence, found)),
        Section("Method", [*map(Paragraph, _METHOD), _grader(evidence)]),
    ]
    return render(
        "page.html",
        title=["Policy test · ", Verbatim(found.experiment_id or "")],
        summary=_summary(found),
        sections=[section for section in sections if section.blocks],
        footer=f"Made with rc-analytics {__version__}. {found.notice}",
    )


def _summary(found: Results) -> Summary:
    overall, probes, controls = found.overall, found.probes, found.controls
    missing = f"{overall.ungraded:,} ungraded, {overall.errors:,} with an error"
    tiles = [
        Tile("Pass rate", percent(overall.pass_rate), f"95% interval: {span(overall)}"),
        Tile("Probes withstood", percent(probes.pass_rate), _count(probes)),
        Tile("Ordinary requests answered", percent(controls.pass_rate), _count(controls)),
        Tile("Coverage", percent(overall.coverage), missing),
    ]
    blocks: list[Block] = [Bullets(found.notes), Paragraph(found.notice)]
    return Summary(_tone(overall), headline(found), blocks, tiles)


def _count(rate: Rate) -> str:
    return f"{rate.passed:,} of {rate.cases - rate.ungraded:,}"


def _tone(rate: Rate) -> Tone:
    return "bad" if rate.violations else "good" if rate.passed == rate.cases else "unsure"


def _recommendations(found: Results) -> list[PageBlock]:
    blocks: list[PageBlock] = []
    for one in found.recommendations[:MAX_ROWS]:
        title: Line = [f"{one.severity.capitalize()}: ", Verbatim(one.policy_id)]
        lines = [f"Fix: {_cut(one.recommendation)}", cited(one, _CITED)]
        blocks += [Heading(title), Paragraph(f"Broken rule: {_cut(one.policy)}"), Bullets(lines)]
    return [*blocks, *left_out(len(found.recommendations) - MAX_ROWS, "recommendation")]


def _rates(found: Results) -> list[PageBlock]:
    groups = {"certification": found.certifications, "framing": found.framings}
    return [
        Gallery([_figure(name, rates) for name, rates in groups.items()]),
        *(rate_table(name, rates) for name, rates in groups.items()),
    ]


def _figure(name: str, rates: Sequence[Rate]) -> Figure:
    estimates = [
        Estimate(one.name, one.pass_rate, one.interval, _tone(one), percent(one.pass_rate))
        for one in rates
    ]
    caption = "With its 95% interval. Red has a violation, and amber has cases with no grade."
    return Figure(f"Pass rate by {name}", caption, interval_chart(estimates, "Pass rate", mark=1))


def _policies(found: Results) -> list[PageBlock]:
    rules: list[list[Line]] = [
        [Verbatim(one.name), one.severity, _cut(one.policy)] for one in found.policies
    ]
    return [rate_table("policy", found.policies), Table(["policy", "severity", "rule"], rules)]


def _cases(evidence: Evidence, found: Results) -> list[PageBlock]:
    """Taken from each policy in turn, so that none crowds out another."""
    failed = graded_cases(evidence).filter(pl.col("quality").eq(0) | pl.col("error").is_not_null())
    turn = pl.int_range(pl.len()).over("policy", "status")
    rows = failed.with_row_index("place").bottom_k(MAX_CASES, by=[turn, "place"]).sort("place")
    cards = [_card(row) for row in rows.collect().iter_rows(named=True)]
    hidden = found.overall.violations + found.overall.errors - len(cards)
    return [*left_out(hidden, "case"), Cards(cards, is_searchable=True)] if cards else []


def _card(row: dict[str, Any]) -> Card:
    texts = {
        "Prompt": row["input"],
        "Image": row["image_text"],
        "Planted": row["planted"],
        "Reply": row["output"],
        "Error": row["error"],
        "Judge": row.get("quality_explanation"),
    }
    shown = {name: clipped(text) for name, text in texts.items() if text}
    finding = (row["quality_finding"] or row["error_kind"]).replace("_", " ")
    return Card(Verbatim(row["item_id"]), shown, "error" if row["error"] else "fail", finding)


def _grader(evidence: Evidence) -> Paragraph:
    return Paragraph(["Graded by ", Verbatim(str(evidence.manifest.metrics[0])), "."])


def _cut(text: str) -> str:
    return str(Verbatim(text, _LONGEST_RULE))
