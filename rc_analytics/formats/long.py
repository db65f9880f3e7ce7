"""One table with a row for each output, which repeats its item's input and reference."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl

from rc_analytics.dtypes import as_text
from rc_analytics.errors import InputError, listing
from rc_analytics.formats.columns import Columns, Mapper, as_candidates, refuse_unknown
from rc_analytics.formats.request import Submission
from rc_analytics.formats.source import Source
from rc_analytics.formats.spool import spooled
from rc_analytics.formats.tabular import Reading, Tabular, several
from rc_analytics.tables import ITEMS, OUTPUTS, REFERENCES, Table, spelling

_BOTH = Table("outputs", tuple(dict.fromkeys([*OUTPUTS.columns, *ITEMS.columns])), OUTPUTS.key)
_CONTENT = ("input", "reference", REFERENCES)
_OF_OUTPUTS = set(map(spelling, [*OUTPUTS.schema, "score", "input_tokens", "output_tokens"]))


def long_submission(
    table: Tabular, columns: Columns, candidate_id: str | Sequence[str] | None, reading: Reading
) -> Submission:
    """A further column stays with the items, unless it differs between the rows of one."""
    refuse_unknown(columns)
    groups = [Mapper(_BOTH, columns).open(one, reading) for one in several(table)]
    sources = list(map(spooled, as_candidates(groups, candidate_id)))
    for source in sources:
        for rows in islice(source.batches(), 1):
            _require_columns(rows.columns, source.name)
    repeated = RepeatedItems(sources, "give each row of an item the same input and reference")
    of_outputs = _OF_OUTPUTS | repeated.varying

    def outputs(source: Source) -> Iterator[pl.DataFrame]:
        for rows in source.batches():
            ids = _id_headers(rows)
            yield rows[[n for n in rows.columns if spelling(n) in of_outputs or n in ids]]

    replies = [replace(source, batches=partial(outputs, source)) for source in sources]
    return Submission(repeated.items(without=of_outputs), replies)


class RepeatedItems:
    """Rows in which an item stands several times. The sources are read more than once."""

    def __init__(self, sources: Sequence[Source], fix: str) -> None:
        self._sources = sources
        parts = [
            _hashes(rows, source).with_columns(_source=number)
            for number, source in enumerate(sources)
            for rows in source.batches()
        ]
        empty = pl.DataFrame(schema={"_id": pl.UInt64, "_source": pl.Int32})
        hashes = pl.concat([empty, *parts], how="diagonal").with_columns(
            _row=pl.int_range(pl.len(), dtype=pl.UInt32).over("_source")
        )
        hashes = hashes.drop_nulls("_id")  # the scorer finds these again among the outputs
        firsts = hashes.with_row_index("_n").select(pl.col("_n").first().over("_id"))["_n"]
        differs = {c.name: c.ne_missing(c[firsts]) for c in hashes if not c.name.startswith("_")}
        for name in (name for name in _CONTENT if name in differs):
            for row in differs[name].arg_true().head(1):
                here, earlier = (
                    sources[hashes["_source"][n]].locate(hashes["_row"][n])
                    for n in (row, firsts[row])
                )
                raise InputError(here, f"this item has another {name} at {earlier}", fix)
        self.varying = {name for name, rows in differs.items() if rows.any()}
        """The columns, by `spelling`, that differ between the rows of some item."""
        self._firsts = hashes.filter(pl.col("_id").is_first_distinct()).select("_source", "_row")

    def items(self, without: Collection[str] = ()) -> list[Source]:
        """Each item from the first row that has it, less the columns spelled as in `without`."""

        def distinct(source: Source, kept: pl.Series) -> Source:
            def batches() -> Iterator[pl.DataFrame]:
                done = 0
                for rows in source.batches():
                    ids = _id_headers(rows)
                    names = [n for n in rows.columns if spelling(n) not in without or n in ids]
                    start, end = kept.search_sorted(done), kept.search_sorted(done + rows.height)
                    yield rows[names][kept[start:end] - done]
                    done += rows.height

            return replace(source, batches=batches, locate=lambda row: source.locate(kept[row]))

        return [
            distinct(source, self._firsts.filter(_source=number)["_row"])
            for number, source in enumerate(self._sources)
        ]


def _require_columns(headers: list[str], place: str) -> None:
    ours = {column.name for column in OUTPUTS.match(headers).values()}
    if ours.isdisjoint(["output", "error"]):
        problem = f"a table needs --output-col; its columns are {listing(headers)}"
        raise InputError(place, problem, "name the column of each candidate's outputs")
    if "item_id" not in ours:
        problem = f"there is no column item_id; the columns are {listing(headers)}"
        raise InputError(place, problem, "name the column of ids, or of inputs, with --id-col")


def _id_headers(rows: pl.DataFrame) -> list[str]:
    return [name for name, column in ITEMS.match(rows.columns).items() if column.kind == "id"]


def _hashes(rows: pl.DataFrame, source: Source) -> pl.DataFrame:
    """A hash in place of each cell that could be the item's, so that no text stays in memory."""
    headers = _id_headers(rows)
    ids = as_text(rows[headers[0]]) if headers else pl.repeat("", rows.height, eager=True)
    ids = ids if source.exact_ids else ids.str.strip_chars()
    texts = {
        spelling(column.name): as_text(column)
        for column in rows
        if spelling(column.name) not in _OF_OUTPUTS and column.name not in headers
    }
    texts["_id"] = ids.set(ids == "", None)  # no spelling has an underscore
    return pl.DataFrame({name: t.hash().set(t.is_null(), None) for name, t in texts.items()})
