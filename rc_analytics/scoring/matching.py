"""Pairing each output with its item, and finding the ids that are repeated, unknown or absent."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import polars as pl

from rc_analytics.errors import InputError, quoted
from rc_analytics.evidence.folder import frame_bytes
from rc_analytics.scoring.roster import PASS
from rc_analytics.scoring.rows import ROW, Rows
from rc_analytics.tables import INTERNAL

_ITEM = f"{INTERNAL}item"
_BATCH_BYTES = 12 << 20


class Matcher:
    def __init__(self, item_rows: Rows, output_rows: Rows, passes: pl.DataFrame) -> None:
        self._item_rows, self._output_rows, self._passes = item_rows, output_rows, passes

    def match(self, items: pl.DataFrame, outputs: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A row for every pass and item of one partition, with the columns of both tables.

        The outputs come in the order given, and after them the ones that are missing.
        """
        positions = self._positions(items, outputs["item_id"])
        if positions.has_nulls():
            self._refuse_unknown_item(outputs.filter(positions.is_null()))
        slots = outputs[PASS].cast(pl.Int64) * items.height + positions
        is_empty = pl.repeat(True, self._passes.height * items.height, eager=True)
        empty = is_empty.scatter(slots, False).arg_true()
        if len(is_empty) - len(empty) < outputs.height:
            self._refuse_repeated_output(outputs)

        content, outputs = items.drop("item_id", ROW).rechunk(), outputs.drop(ROW)
        row_bytes = sum(frame_bytes(rows) / max(rows.height, 1) for rows in (content, outputs))
        size = int(_BATCH_BYTES / row_bytes) + 1
        for start in range(0, outputs.height, size):
            yield self._complete(outputs.slice(start, size), content[positions.slice(start, size)])
        for start in range(0, len(empty), size):
            slots = empty.slice(start, size)
            absent = {
                PASS: slots // items.height,
                "item_id": items["item_id"][slots % items.height],
            }
            rows = outputs.clear(len(slots)).with_columns(**absent)
            yield self._complete(rows, content[slots % items.height])

    def _positions(self, items: pl.DataFrame, ids: pl.Series) -> pl.Series:
        """Where each id stands among the items. Joining on hashes takes half the time."""
        for seed in count():
            numbered = items.select(pl.col("item_id").hash(seed)).with_row_index(_ITEM)
            if numbered["item_id"].n_unique() == items.height:
                break
            self._refuse_repeated_item(items)  # if it returns, two ids only share a hash
        hashes = ids.to_frame().lazy().select(pl.col("item_id").hash(seed))
        found = hashes.join(numbered.lazy(), "item_id", "left", maintain_order="left")
        return found.select(_ITEM).collect(engine="streaming").to_series()

    def _complete(self, outputs: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
        return outputs.drop(PASS).hstack(self._passes[outputs[PASS]]).hstack(items)

    def _refuse_repeated_item(self, items: pl.DataFrame) -> None:
        for first, second in _first_repeat(items, "item_id"):
            earlier = self._item_rows.locate(first[ROW])
            problem = f"the id {quoted(first['item_id'])} is repeated from {earlier}"
            raise InputError(
                self._item_rows.locate(second[ROW]), problem, "give each item its own id"
            )

    def _refuse_unknown_item(self, unknown: pl.DataFrame) -> None:
        row, item_id = unknown.select(ROW, "item_id").sort(ROW).row(0)
        problem = f"the id {quoted(item_id)} is not an item of {self._item_rows.name}"
        fix = "add the item, or correct the id; ids are text, so 7 and 007 differ"
        raise InputError(self._output_rows.locate(row), problem, fix)

    def _refuse_repeated_output(self, outputs: pl.DataFrame) -> None:
        for first, second in _first_repeat(outputs, PASS, "item_id"):
            name = self._passes["candidate_id"][first[PASS]]
            earlier = self._output_rows.locate(first[ROW])
            problem = f"{quoted(name)} answered {quoted(first['item_id'])} already, at {earlier}"
            fix = "keep one output, or number the passes in a repeat column"
            raise InputError(self._output_rows.locate(second[ROW]), problem, fix)


def _first_repeat(rows: pl.DataFrame, *key: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The earliest row that repeats a key, if any does, after the row that it repeats."""
    rows = rows.select(*dict.fromkeys([*key, "item_id", ROW])).sort(ROW)
    for second in rows.filter(~pl.struct(key).is_first_distinct()).head(1).rows(named=True):
        yield rows.filter(**{name: second[name] for name in key}).row(0, named=True), second
