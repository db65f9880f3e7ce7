"""The rows of the `confusion` query, as a matrix for each side and as figures for each label."""

from bisect import bisect_left
from collections.abc import Mapping

import polars as pl

from rc_analytics.evidence.queries import reusing
from rc_analytics.evidence.session import session
from rc_analytics.render import figures
from rc_analytics.render.document import Line, Paragraph, Table, Verbatim
from rc_analytics.render.html.blocks import Cell, Gallery, Matrix, PageBlock, left_out

MAX_LABELS = 12

_MAX_MISTAKES = 15
_LABEL_LENGTH = 24
_SHADES = (0, 0.05, 0.15, 0.5)
"""The shares of a row above which a cell takes the next shade."""
_FURTHER_COLUMNS = ("near miss", "other", "no answer")


def confusion_blocks(confusions: Mapping[str, pl.DataFrame]) -> list[PageBlock]:
    """`confusions` has the `candidate`'s rows, and perhaps the `baseline`'s."""
    if not confusions or confusions["candidate"].is_empty():
        return []
    own = confusions["candidate"]
    wrong = pl.col("count").filter(~pl.col("is_right")).sum()
    worst = (
        own.group_by("reference").agg(wrong).sort("count", "reference", descending=[True, False])
    )
    labels = sorted(worst["reference"].head(MAX_LABELS))
    places = {side: _places(rows, labels) for side, rows in confusions.items()}
    used = {column for counts in places.values() for _, column in counts}
    further = [n for n in range(len(_FURTHER_COLUMNS)) if len(labels) + n in used]
    columns = [*range(len(labels)), *(len(labels) + n for n in further)]
    names: list[Line] = [Verbatim(label, _LABEL_LENGTH) for label in labels]
    matrices = [
        Matrix(
            [f"{side.capitalize()} ", Verbatim(confusions[side]["candidate_id"][0], 40)],
            [*names, *(_FURTHER_COLUMNS[n] for n in further)],
            [(name, _cells(counts, row, columns)) for row, name in enumerate(names)],
        )
        for side, counts in places.items()
    ]
    legend = "Each row is an expected label, and each column the answer given. Mistakes are red."
    if 0 in further:
        legend += " A near miss is the expected label, written in a way that the metric refused."
    blocks: list[PageBlock] = [Paragraph(legend), Gallery(matrices), *_by_label(confusions, labels)]
    if hidden := worst.height - len(labels):
        lead = Paragraph("The candidate's commonest mistakes, over all labels.")
        advice = "Those shown have the most mistakes."
        return [lead, _mistakes(own), *blocks, *left_out(hidden, "label", advice)]
    return blocks


def _places(rows: pl.DataFrame, labels: list[str]) -> dict[tuple[int, int], int]:
    """Counts by row and column. The further columns follow those of the labels."""
    near_miss, other, no_answer = range(len(labels), len(labels) + len(_FURTHER_COLUMNS))
    expected, given = pl.col("reference"), pl.col("output")
    positions = {label: position for position, label in enumerate(labels)}
    column = (
        pl.when(given.is_null())
        .then(no_answer)
        .when((given == expected) & ~pl.col("is_right"))
        .then(near_miss)
        .otherwise(given.replace_strict(positions, default=other))
    )
    shown = rows.filter(expected.is_in(labels))
    cells = shown.group_by(row=expected.replace_strict(positions), column=column)
    return {(row, column): n for row, column, n in cells.agg(pl.sum("count")).rows()}


def _cells(counts: Mapping[tuple[int, int], int], row: int, columns: list[int]) -> list[Cell]:
    own = [counts.get((row, column), 0) for column in columns]
    return [
        Cell(count, column == row, bisect_left(_SHADES, count / (sum(own) or 1)))
        for column, count in zip(columns, own, strict=True)
    ]


def _by_label(confusions: Mapping[str, pl.DataFrame], labels: list[str]) -> list[PageBlock]:
    """The `labels` query, over the counts at hand."""
    counts = pl.concat(rows.with_columns(run=pl.lit(side)) for side, rows in confusions.items())
    with session({}, frames={"confusion_rows": counts}) as database:
        table = database.frame(reusing("labels"), {}).filter(pl.col("label").is_in(labels))
    rows = table.rows_by_key(["run", "label"], named=True, unique=True)

    def line(label: str) -> list[Line]:
        sides = [rows.get((side, label), {}) for side in confusions]
        moves = (
            " → ".join(figures.score(side.get(name)) for side in sides)
            for name in ("precision", "recall", "f1")
        )
        return [Verbatim(label, 60), f"{rows['candidate', label]['support']:,}", *moves]

    legend = (
        "Precision is how often an answer with this label was right. Recall is how many of the"
        " cases with this label were answered right."
    ) + " Arrows go from the baseline to the candidate." * (len(confusions) > 1)
    numbers = ["expected", "precision", "recall", "F1"]
    return [Paragraph(legend), Table(["label", *numbers], [*map(line, labels)], numeric=numbers)]


def _mistakes(rows: pl.DataFrame) -> Table:
    wrong = rows.filter(~pl.col("is_right")).head(_MAX_MISTAKES)
    lines: list[list[Line]] = [
        [Verbatim(expected, 60), "no answer" if given is None else Verbatim(given, 60), f"{n:,}"]
        for expected, given, n in wrong.select("reference", "output", "count").rows()
    ]
    return Table(["expected", "given", "count"], lines, numeric=["count"])
