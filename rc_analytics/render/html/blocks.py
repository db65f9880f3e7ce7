"""The blocks that only a page can show, beside those of `render.document`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rc_analytics.render import figures
from rc_analytics.render.charts import Tone
from rc_analytics.render.document import Block, Bullets, Line, Paragraph, Table, Verbatim, pieces

MAX_ROWS = 100
MAX_COLUMNS = 30
MAX_BULLETS = 20

TONES: dict[str, Tone] = {
    **dict.fromkeys(["pass", "better", "fixed", "WINNER", "ok"], "good"),
    **dict.fromkeys(["fail", "worse", "regressed", "below bar", "error"], "bad"),
    **dict.fromkeys(["indeterminate", "excluded", "no scores", "ungraded"], "unsure"),
    **dict.fromkeys(["unstable", "unmeasured", "no case evidence", "not fit to publish"], "unsure"),
    "accepted baseline": "focus",
    **dict.fromkeys(["inconclusive", "incumbent"], "plain"),
}
"""Our own words that are drawn as a coloured tag, wherever they stand alone."""


@dataclass(frozen=True, kw_only=True)
class Link(Verbatim):
    """Text that leads to another of the server's pages."""

    href: str
    is_name: bool = False
    """Whether it is an id or the like, and not our own words."""


@dataclass(frozen=True)
class Figure:
    title: str
    caption: Line
    svg: str


@dataclass(frozen=True)
class Cell:
    count: int
    is_right: bool
    shade: int
    """From 0, for none of its row, to 4."""


@dataclass(frozen=True)
class Matrix:
    title: Line
    columns: Sequence[Line]
    rows: Sequence[tuple[Line, Sequence[Cell]]]


@dataclass(frozen=True)
class Gallery:
    """Side by side where there is room."""

    exhibits: Sequence[Figure | Matrix]


@dataclass(frozen=True)
class Passage:
    """Case text, and the element that marks it: `del`, `ins`, `i` for our own words, or none."""

    text: str
    element: str = ""


@dataclass(frozen=True)
class Card:
    """A case, a setting or a receipt, as named texts."""

    name: Line
    texts: dict[str, Sequence[Passage]]
    change: str = ""
    scores: str = ""


@dataclass(frozen=True)
class Cards:
    cards: Sequence[Card]
    is_searchable: bool = False


PageBlock = Block | Gallery | Cards


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[PageBlock]

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


@dataclass(frozen=True)
class Tile:
    title: str
    figure: str
    detail: str


@dataclass(frozen=True)
class Summary:
    """What the person who decides reads first."""

    tone: Tone
    headline: Line
    blocks: Sequence[Block]
    tiles: Sequence[Tile]


def bounded(block: PageBlock) -> list[PageBlock]:
    """A table or list cut to a size that a page can hold, with a note of what that left out."""
    notes: list[PageBlock] = []
    if isinstance(block, Bullets):
        notes = left_out(len(block.lines) - MAX_BULLETS, "more note")
        block = Bullets(block.lines[:MAX_BULLETS])
    elif isinstance(block, Table):
        notes = left_out(len(block.rows) - MAX_ROWS, "more row")
        notes += left_out(len(block.headers) - MAX_COLUMNS, "more column")
        rows = [row[:MAX_COLUMNS] for row in block.rows[:MAX_ROWS]]
        block = replace(block, headers=block.headers[:MAX_COLUMNS], rows=rows)
    return [block, *notes]


def left_out(count: int, noun: str, *advice: Line) -> list[PageBlock]:
    rest = [piece for line in advice for piece in (" ", *pieces(line))]
    return [Paragraph([f"Left out: {figures.counted(count, noun)}.", *rest])] if count > 0 else []
