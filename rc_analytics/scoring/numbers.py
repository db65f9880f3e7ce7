"""Costs, latencies and pass numbers, as people write them. What could be misread is refused."""

from collections.abc import Callable, Mapping

import polars as pl

from rc_analytics.dtypes import as_text
from rc_analytics.errors import InputError, quoted
from rc_analytics.tables import MAX_AMOUNT, MAX_REPEAT, Column

# `0,25` has one reading. `1,250` has two, and so has `1.250` where commas mark decimals.
_DECIMAL_COMMA = r"^\s*(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)\s*$"
_THOUSANDS_POINT = r"^[1-9]\d{0,2}\.\d{3}$"

_FIXES = {
    "amount": f"write a number from 0 to {MAX_AMOUNT:.0e}, with no unit or thousands mark",
    "repeat": f"number the passes with whole numbers from 0 to {MAX_REPEAT:,}",
}


def read_numbers(
    given: Mapping[Column, pl.Series], locate: Callable[[int], str]
) -> dict[Column, pl.Series]:
    """Each column in its own type. A blank or NaN is unknown."""
    given = {column: _number_or_text(column, values) for column, values in given.items()}
    parsed = {column: values.cast(pl.Float64, strict=False) for column, values in given.items()}
    if any(parsed[column].count() < values.count() for column, values in given.items()):
        texts = {c: v.str.strip_chars() for c, v in given.items() if v.dtype == pl.String}
        has_commas = any(text.str.contains(_DECIMAL_COMMA).any() for text in texts.values())
        for column, text in texts.items():
            given[column] = text = text.set(text == "", None)
            if has_commas:
                text = text.set(text.str.contains(_THOUSANDS_POINT), None).str.replace(",", ".")
            parsed[column] = text.cast(pl.Float64, strict=False)
    return {column: _checked(column, given[column], parsed[column], locate) for column in given}


def _number_or_text(column: Column, values: pl.Series) -> pl.Series:
    if values.dtype == pl.Duration:
        is_time = column.name.endswith("_ms")
        return values.dt.total_milliseconds(fractional=True) if is_time else values.dt.to_string()
    # By way of text, a 32-bit 0.1 stays 0.1.
    return values if values.dtype.is_numeric() and values.dtype != pl.Float32 else as_text(values)


def _checked(
    column: Column, given: pl.Series, parsed: pl.Series, locate: Callable[[int], str]
) -> pl.Series:
    number = pl.col("parsed").fill_nan(None)
    is_fine = column.holds(number) & (pl.col("parsed").is_null() == pl.col("given").is_null())
    if column.kind == "repeat":
        is_fine &= (number % 1 == 0).fill_null(True)
    read = pl.DataFrame({"given": given, "parsed": parsed}).select(number, is_fine=is_fine)
    if not read["is_fine"].all():
        row = (~read["is_fine"]).arg_true()[0]
        problem = f"{column.name} cannot be {quoted(given[row])}"
        raise InputError(locate(row), problem, _FIXES[column.kind])
    return read["parsed"].cast(column.dtype).alias(column.name)
