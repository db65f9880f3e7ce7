"""The reports of `rca push`, `rca tokens` and `rca links`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rc_analytics.evidence.store import RunRecord
from rc_analytics.render import figures
from rc_analytics.render.document import Block, Bullets, Heading, Line, Paragraph, Table, Verbatim
from rc_analytics.render.ranking import ranking_table, standing_notes
from rc_analytics.sharing.grants import Grant, Link, Token

if TYPE_CHECKING:
    from rc_analytics.sharing.client import Pushed

NO_CASES = "This run has no case evidence: its figures are as their sender stated them."

_NOTE_LENGTH = 1_000
_NOTES_SHOWN = 30


def pushed_lines(pushed: "Pushed") -> list[str]:
    """Lines, and not blocks, since an address must never be wrapped."""
    lines = [
        f"Pushed run {pushed.run_id}."
        if pushed.is_new
        else f"Run {pushed.run_id} is there already.",
        *[NO_CASES] * (not pushed.has_cases),
        f"Report: {pushed.url}",
    ]
    if pushed.proof_link:
        seen = "every input and output" if pushed.has_cases else "these figures"
        lines += [
            f"Proof link: {pushed.proof_link}",
            f"Anyone with link {pushed.link_id} can read {seen}.",
        ]
    return lines


def figures_report(run: RunRecord) -> list[Block]:
    """A run with no case evidence."""
    terms = f", ranked by {run.objective} against a bar of {figures.plain(run.quality_bar)}."
    return [
        Heading(["Experiment ", Verbatim(run.experiment_id or run.name or run.run_id)]),
        Paragraph(["Scored with ", Verbatim(run.metric), f"{terms} {NO_CASES}"]),
        ranking_table(run.ranking),
        Bullets([*standing_notes(run.ranking), *unfitness(run), *upload_notes(run)]),
    ]


def unfitness(run: RunRecord) -> Iterator[Line]:
    if run.caveats:
        yield ["Not fit to publish: ", Verbatim("; ".join(run.caveats), _NOTE_LENGTH), "."]


def upload_notes(run: RunRecord) -> list[Line]:
    return [Verbatim(note, _NOTE_LENGTH) for note in run.notes[:_NOTES_SHOWN]]


def tokens_report(tokens: Sequence[Token]) -> list[Block]:
    rows = [_row(token, token.name) for token in tokens]
    headers = ["id", "created", "expires", "name"]
    return [Table(headers, rows) if rows else Paragraph("No token is in force.")]


def links_report(links: Sequence[Link]) -> list[Block]:
    rows = [_row(link, link.run_id, ", ".join(link.caveats)) for link in links]
    headers = ["id", "created", "expires", "run", "published despite"]
    return [Table(headers, rows) if rows else Paragraph("No link is in force.")]


def _row(grant: Grant, *texts: str) -> list[Line]:
    dates = (figures.date(at) if at else "never" for at in (grant.created_at, grant.expires_at))
    return [Verbatim(grant.id), *dates, *map(Verbatim, texts)]
