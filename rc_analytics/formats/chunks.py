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

BLOCK_BYTES = 256 << 10
BLOCKS_PER_CHUNK = 48
MAX_ROW_BYTES = 256 << 20

_own = threading.local()


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with (
        reading(path),
        gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
    ):
        yield cast(BinaryIO, file)


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[bytes]:
    """The file as UTF-8 with no byte-order mark, cut only after a line feed."""
    with opened(path) as file:
        blocks = _recoded(file, path, encoding) if encoding else _cut(file, path)
        for first in islice(blocks, 1):
            yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks


def in_chunks(blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Blocks are small, so that their memory is reused. A chunk has enough to be worth a query."""
    while chunk := list(islice(blocks, BLOCKS_PER_CHUNK)):
        yield chunk


def _recoded(file: BinaryIO, path: Path, encoding: str) -> Iterator[bytes]:
    with io.TextIOWrapper(file, encoding, newline="") as text:
        yield from map(str.encode, _cut(text, path))


def _cut(file: IO[AnyStr], path: Path) -> Iterator[AnyStr]:
    while block := file.read(BLOCK_BYTES):
        rest_of_line = file.readline(MAX_ROW_BYTES)
        if len(rest_of_line) == MAX_ROW_BYTES:
            problem = f"a line is over the limit of {MAX_ROW_BYTES >> 20} MiB"
            raise InputError(path, problem, "end each row with a line feed")
        yield block + rest_of_line


def parse_chunk(function: str, options: str, chunk: list[bytes]) -> pl.DataFrame | None:
    """What a DuckDB reader makes of a chunk, or None if it refuses any of it."""
    import duckdb

    with writing(Path(tempfile.gettempdir())):
        if not hasattr(_own, "scratch"):  # reused by this thread, and removed when it ends
            _own.scratch = tempfile.NamedTemporaryFile(prefix=".rca-")  # noqa: SIM115
        _own.scratch.seek(0)
        _own.scratch.writelines(chunk)
        _own.scratch.truncate()
    query = f"from {function}({literal(_own.scratch.name)}, hive_partitioning = false, {options})"
    try:
        with _database().cursor() as cursor:
            return pl.DataFrame(cursor.sql(query))
    except (duckdb.Error, pl.exceptions.ComputeError):  # the second, if it fails part way
        return None


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    return connect(threads=1)  # the chunks are what runs in parallel
