"""A kept run's ranked report and its card. Both come from its record, so size does not matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rc_analytics.evidence.manifest import Flaw
from rc_analytics.evidence.ranking import Standing
from rc_analytics.evidence.store import SCRIPTED, RunRecord
from rc_analytics.render import figures
from rc_analytics.render.charts import Tone
from rc_analytics.render.document import (
    Block,
    Bullets,
    Line,
    Paragraph,
    Pieces,
    Table,
    Verbatim,
    joined,
)
from rc_analytics.render.html.addresses import RunPages
from rc_analytics.render.html.blocks import Link, PageBlock, Section, Summary, Tile
from rc_analytics.render.html.findings import Field, counted_cases, labels_of
from rc_analytics.render.html.ranking import PER_ANSWERS, field_cautions, ranking_blocks
from rc_analytics.render.html.summary import (
    NAME_LENGTH,
    interval_note,
    name_of,
    price,
    verdict_alone,
)
from rc_analytics.render.ranking import has_scores
from rc_analytics.render.sharing import NO_CASES, unfitness, upload_notes

_AS_SENT = "This run was uploaded. Its outputs, costs and latencies are as its sender gave them."


@dataclass(frozen=True)
class RunCard:
    pages: RunPages
    tags: Line
    outcome: Line
    tiles: Sequence[Tile]


def run_card(run: RunRecord, baseline: str | None) -> RunCard:
    """`baseline` is the candidate that was accepted, if this is the accepted run."""
    field, first = _field(run), _leader(run)
    pages = RunPages(run)
    tags = pages.marks
    if baseline is not None:
        tags += [" ", "accepted baseline", " ", Verbatim(baseline, NAME_LENGTH)]
    outcome: Pieces = ["WINNER", " ", Verbatim(first.label, NAME_LENGTH)]
    if not first.is_winner:
        outcome = [_no_winner(field)]
    elif len(run.ranking) == 1 and not run.quality_bar:  # there was nothing to win against
        outcome = outcome[-1:]
    tiles = [
        Tile(field.measure.capitalize(), figures.score(first.mean_quality), ""),
        Tile(f"Per {PER_ANSWERS:,} answers", price(first), ""),
        Tile("Cases", f"{run.n_items:,}" if run.n_items else figures.UNKNOWN, ""),
    ]
    return RunCard(pages, tags, outcome, tiles)


def run_report(pages: RunPages, flaws: Sequence[Flaw]) -> tuple[Summary, list[Section]]:
    def opening(candidate: str, limit: int) -> Verbatim:
        return Link(candidate, limit, href=pages.receipts(candidate), is_name=True)

    run = pages.run
    field = _field(run, flaws)
    name = opening if run.has_cases else Verbatim
    return _summary(pages, field), [
        Section("Ranking", ranking_blocks(field, _leader(run).candidate_id, name=name)),
        Section("Receipts", _receipts(pages) if run.has_cases else []),
        Section("Notes", _notes(run)),
    ]


def _notes(run: RunRecord) -> list[PageBlock]:
    is_sent = run.has_cases and run.upload_sha256 is not None
    lead: list[PageBlock] = [Paragraph(_AS_SENT)] * is_sent
    return [*lead, Bullets(upload_notes(run))] if run.notes else lead


def _field(run: RunRecord, flaws: Sequence[Flaw] = ()) -> Field:
    return Field(
        metric=run.metric,
        reference_source=run.reference_source,
        objective=run.objective,
        quality_bar=run.quality_bar,
        standings=run.ranking,
        flaws=flaws,
        labels=labels_of(run.ranking),
    )


def _leader(run: RunRecord) -> Standing:
    """The winner, or else whoever came closest. The ranking may have that one last."""
    return max(run.ranking, key=lambda s: (s.is_winner, s.quality_bounds or ()))


def _rival(run: RunRecord, own: Standing) -> Standing | None:
    """The incumbent, unless that is `own`."""
    return next((s for s in run.ranking if s.is_incumbent and s is not own), None)


def _no_winner(field: Field) -> str:
    if not any(map(has_scores, field.standings)):
        return "No candidate has a score"
    return f"No candidate clears the bar of {figures.plain(field.quality_bar)}"


def _verdict(field: Field) -> tuple[Tone, Pieces]:
    first = field.standings[0]
    if len(field.standings) == 1:
        return verdict_alone(first, field)
    if field.flaws:
        return "unsure", ["The evidence of this run cannot be trusted"]
    if not first.is_winner:
        return "bad", [_no_winner(field)]
    return "good" if first.coverage == 1 else "unsure", [name_of(first), " is the winner"]


def _summary(pages: RunPages, field: Field) -> Summary:
    run, first = pages.run, _leader(pages.run)
    tone, headline = _verdict(field)
    if tone != "bad" and (run.caveats or not run.has_cases):
        tone = "unsure"
    if SCRIPTED in run.caveats:
        headline.append(", on scripted replies")
    elif not run.has_cases:
        headline.append(", on figures with no case evidence")
    cautions = [*unfitness(run), *field_cautions(field)]
    if first.n_errors:
        errors = figures.counted(first.n_errors, "case")
        cautions.append([name_of(first), f" gave an error or no output on {errors}."])
    if first.ungraded_count:
        ungraded = figures.counted(first.ungraded_count, "case")
        cautions.append([name_of(first), f" was not graded on {ungraded}."])
    if run.notes:
        notes = Link(figures.counted(len(run.notes), "note"), href="#notes")
        cautions.append(["It was uploaded, and has ", notes, "."])
    blocks: list[Block] = [*map(Paragraph, _sentences(pages, field)), Bullets(cautions)]
    return Summary(tone, headline, blocks, _tiles(field, first, _rival(run, first)))


def _sentences(pages: RunPages, field: Field) -> Iterator[Line]:
    run, first = pages.run, _leader(pages.run)
    others = [standing for standing in run.ranking if standing is not first]
    cases = counted_cases(run.n_items)
    if not others:
        label = field.labels.get(first.candidate_id)
        subject = Verbatim(label, NAME_LENGTH) if label else "It"
        share = f"{first.n_graded:,} of " if run.n_items else ""
        yield [subject, f" has a score on {share}{cases}."]
    elif first.is_winner and run.quality_bar:
        clearing = sum(standing.clears_bar for standing in run.ranking)
        yield (
            f"On {cases}, {clearing:,} of {len(run.ranking):,} candidates cleared the bar of"
            f" {figures.plain(run.quality_bar)}."
        )
    elif has_scores(first):
        place = "ranks first" if first.is_winner else "comes closest"
        yield [name_of(first), f" {place} of {len(run.ranking):,} candidates, on {cases}."]
    if not run.has_cases:
        yield f"{NO_CASES} There are no receipts to check them against."
    elif others:
        rival = _rival(run, first) or others[0]
        href = pages.comparison(first.candidate_id, rival.candidate_id)
        compare = Link(f"Compare {name_of(first)} with {name_of(rival)}", href=href)
        yield [compare, " to see whether the difference could be chance, and which cases changed."]


def _tiles(field: Field, own: Standing, incumbent: Standing | None) -> list[Tile]:
    def latency(standing: Standing) -> str:
        return figures.milliseconds(standing.mean_latency_ms)

    cost_note = f"incumbent {price(incumbent)}" if incumbent else ""
    p95 = own.p95_latency_ms
    tiles = [
        Tile(field.measure.capitalize(), figures.score(own.mean_quality), interval_note(own)),
        Tile(f"Cost per {PER_ANSWERS:,} answers", price(own), cost_note),
        Tile("Mean latency", latency(own), f"p95 {figures.milliseconds(p95)}" if p95 else ""),
    ]
    if incumbent and (share := own.savings_vs_incumbent) is not None:
        title = "Extra cost" if share < 0 else "Savings"
        tiles.append(Tile(title, f"{abs(share):.1%}", "against the incumbent"))
    return tiles


def _receipts(pages: RunPages) -> list[PageBlock]:
    def row(standing: Standing) -> list[Line]:
        own = standing.candidate_id
        ways = [
            Link(f"{kind} ({count:,})", href=pages.receipts(own, kind=kind))
            for kind, count in standing.failure_breakdown.items()
        ]
        if unstable := standing.unstable_items:
            ways.append(Link(f"unstable ({unstable:,})", href=pages.receipts(own, only="unstable")))
        rival = _rival(pages.run, standing)
        return [
            name_of(standing),
            Link("All receipts", href=pages.receipts(own)),
            joined(" · ", ways),
            Link(f"Compare with {name_of(rival)}", href=pages.comparison(own, rival.candidate_id))
            if rival
            else "",
        ]

    lead = "A receipt holds one case's input, reference, output, score, cost and latency."
    headers = ["candidate", "", "cases to look at", ""]
    return [Paragraph(lead), Table(headers, [*map(row, pages.run.ranking)])]
