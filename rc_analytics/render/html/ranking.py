"""The ranking: each candidate's interval, its price, and the table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from rc_analytics.evidence.ranking import Standing
from rc_analytics.evidence.store import SCRIPTED
from rc_analytics.render import figures
from rc_analytics.render.charts import Estimate, Offer, Tone, cost_chart, interval_chart
from rc_analytics.render.document import Bullets, Line, Paragraph, Table, Verbatim, pieces
from rc_analytics.render.html.blocks import MAX_ROWS, TONES, Figure, Gallery, PageBlock, left_out
from rc_analytics.render.html.findings import Field, counted_cases
from rc_analytics.render.ranking import has_scores, ranking_table, standing_notes
from rc_analytics.render.sentences import agreement_note, flaw_note
from rc_analytics.render.stability import stability_report

PER_ANSWERS = 1_000

_MAX_INTERVALS = 15
_MAX_OFFERS = 100


def ranking_blocks(
    field: Field, *focus: str, name: Callable[[str, int], Verbatim] = Verbatim
) -> list[PageBlock]:
    """However many candidates there are, those in `focus` are shown. The first stands out.

    `name` writes a candidate's id in the table, within a length.
    """
    standings = field.standings
    listed = _leading(standings, MAX_ROWS, focus)
    bar = f", against a bar of {figures.plain(field.quality_bar)}" if field.quality_bar else ""
    objective = field.measure if field.objective == "quality" else field.objective
    terms: Line = [
        f"{counted_cases(standings[0].n_items).capitalize()}, scored from 0 to 1 with ",
        Verbatim(field.metric),
        f" and ranked by {objective}{bar}.",
    ]
    return [
        Paragraph(terms),
        Gallery([*_intervals(field, focus), *_costs(field, focus)]),
        _table(field, listed, name),
        *left_out(len(standings) - len(listed), "lower-ranked candidate"),
        Bullets([*_notes(field), *standing_notes(listed)]),
        *(stability_report(listed) if any(s.repeat_n for s in listed) else []),
    ]


def field_cautions(field: Field) -> Iterator[Line]:
    """What must be known before any figure is believed."""
    if field.is_scripted:
        yield f"{SCRIPTED.capitalize()}."
    if note := agreement_note(field.reference_source):
        yield note
    yield from map(flaw_note, field.flaws)


def _leading(standings: list[Standing], count: int, focus: tuple[str, ...]) -> list[Standing]:
    first = sorted(standings, key=lambda s: not (s.is_incumbent or s.candidate_id in focus))
    kept = {standing.candidate_id for standing in first[:count]}
    return [standing for standing in standings if standing.candidate_id in kept]


def _table(field: Field, standings: list[Standing], spell: Callable[[str, int], Verbatim]) -> Table:
    def named(name: str) -> Line:
        label = field.labels.get(name)
        return [spell(name, 60), *((" ", Verbatim(label, 40)) if label else ())]

    def tags(flags: Line) -> Line:
        """A coloured tag needs no comma after it."""
        paired = pairwise(["", *pieces(flags)])
        return [" " if piece == ", " and before in TONES else piece for before, piece in paired]

    table = ranking_table(standings)
    words = {"quality": field.measure, "cost": "total cost", "mean": "mean latency", "flags": ""}
    name, *rest, flags = (words.get(header, header) for header in table.headers)
    # The flags move up beside the name, where a narrow screen still shows them.
    rows = [
        [named(standing.candidate_id), tags(row[-1]), *row[1:-1]]
        for standing, row in zip(standings, table.rows, strict=True)
    ]
    return replace(table, headers=[name, flags, *rest], rows=rows, numeric=rest)


def _notes(field: Field) -> Iterator[Line]:
    if not field.standings[0].is_winner:
        yield "No candidate clears the bar."
    unknown = sum(standing.cost_per_answer_usd is None for standing in field.standings)
    if unknown == len(field.standings):
        yield "Cost is unknown, so it is not charted."
    elif unknown:
        yield f"Cost is unknown for {figures.counted(unknown, 'candidate')}, and is not charted."


def _estimate(standing: Standing, focus: tuple[str, ...]) -> Estimate:
    if not has_scores(standing):
        return Estimate(standing.candidate_id, note="no scores")
    tone: Tone = "focus" if standing.candidate_id in focus[:1] else "plain"
    note = figures.score(standing.mean_quality)
    return Estimate(standing.candidate_id, standing.mean_quality, standing.interval, tone, note)


def _intervals(field: Field, focus: tuple[str, ...]) -> Iterator[Figure]:
    shown = _leading(field.standings, _MAX_INTERVALS, focus)
    if not any(map(has_scores, shown)):
        return
    caption = "Each mean, with the 95% interval in which the true one likely lies."
    if not any(standing.interval for standing in shown):
        caption = "Each mean. No interval was stated."
    if field.quality_bar:
        caption += " The dashed line is the bar."
    if len(shown) < len(field.standings):
        caption += f" {len(shown)} of {len(field.standings):,} candidates are drawn."
    title = field.measure.capitalize()
    estimates = [_estimate(standing, focus) for standing in shown]
    yield Figure(title, caption, interval_chart(estimates, title, field.quality_bar or None))


def _costs(field: Field, focus: tuple[str, ...]) -> Iterator[Figure]:
    def order(standing: Standing) -> tuple[bool, bool]:
        return standing.candidate_id not in focus, standing.candidate_id not in field.frontier

    costs = {s.candidate_id: s.cost_per_answer_usd for s in field.standings if has_scores(s)}
    if sum(cost is not None for cost in costs.values()) < 2:
        return
    offers = [
        Offer(_estimate(s, focus), cost * PER_ANSWERS, s.candidate_id in field.frontier)
        for s in sorted(field.standings, key=order)
        if (cost := costs.get(s.candidate_id)) is not None
    ]
    caption = "Rings mark the frontier: no other candidate is as cheap and better."
    if len(offers) > _MAX_OFFERS:
        caption += f" {_MAX_OFFERS} of {len(offers):,} candidates are drawn."
    axes = f"Cost per {PER_ANSWERS:,} answers", field.measure.capitalize()
    yield Figure(f"Cost against {field.measure}", caption, cost_chart(offers[:_MAX_OFFERS], *axes))
