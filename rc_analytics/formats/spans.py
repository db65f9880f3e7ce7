"""Cutting a large file into spans of whole rows, which different machines can read."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl

from rc_analytics.engines import in_parallel
from rc_analytics.errors import InputError, first_line
from rc_analytics.files import reading
from rc_analytics.formats.delimited import SEPARATORS
from rc_analytics.formats.source import FileBatches, Source
from rc_analytics.tables import Table

_WINDOW_BYTES = 1 << 20
_HEADER_BYTES = 64 << 10
_ROWS_TRIED = 4
_BATCH_ROWS = 50_000
_GZIP_RATIO = 5


@dataclass(frozen=True)
class Span:
    """Some or all of a file. To a reader it is a file, under the name that the user gave."""

    path: Path
    shown: str
    start: int = 0
    end: int | None = None
    """Bytes of a text file, or row groups of a Parquet file."""
    head: bytes = b""
    """The header, for a span of CSV that comes after it."""

    def __str__(self) -> str:
        return self.shown

    @property
    def suffix(self) -> str:
        return self.path.suffix

    def exists(self) -> bool:
        return self.path.exists()

    def is_file(self) -> bool:
        return self.path.is_file()

    def open(self, mode: str) -> BinaryIO:
        file = cast(BinaryIO, self.path.open(mode))
        if self.end is None:
            return file
        file.seek(self.start)
        return io.BufferedReader(_Excerpt(self.head, file, self.end - self.start), _WINDOW_BYTES)


class _Excerpt(io.RawIOBase):
    def __init__(self, head: bytes, file: BinaryIO, length: int) -> None:
        self._head, self._file, self._left = io.BytesIO(head), file, length

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._head.readinto(buffer):
            return size
        size = cast(io.BufferedReader, self._file).readinto(memoryview(buffer)[: self._left])
        self._left -= size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()


def whole(file: FileBatches) -> Span:
    return Span(file.path.absolute(), str(file.path))


def estimated_bytes(path: Path) -> int:
    """About what a file's rows come to, unpacked."""
    if _is_parquet(path):
        return sum(_row_group_bytes(path))
    with reading(path):
        return path.stat().st_size * (_GZIP_RATIO if path.suffix.lower() == ".gz" else 1)


def cut(file: FileBatches, size: int) -> list[Span]:
    """Spans of about `size` bytes, or the whole file where its format allows no cut.

    A cut in CSV is a guess, since a line may be inside a quoted cell. If the guess is wrong, the
    span before it ends with a quote open, and its reader refuses it.
    """
    span, total = whole(file), estimated_bytes(file.path)
    if total <= size or not file.can_cut:
        return [span]
    if _is_parquet(file.path):
        before = list(accumulate(_row_group_bytes(file.path), initial=0))
        firsts = {done // size: group for group, done in reversed(list(enumerate(before[:-1])))}
        bounds = [*sorted(firsts.values()), len(before) - 1]
        return [replace(span, start=start, end=end) for start, end in pairwise(bounds)]

    top = io.BytesIO(_window(file.path, 0)).readline()
    opening, ending = top.removeprefix(codecs.BOM_UTF8), file.path.suffix.lower()
    if ending in (".jsonl", ".ndjson", ".json") and opening.startswith(b"{"):
        rows, head = rb"\{", b""
    elif ending in (".csv", ".tsv", ".txt") and (row := _row_under(opening, file.table)):
        rows, head = b"(?:%b){%d}" % (row, _ROWS_TRIED), top
    else:
        return [span]

    def next_row(offset: int) -> int:
        found = re.search(rb"\n(?=%b)" % rows, _window(file.path, offset))
        return offset + found.end() if found else total

    count = -(-total // size)
    bounds = sorted(
        {0, total, *in_parallel(next_row, (total * n // count for n in range(1, count)))}
    )
    return [replace(span, start=a, end=b, head=head * bool(a)) for a, b in pairwise(bounds)]


def row_group_source(given: Any) -> Source:
    """Parquet that is not simply a file on disk: a span of row groups, or an object in S3."""
    span = given if isinstance(given, Span) else Span(given, str(given))

    def batches() -> Iterator[pl.DataFrame]:
        groups = None if span.end is None else range(span.start, span.end)
        with _parquet(span.path, span.shown) as file:
            yield from map(pl.DataFrame, file.iter_batches(_BATCH_ROWS, groups))

    return Source(span.shown, batches, lambda row: f"{span}, row {row + 1}")


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _row_group_bytes(path: Path) -> list[int]:
    with _parquet(path, str(path)) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # A column of labels is stored as a dictionary, and takes 16 bytes a row in memory.
        return [g.total_byte_size + 16 * g.num_rows * g.num_columns for g in groups]


@contextmanager
def _parquet(path: Path, shown: str) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        with reading(path), path.open("rb", buffering=0) as file:
            yield ParquetFile(file)
    except (ValueError, pl.exceptions.PolarsError) as error:
        problem = f"cannot be read as a table ({first_line(error)})"
        raise InputError(shown, problem, "check that it is a whole Parquet file") from error


def _window(path: Path, offset: int) -> bytes:
    with reading(path), path.open("rb", buffering=0) as file:
        file.seek(offset)
        return file.read(_WINDOW_BYTES)


def _row_under(header: bytes, table: Table) -> bytes | None:
    """A pattern for a row with no stray quote, if this line is beyond doubt the header."""
    for separator in SEPARATORS:
        mark = re.escape(separator.encode())
        cell = rb'(?:"(?:[^"]++|"")*+"|[^"\r\n%b]*+)' % mark
        if re.fullmatch(rb"%b(?:%b%b)++\r?\n" % (cell, mark, cell), header[:_HEADER_BYTES]):
            [names] = csv.reader([header.decode(errors="replace")], delimiter=separator)
            if len({column.name for column in table.match(names).values()}) > 1:
                return rb"%b(?:%b%b){%d}\r?\n" % (cell, mark, cell, len(names) - 1)
    return None
