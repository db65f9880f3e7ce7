"""Parquet files: on disk, in S3, or some of their row groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from rc_analytics.files import reading
from rc_analytics.formats.frames import BATCH_ROWS, converting
from rc_analytics.formats.source import Source
from rc_analytics.formats.spans import Span

_FIX = "check that it is a whole Parquet file"


def parquet_source(path: Path | Span) -> Source:
    def batches() -> Iterator[pl.DataFrame]:
        if isinstance(path, Path):  # polars is the faster, but opens only whole files on disk
            with reading(path), converting(path, _FIX):
                rows = pl.scan_parquet(path, glob=False, hive_partitioning=False)
                yield from rows.collect_batches(chunk_size=BATCH_ROWS)
        else:
            span = path if isinstance(path, Span) else Span(path, str(path))
            groups = None if span.end is None else range(span.start, span.end)
            with _opened(span.path, span) as file:
                yield from map(pl.DataFrame, file.iter_batches(BATCH_ROWS, groups))

    on_disk = path if isinstance(path, Path) else None
    return Source(str(path), batches, lambda row: f"{path}, row {row + 1}", on_disk)


def row_group_bytes(path: Path) -> list[int]:
    """About what each row group comes to in memory."""
    with _opened(path, path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # A column of labels is stored as a dictionary, and takes 16 bytes a row in memory.
        return [g.total_byte_size + 16 * g.num_rows * g.num_columns for g in groups]


@contextmanager
def _opened(path: Path, place: object) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with converting(place, _FIX), reading(path), path.open("rb", buffering=0) as file:
        yield ParquetFile(file)
