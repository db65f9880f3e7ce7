"""Pairing each output with its item, and finding the ids that are repeated, unknown or absent."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import polars as pl

from rc_analytics.errors import InputError, quoted
from rc_analytics.scoring.roster import PASS
from rc_analytics.scoring.rows import ROW, Rows
from rc_analytics.tables import INTERNAL

_ITEM = f"{INTERNAL}item"
_BATCH_ROWS = 250_000


class Matcher:
    def __init__(self, item_rows: Rows, output_rows: Rows, passes: pl.DataFrame) -> None:
        self._item_rows, self._output_rows, self._passes = item_rows, output_rows, passes

    def match(self, items: pl.DataFrame, outputs: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A row for every pass and item of one partition, with the columns of both tables.

        The outputs come in the order given, and after them the ones that are missing.
        """
        outputs = outputs.with_columns(self._positions(items, outputs["item_id"]))
        if outputs[_ITEM].has_nulls():
            self._refuse_unknown_item(outputs)

        slots = outputs[PASS].cast(pl.Int64) * items.height + outputs[_ITEM]
        is_empty = pl.repeat(True, self._passes.height * items.height, eager=True)
        empty = is_empty.scatter(slots, False).arg_true()
        if len(is_empty) - len(empty) < outputs.height:
            self._refuse_repeated_output(outputs)

        item_ids, content = items["item_id"], items.drop("item_id", ROW).rechunk()
        outputs = outputs.drop(ROW)
        for rows in outputs.iter_slices(_BATCH_ROWS):
            yield self._complete(rows, content)
        for start in range(0, len(empty), _BATCH_ROWS):
            some = empty.slice(start, _BATCH_ROWS)
            item = some % items.height
            slot = {PASS: some // items.height, _ITEM: item, "item_id": item_ids[item]}
            yield self._complete(outputs.clear(len(some)).with_columns(**slot), content)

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

    def _complete(self, rows: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
        return rows.drop(PASS, _ITEM).hstack(self._passes[rows[PASS]]).hstack(items[rows[_ITEM]])

    def _refuse_repeated_item(self, items: pl.DataFrame) -> None:
        for first, second in _first_repeat(items, "item_id"):
            earlier = self._item_rows.locate(first[ROW])
            problem = f"the id {quoted(first['item_id'])} is repeated from {earlier}"
            raise InputError(
                self._item_rows.locate(second[ROW]), problem, "give each item its own id"
            )

    def _refuse_unknown_item(self, outputs: pl.DataFrame) -> None:
        row, item_id = (
            outputs.filter(pl.col(_ITEM).is_null()).select(ROW, "item_id").sort(ROW).row(0)
        )
        problem = f"the id {quoted(item_id)} is not an item of {self._item_rows.name}"
        fix = "add the item, or correct the id; ids are text, so 7 and 007 differ"
        raise InputError(self._output_rows.locate(row), problem, fix)

    def _refuse_repeated_output(self, outputs: pl.DataFrame) -> None:
        for first, second in _first_repeat(outputs, PASS, _ITEM):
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
