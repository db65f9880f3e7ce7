"""Items and outputs, split by item id into pieces that fit in memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from rc_analytics.evidence.folder import common_schema, conform, frame_bytes
from rc_analytics.tables import INTERNAL

MEMORY_BYTES = 400 << 20
_BUCKETS = 64
_BUCKET = f"{INTERNAL}bucket"


class Partitions:
    """Holds rows in memory up to a budget, and past that in buckets on disk.

    An item and all of its outputs share a partition, so each can be checked and scored alone.
    """

    def __init__(self, folder: Path, **empty: pl.DataFrame) -> None:
        self._folder = folder
        self._schemas = {table: [rows.schema] for table, rows in empty.items()}
        self._held: dict[str, list[pl.DataFrame]] = {table: [] for table in empty}
        self._held_bytes = 0
        self._files: dict[tuple[str, int], list[Path]] = defaultdict(list)
        self._bucket_bytes: Counter[int] = Counter()

    def add(self, table: str, rows: pl.DataFrame) -> None:
        if rows.schema not in self._schemas[table]:
            self._schemas[table].append(rows.schema)
        self._held[table].append(rows)
        self._held_bytes += frame_bytes(rows)
        if self._held_bytes > (MEMORY_BYTES // 4 if self._files else MEMORY_BYTES):
            self._spill()

    def schema(self, table: str) -> pl.Schema:
        return common_schema(self._schemas[table])

    def __iter__(self) -> Iterator[dict[str, pl.DataFrame]]:
        if not self._files:
            yield {table: self._joined(table, held) for table, held in self._held.items()}
            return
        self._spill()
        buckets: list[int] = []
        for bucket in sorted(self._bucket_bytes):
            buckets.append(bucket)
            if sum(self._bucket_bytes[b] for b in buckets) > MEMORY_BYTES // 4:
                yield {table: self._read(table, buckets) for table in self._held}
                buckets = []
        if buckets:
            yield {table: self._read(table, buckets) for table in self._held}

    def _spill(self) -> None:
        bucket_of = (pl.col("item_id").hash() % _BUCKETS).cast(pl.UInt8).alias(_BUCKET)
        for table, held in self._held.items():
            rows = self._joined(table, held).with_columns(bucket_of)
            pieces = rows.partition_by(_BUCKET, as_dict=True, include_key=False)
            for (bucket,), piece in pieces.items():
                files = self._files[table, bucket]
                files.append(self._folder / f"{table}-{bucket}-{len(files)}.arrow")
                files[-1].write_bytes(piece.write_ipc(None).getbuffer())
                self._bucket_bytes[bucket] += frame_bytes(piece)
        self._held_bytes = 0

    def _read(self, table: str, buckets: list[int]) -> pl.DataFrame:
        pieces = []
        for path in (path for bucket in buckets for path in self._files[table, bucket]):
            pieces.append(pl.read_ipc(path.read_bytes()))
            path.unlink()
        return self._joined(table, pieces)

    def _joined(self, table: str, pieces: list[pl.DataFrame]) -> pl.DataFrame:
        """The pieces as one frame. The list is emptied, to free them."""
        schema = self.schema(table)
        rows = pl.concat([schema.to_frame(), *(conform(piece, schema) for piece in pieces)])
        pieces.clear()
        return rows
