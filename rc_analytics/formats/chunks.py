"""Text files in chunks of whole lines, which DuckDB parses side by side in bounded memory."""

import codecs
import gzip
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import polars as pl

from rc_analytics.engines import connect, literal
from rc_analytics.errors import InputError
from rc_analytics.files import reading, writing

if TYPE_CHECKING:
    import duckdb

CHUNK_BYTES = 8 << 20
MAX_ROW_BYTES = 256 << 20


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with (
        reading(path),
        gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file,
    ):
        yield cast(BinaryIO, file)


def read_chunks(path: Path, encoding: str | None = None) -> Iterator[bytes]:
    """The file as UTF-8 with no byte-order mark, cut only after a line feed."""
    with opened(path) as raw:
        file = codecs.EncodedFile(raw, "utf-8", encoding) if encoding else raw
        rest = file.read(CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        while more := file.read(CHUNK_BYTES):
            end = more.rfind(b"\n") + 1
            if end:
                yield rest + memoryview(more)[:end]
            rest = more[end:] if end else rest + more
            if len(rest) > MAX_ROW_BYTES:
                problem = f"a line is over the limit of {MAX_ROW_BYTES >> 20} MiB"
                raise InputError(path, problem, "end each row with a line feed")
        if rest:
            yield rest


def parse_chunk(function: str, options: str, *content: bytes) -> pl.DataFrame | None:
    """What a DuckDB reader makes of `content`, or None if it refuses any of it."""
    import duckdb

    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix=".rca-") as home:
        path = Path(home, "chunk")
        with path.open("wb") as file:
            file.writelines(content)
        query = f"from {function}({literal(path)}, hive_partitioning = false, {options})"
        try:
            with _database().cursor() as cursor:
                return pl.DataFrame(cursor.sql(query))
        except duckdb.Error:
            return None


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    return connect(threads=1)  # the chunks are what runs in parallel
