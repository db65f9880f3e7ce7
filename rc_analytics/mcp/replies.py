"""Replies that fit an agent's context: lists come in pages, and whatever is cut says so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

MAX_REPLY_BYTES = 40_000
PAGE_BYTES = 24_000

Reply = dict[str, Any]

_ROW_BYTES = 4_000
"""What a row may take, unless its page has so few that there is more for each."""
_CUTS = ((16_000, 200), (4_000, 50), (1_000, 20), (300, 10), (100, 3), (40, 1))
"""The characters of each text and the members of each list to keep, tried in turn."""
_KEYS_KEPT = 60


@dataclass(frozen=True)
class Page:
    """Stands in a reply for its rows, and adds `total` and `next_offset` beside them."""

    rows: Sequence[Any]
    offset: int
    total: int | None
    """None where it is only known that there are more."""

    @classmethod
    def of(cls, everything: Sequence[Any], offset: int, limit: int) -> "Page":
        return cls(everything[offset : offset + limit], offset, len(everything))


def fitted(reply: Reply) -> Reply:
    """The reply as plain JSON values, within `MAX_REPLY_BYTES`."""
    paged: Reply = {}
    for name, page in reply.items():
        if isinstance(page, Page):
            rows = list(_first_rows(page.rows))
            end = page.offset + len(rows)
            following = end if page.total is None or end < page.total else None
            paged = {name: rows, "total": page.total, "next_offset": following}
    rest = {name: value for name, value in reply.items() if name not in paged}
    whole: Reply = _within(rest, MAX_REPLY_BYTES - size(paged))
    return whole | paged


def size(value: object) -> int:
    return len(msgspec.json.encode(value))


def _first_rows(rows: Sequence[Any]) -> Iterator[Any]:
    room = PAGE_BYTES
    for row in rows:
        kept = _within(row, max(PAGE_BYTES // len(rows) - 1, _ROW_BYTES))
        room -= size(kept) + 1
        if room < 0:
            return
        yield kept


def _within(value: object, room: int) -> Any:
    whole = cut = msgspec.json.decode(msgspec.json.encode(value))
    for characters, members in _CUTS:
        if size(cut) <= room:
            return cut
        cut = _cut(whole, characters, members)
    return cut if size(cut) <= room else {"…": "too large to show"}


def _cut(value: Any, characters: int, members: int) -> Any:
    if isinstance(value, str) and len(value) > characters + 40:
        return f"{value[:characters]}… ({len(value) - characters:,} more characters)"
    if isinstance(value, list):
        kept = [_cut(member, characters, members) for member in value[: max(members, 2)]]
        return kept + [f"… ({len(value) - len(kept):,} more)"] * (len(kept) < len(value))
    if isinstance(value, dict):
        pairs = list(value.items())[: max(members, _KEYS_KEPT)]
        fields = {_cut(key, 200, 0): _cut(member, characters, members) for key, member in pairs}
        hidden = len(value) - len(fields)
        return fields | ({"…": f"{hidden:,} more"} if hidden else {})
    return value
