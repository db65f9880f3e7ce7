"""A report as blocks, and its two spellings: terminal text and Markdown.

Every report is built once, from these blocks. Users' text goes in as `Verbatim`, and this module
alone makes it inert.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

MAX_VERBATIM = 160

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


Line = str | Verbatim | Sequence[str | Verbatim]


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


Block = Heading | Paragraph | Bullets | Table


def visible(text: str) -> str:
    """Text that cannot move the cursor, change colours or start a new line."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def to_text(blocks: Sequence[Block]) -> str:
    return _spelled(blocks, _plain, _text_table, heading="")


def to_markdown(blocks: Sequence[Block]) -> str:
    return _spelled(blocks, _marked_up, _markdown_table, heading="### ")


def to_json(document: Any) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _spelled(
    blocks: Sequence[Block],
    line: Callable[[Line], str],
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
                return "\n".join(f"- {line(one)}" for one in block.lines)
            case Table():
                return table(block) if block.rows else ""

    return "\n\n".join(filter(None, map(spell, blocks)))


def _pieces(line: Line) -> Sequence[str | Verbatim]:
    return [line] if isinstance(line, str | Verbatim) else line


def _plain(line: Line) -> str:
    return "".join(visible(str(piece)) for piece in _pieces(line))


def _marked_up(line: Line) -> str:
    return "".join(
        _code(str(piece)) if isinstance(piece, Verbatim) else _entities(piece, r"[&<>|*`\[\]\\]")
        for piece in _pieces(line)
    )


def _code(text: str) -> str:
    if re.search(r"[`|<>&\\]|^ | $", text):
        return "<code>" + _entities(text, r"[^\w ,'\"{}=-]|_") + "</code>"
    return f"`{text}`" if text else ""


def _entities(text: str, special: str) -> str:
    return re.sub(special, lambda found: f"&#{ord(found[0])};", visible(text))


def _text_table(table: Table) -> str:
    rows = [list(table.headers), *([_plain(cell) for cell in row] for row in table.rows)]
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
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
