"""Text files in chunks of whole lines, which DuckDB parses side by side in bounded memory."""

import codecs
import gzip
import io
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, AnyStr, BinaryIO, cast

import polars as pl

from rc_analytics.engines import connect, literal
from rc_analytics.errors import InputError
from rc_analytics.files import reading, writing

if TYPE_CHECKING:
    import duckdb

CHUNK_BYTES = 12 << 20
MAX_ROW_BYTES = 256 << 20

_own = threading.local()


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with (
        reading(path),
        gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
    ):
        yield cast(BinaryIO, file)


def read_chunks(path: Path, encoding: str | None = None) -> Iterator[bytes]:
    """The file as UTF-8 with no byte-order mark, cut only after a line feed."""
    with opened(path) as file:
        if encoding:
            text = io.TextIOWrapper(file, encoding, newline="")
            chunks = (chunk.encode() for chunk in _cut(text, path))
        else:
            chunks = _cut(file, path)
        for first in islice(chunks, 1):
            yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _cut(file: IO[AnyStr], path: Path) -> Iterator[AnyStr]:
    while chunk := file.read(CHUNK_BYTES):
        rest_of_line = file.readline(MAX_ROW_BYTES)
        if len(rest_of_line) == MAX_ROW_BYTES:
            problem = f"a line is over the limit of {MAX_ROW_BYTES >> 20} MiB"
            raise InputError(path, problem, "end each row with a line feed")
        chunk += rest_of_line  # grows in place, where a new sum would copy it
        yield chunk


def parse_chunk(function: str, options: str, *content: bytes) -> pl.DataFrame | None:
    """What a DuckDB reader makes of `content`, or None if it refuses any of it."""
    import duckdb

    with writing(Path(tempfile.gettempdir())):
        if not hasattr(_own, "scratch"):  # reused by this thread, and removed when it ends
            _own.scratch = tempfile.NamedTemporaryFile(prefix=".rca-")  # noqa: SIM115
        _own.scratch.seek(0)
        _own.scratch.writelines(content)
        _own.scratch.truncate()
    query = f"from {function}({literal(_own.scratch.name)}, hive_partitioning = false, {options})"
    try:
        with _database().cursor() as cursor:
            return pl.DataFrame(cursor.sql(query))
    except duckdb.Error:
        return None


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    return connect(threads=1)  # the chunks are what runs in parallel
