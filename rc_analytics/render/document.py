"""A report as blocks, and its two spellings: terminal text and Markdown.

Every report is built once, from these blocks. Users' text goes in as `Verbatim`, and this module
alone makes it inert.
"""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

MAX_VERBATIM = 160
MAX_MARKDOWN_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_MARKS = {"pass": "✅", "fail": "❌", "indeterminate": "⚠️", "error": "❌"}

# Control characters, and the marks that reorder or hide text.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


@dataclass(frozen=True)
class Verbatim:
    """An id, a code or case text. It is shown as it is and never read as markup."""

    text: str
    limit: int = MAX_VERBATIM

    def __str__(self) -> str:
        return visible(self.text if len(self.text) <= self.limit else self.text[: self.limit] + "…")


class Outcome(str):
    """A status such as `pass`, which Markdown sets behind a mark that can be seen at a glance."""


Line = str | Verbatim | Sequence[str | Verbatim]
Pieces = list[str | Verbatim]
"""A line that is being put together."""


@dataclass(frozen=True)
class Heading:
    line: Line


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Line]]
    numeric: Sequence[str] = ()
    """The headers of the columns to align right."""
    folded: str = ""
    """If given, Markdown hides the table behind this summary until it is clicked."""


Block = Heading | Paragraph | Bullets | Table


def visible(text: str) -> str:
    """Text that cannot move the cursor, change colours or start a new line."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def to_text(blocks: Sequence[Block], width: int | None = None) -> str:
    """Terminal text. With a `width`, sentences are wrapped to it."""

    def wrapped(line: Line, indent: str = "") -> str:
        if not width:
            return plain(line)
        whole_words: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
        return textwrap.fill(plain(line), width - 2, subsequent_indent=indent, **whole_words)

    return _spelled(blocks, wrapped, partial(wrapped, indent="  "), _text_table, heading="")


def to_markdown(blocks: Sequence[Block], max_bytes: int | None = None) -> str:
    """Markdown. To stay within `max_bytes`, the longest lists and tables lose their last rows."""
    most = max(map(_length, blocks), default=0)
    while True:
        shown = [part for block in blocks for part in _cut(block, most)]
        text = _spelled(shown, _marked_up, _marked_up, _markdown_table, heading="### ")
        if max_bytes is None or len(text.encode()) <= max_bytes or not most:
            return text
        most = most * 3 // 4


def to_json(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _length(block: Block) -> int:
    if isinstance(block, Table):
        return len(block.rows)
    return len(block.lines) if isinstance(block, Bullets) else 0


def _cut(block: Block, most: int) -> list[Block]:
    if (hidden := _length(block) - most) <= 0:
        return [block]
    if isinstance(block, Table):
        block = replace(block, rows=block.rows[:most])
    elif isinstance(block, Bullets):
        block = Bullets(block.lines[:most])
    note = f"{hidden:,} more are left out to keep this short. "
    return [block, Paragraph([note, Verbatim("--format json"), " has them."])]


def _spelled(
    blocks: Sequence[Block],
    line: Callable[[Line], str],
    bullet: Callable[[Line], str],
    table: Callable[[Table], str],
    heading: str,
) -> str:
    def spell(block: Block) -> str:
        match block:
            case Heading():
                return heading + line(block.line)
            case Paragraph():
                return line(block.line)
            case Bullets():
                return "\n".join(f"- {bullet(one)}" for one in block.lines)
            case Table():
                return table(block) if block.rows else ""

    return "\n\n".join(filter(None, map(spell, blocks)))


def pieces(line: Line) -> Sequence[str | Verbatim]:
    return [line] if isinstance(line, str | Verbatim) else line


def joined(separator: str, lines: Iterable[Line]) -> Pieces:
    return [piece for line in lines for piece in (separator, *pieces(line))][1:]


def plain(line: Line) -> str:
    return "".join(visible(str(piece)) for piece in pieces(line))


def _marked_up(line: Line) -> str:
    def spell(piece: str | Verbatim) -> str:
        if isinstance(piece, Verbatim):
            return _code(str(piece))
        mark = f"{_MARKS[piece]} " if isinstance(piece, Outcome) else ""
        return mark + _entities(piece, r"[&<>|*`\[\]\\]")

    return "".join(map(spell, pieces(line)))


def _code(text: str) -> str:
    if re.search(r"[`|<>&\\]|^ | $", text):
        return "<code>" + _entities(text, r"[^\w ,'\"{}=-]|_") + "</code>"
    return f"`{text}`" if text else ""


def _entities(text: str, special: str) -> str:
    return re.sub(special, lambda found: f"&#{ord(found[0])};", visible(text))


def _text_table(table: Table) -> str:
    rows = [list(table.headers), *([plain(cell) for cell in row] for row in table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, header: str, width: int) -> str:
        gap = " " * (width - _width(cell))
        return gap + cell if header in table.numeric else cell + gap

    lines = ("  ".join(map(padded, row, rows[0], widths)).rstrip() for row in rows)
    return "\n".join(map(visible, lines))


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _markdown_table(table: Table) -> str:
    rule = ["---:" if header in table.numeric else "---" for header in table.headers]
    rows = [map(_marked_up, table.headers), rule, *(map(_marked_up, row) for row in table.rows)]
    text = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if not table.folded:
        return text
    return f"<details><summary>{_marked_up(table.folded)}</summary>\n\n{text}\n\n</details>"
