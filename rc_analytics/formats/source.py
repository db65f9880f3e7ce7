"""What every reader gives to the scorer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl


@dataclass(frozen=True)
class Source:
    """Rows of one file or frame, with the user's own headers and no value altered."""

    name: str
    batches: Callable[[], Iterator[pl.DataFrame]]
    locate: Callable[[int], str]
    """The place of a row, counted from 0, in words. It may be slow: only errors need it."""
    path: Path | None = None
    has_nulls: bool = True
    """False for a format, such as CSV, in which a blank cell is the only way to say "none"."""
    exact_ids: bool = False
    """True where white space around an id is part of it, and not an accident of typing."""
