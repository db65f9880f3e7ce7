"""Rows that were read once and are needed later."""

import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from rc_analytics.files import writing

_MEMORY_BYTES = 4 << 20


class Spool:
    """Frames in the order added: in memory while few, then in a private file with no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        weakref.finalize(self, self._file.close)

    def add(self, rows: pl.DataFrame) -> None:
        content = rows.write_ipc(None, compression="lz4").getbuffer()
        with writing(Path(tempfile.gettempdir())):
            self._spans.append((self._file.seek(0, 2), self._file.write(content)))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for start, length in self._spans:
            self._file.seek(start)
            yield pl.read_ipc(self._file.read(length))
