"""Rows from any source, under our column names and types, checked as they are read."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

import polars as pl

from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.folder import as_text
from rc_analytics.formats.source import Source
from rc_analytics.tables import INTERNAL, MAX_AMOUNT, MAX_REPEAT, Column, Table

ROW = f"{INTERNAL}row"
"""Each row's number across all of its table's sources, from which an error finds its line."""

_USER = f"{INTERNAL}user:"
"""Starts the name of a user's column, until all are known and can be given final names."""

# `0,25` has one reading. `1,250` has two, and is refused.
_DECIMAL_COMMA = r"^(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)$"
_FIXES = {
    "amount": f"write a plain number from 0 to {MAX_AMOUNT:.0e}, or leave it empty if unknown",
    "repeat": f"number the passes with whole numbers from 0 to {MAX_REPEAT:,}",
}


def user_columns(columns: Sequence[str]) -> dict[str, str]:
    """The user's own columns: each one's header, by the name that it travels under."""
    return {name: name.removeprefix(_USER) for name in columns if name.startswith(_USER)}


class Rows:
    """One table's sources, read once, in order."""

    def __init__(self, sources: Sequence[Source], table: Table) -> None:
        self._sources, self._table = sources, table
        self._starts: list[int] = []
        self.name = ", ".join(dict.fromkeys(source.name for source in sources)) or table.name

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Batches with every column of the table, `ROW`, and the user's own columns."""
        done = 0
        for source in self._sources:
            self._starts.append(done)
            headers: dict[str, None] = {}
            for batch in source.batches():
                if batch.height:
                    headers |= dict.fromkeys(batch.columns)
                    yield self._checked(batch, source, done)
                    done += batch.height
            if headers and "output" in self._table.schema:
                self._require(["output", "error"], list(headers), source.name)

    def locate(self, row: int) -> str:
        number = bisect_right(self._starts, row) - 1
        return self._sources[number].locate(row - self._starts[number])

    def _checked(self, batch: pl.DataFrame, source: Source, start: int) -> pl.DataFrame:
        given = {column.name: column for column in batch}
        ours: dict[Column, pl.Series] = {}
        for header, column in self._table.match(given).items():
            if column in ours:
                problem = f"{listing([ours[column].name, header])} both name {column.name}"
                raise InputError(source.name, problem, "keep one of them, or rename the other")
            ours[column] = given.pop(header)
        numbers = pl.int_range(start, start + batch.height, eager=True).alias(ROW)
        rows = pl.DataFrame(
            [
                *(self._typed(c, ours.get(c), source, numbers) for c in self._table.columns),
                numbers,
                *(_plain(values).alias(_USER + header) for header, values in given.items()),
            ]
        )
        for column in self._table.columns:
            if column.kind == "id":
                rows = self._identified(rows, column, batch.columns, source)
        return rows

    def _typed(
        self, column: Column, values: pl.Series | None, source: Source, numbers: pl.Series
    ) -> pl.Series:
        if values is None:
            return pl.Series(column.name, dtype=column.dtype).extend_constant(None, len(numbers))
        values = values.alias(column.name)
        if column.is_number:
            return self._numbers(column, values, numbers)
        try:
            text = as_text(values)
        except pl.exceptions.PolarsError:
            problem = f"the column {column.name} holds {values.dtype}, which is not text"
            raise InputError(source.name, problem, "convert it to text") from None
        if column.kind == "id":
            return text if source.exact_ids else text.str.strip_chars()
        if column.name == "error":
            return text.set(text.str.contains(r"^\s*(?i:false)?\s*$"), None)
        if source.has_nulls or column.name == "input":
            return text
        return text.set(~text.str.contains(r"\S"), None)

    def _numbers(self, column: Column, values: pl.Series, numbers: pl.Series) -> pl.Series:
        if not values.dtype.is_numeric():
            values = as_text(values)
        parsed = values.cast(pl.Float64, strict=False)
        if parsed.null_count() > values.null_count():
            text = values.str.strip_chars()
            values = text.set(text == "", None)
            with_point = values.str.replace(",", ".").zip_with(
                values.str.contains(_DECIMAL_COMMA), values
            )
            parsed = with_point.cast(pl.Float64, strict=False)
        unreadable = parsed.is_null() & values.is_not_null()
        parsed = parsed.fill_nan(None)
        allowed = column.holds(pl.first())
        if column.kind == "repeat":
            allowed &= (pl.first() % 1 == 0).fill_null(True)
        for row in (unreadable | ~parsed.to_frame().select(allowed).to_series()).arg_true().head(1):
            problem = f"{column.name} cannot be {quoted(values[row])}"
            raise InputError(self.locate(numbers[row]), problem, _FIXES[column.kind])
        return parsed.cast(column.dtype)

    def _identified(
        self, rows: pl.DataFrame, column: Column, headers: list[str], source: Source
    ) -> pl.DataFrame:
        """The rows that have this id. One without it is blank throughout, or an error."""
        has_id = rows.select(column.holds(pl.col(column.name))).to_series()
        if has_id.all():
            return rows
        nameless = rows.filter(~has_id)
        cells = pl.DataFrame([as_text(values) for values in nameless.drop(ROW)])
        filled = cells.select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
        for row in nameless[ROW].filter(filled).head(1):
            self._require([column.name], headers, source.name)
            fix = "fill it in, or remove the row"
            raise InputError(self.locate(row), f"the row has no {column.name}", fix)
        return rows.filter(has_id)

    def _require(self, any_of: list[str], headers: list[str], place: str) -> None:
        if not any(column.name in any_of for column in self._table.match(headers).values()):
            problem = f"there is no column {any_of[0]}; the columns are {listing(headers)}"
            raise InputError(place, problem, f"add it, or rename a column to {any_of[0]}")


def _plain(values: pl.Series) -> pl.Series:
    """Categories as their text, so that parts and runs never disagree about the codes."""
    return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values
