"""Items and outputs, split by item id so that each partition's items fit in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import polars as pl

from rc_analytics.evidence.folder import concatenated, frame_bytes
from rc_analytics.tables import INTERNAL

MEMORY_BYTES = 128 << 20
_BUCKETS = 64
_BUCKET = f"{INTERNAL}bucket"

Partition = tuple[pl.DataFrame, Iterable[pl.DataFrame]]
"""Some of the items, and batches that hold all of their outputs."""


def partitions(
    items: Iterable[pl.DataFrame], outputs: Iterable[pl.DataFrame], scratch: Path
) -> Iterator[Partition]:
    """While the items fit there is one partition, and the outputs stream straight through it."""
    stored_items, stored_outputs = _Buckets(scratch / "items"), _Buckets(scratch / "outputs")
    for batch in items:
        stored_items.add(batch)
    if not stored_items.sizes:
        rest = iter(outputs)
        first = list(islice(rest, 1))  # this sets the readers going while the items are indexed
        yield stored_items.take_held(), chain(first, rest)
        return
    stored_items.spill()
    for batch in outputs:
        stored_outputs.add(batch)
    stored_outputs.spill()
    group: list[int] = []
    for bucket in range(_BUCKETS):
        group.append(bucket)
        if sum(stored_items.sizes[b] for b in group) > MEMORY_BYTES // 4 or bucket == _BUCKETS - 1:
            yield concatenated(list(stored_items.read(group))), _merged(stored_outputs.read(group))
            group = []


def _merged(pieces: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small pieces as batches that are worth scoring."""
    held: list[pl.DataFrame] = []
    size = 0
    for piece in pieces:
        held.append(piece)
        size += frame_bytes(piece)
        if size > MEMORY_BYTES // 8:
            yield concatenated(held)
            held, size = [], 0
    if held:
        yield concatenated(held)


class _Buckets:
    """One table's rows: in memory up to the budget, and past that on disk, by id."""

    def __init__(self, stem: Path) -> None:
        self.sizes: Counter[int] = Counter()
        self._stem = stem
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._files: dict[int, list[Path]] = defaultdict(list)
        self._no_rows = pl.DataFrame()

    def add(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        self._held_bytes += frame_bytes(rows)
        if self._held_bytes > MEMORY_BYTES:
            self.spill()

    def take_held(self) -> pl.DataFrame:
        rows = concatenated(self._held)
        self._held, self._held_bytes = [], 0
        return rows

    def spill(self) -> None:
        if not self._held:
            return
        bucket_of = (pl.col("item_id").hash() % _BUCKETS).cast(pl.UInt8).alias(_BUCKET)
        rows = self.take_held()
        self._no_rows = rows.clear()
        pieces = rows.with_columns(bucket_of).partition_by(_BUCKET, as_dict=True, include_key=False)
        for (bucket,), piece in pieces.items():
            files = self._files[bucket]
            files.append(self._stem.with_suffix(f".{bucket}-{len(files)}"))
            files[-1].write_bytes(piece.write_ipc(None).getbuffer())
            self.sizes[bucket] += frame_bytes(piece)

    def read(self, buckets: list[int]) -> Iterator[pl.DataFrame]:
        if self.sizes:
            yield self._no_rows
        for path in (path for bucket in buckets for path in self._files[bucket]):
            yield pl.read_ipc(path.read_bytes())
            path.unlink()
