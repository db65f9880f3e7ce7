"""Items and outputs, split by item id so that each partition's items fit in memory."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import polars as pl

from rc_analytics.engines import in_parallel
from rc_analytics.evidence.folder import concatenated, frame_bytes
from rc_analytics.tables import INTERNAL

MEMORY_BYTES = 160 << 20
_MOST_PARTITIONS = 256
_PARTITION = f"{INTERNAL}partition"

Partition = tuple[pl.DataFrame, Iterable[pl.DataFrame]]
"""Some of the items, and batches that hold all of their outputs."""


def partitions(
    items: Iterable[pl.DataFrame], outputs: Iterable[pl.DataFrame], scratch: Path
) -> Iterator[Partition]:
    """While the items fit there is one partition, and the outputs stream straight through it."""
    held, overflow, size = [], [], 0
    for number, batch in enumerate(items):
        size += frame_bytes(batch)
        if size <= MEMORY_BYTES:
            held.append(batch)
        else:
            overflow.append(_store(batch, scratch / f"overflow-{number}"))
    if not overflow:
        rest = iter(outputs)
        first = list(islice(rest, 1))  # this sets the readers going while the items are indexed
        yield concatenated(held), chain(first, rest)
        return

    count = min(math.ceil(size / MEMORY_BYTES), _MOST_PARTITIONS)
    no_items = batch.clear()
    item_files = _split(chain(held, map(_take, overflow)), count, scratch / "items")
    held.clear()
    output_files = _split(outputs, count, scratch / "outputs")
    for own_items, own_outputs in zip(item_files, output_files, strict=True):
        some_items = concatenated([no_items, *in_parallel(_take, own_items)])
        yield some_items, _merged(in_parallel(_take, own_outputs))


def _split(batches: Iterable[pl.DataFrame], count: int, stem: Path) -> list[list[Path]]:
    """Store the rows by the hash of their item id, and return each partition's files."""
    # The seed is its own, or a partition's ids would crowd a few of the slots of its index.
    partition = (pl.col("item_id").hash(seed=1 << 32) % count).cast(pl.UInt8).alias(_PARTITION)

    def split(numbered: tuple[int, pl.DataFrame]) -> dict[int, Path]:
        number, rows = numbered[0], numbered[1].with_columns(partition)
        pieces = rows.partition_by(_PARTITION, as_dict=True, include_key=False)
        return {n: _store(piece, Path(f"{stem}-{number}-{n}")) for (n,), piece in pieces.items()}

    stored = list(in_parallel(split, enumerate(batches)))
    return [[files[n] for files in stored if n in files] for n in range(count)]


def _store(rows: pl.DataFrame, path: Path) -> Path:
    path.write_bytes(rows.write_ipc(None, compression="lz4").getbuffer())
    return path


def _take(path: Path) -> pl.DataFrame:
    rows = pl.read_ipc(path.read_bytes())
    path.unlink()
    return rows


def _merged(pieces: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small pieces as batches that are worth scoring."""
    held: list[pl.DataFrame] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += frame_bytes(piece)
        if size > MEMORY_BYTES // 10:
            yield concatenated(held)
            held, size = [], 0
    if held:
        yield concatenated(held)
