"""Giving one type to columns that differ between batches, files or runs, with nothing lost."""

from typing import NamedTuple

import polars as pl

_EXACT_FLOAT = 2**53
_TOO_WIDE = (pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal)


class Shape(NamedTuple):
    """What decides the type of each column, when a frame is joined with others."""

    schema: pl.Schema
    blank: set[str]
    """The columns with no value. Their type says little: it may be text for want of a better."""
    long: set[str]
    """The columns that a float would round."""

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Shape":
        wholes = (column for column in frame if column.dtype == pl.Int64)
        long = {c.name for c in wholes if not c.is_between(-_EXACT_FLOAT, _EXACT_FLOAT).all()}
        return cls(frame.schema, {c.name for c in frame if c.null_count() == len(c)}, long)


def common_schema(shapes: list[Shape]) -> pl.Schema:
    """Every column, in a type that loses nothing: numbers stay numbers, other mixes become text."""

    def widest(name: str) -> pl.DataType:
        having = [shape for shape in shapes if shape.schema.get(name, pl.Null) != pl.Null]
        filled = [shape for shape in having if name not in shape.blank]
        types = {shape.schema[name] for shape in filled or having}
        if len(types) == 1:
            return next(iter(types))
        if types and all(dtype.is_numeric() and dtype not in _TOO_WIDE for dtype in types):
            if all(dtype.is_integer() for dtype in types):
                return pl.Int64()
            return pl.String() if any(name in shape.long for shape in shapes) else pl.Float64()
        return pl.String()

    names = dict.fromkeys(name for shape in shapes for name in shape.schema)
    return pl.Schema({name: widest(name) for name in names})


def kinds(frame: pl.DataFrame) -> set[tuple[str, str]]:
    """The name of each column that has a value, and its type, with all numbers as one type."""
    return {
        (c.name, "number" if c.dtype.is_numeric() else str(c.dtype)) for c in frame if c.count()
    }


def is_mixed(found: set[tuple[str, str]]) -> bool:
    """Whether frames of these `kinds` could be joined only by making text of some column."""
    return len(dict(found)) < len(found)


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text, with lists and structs as JSON."""
    if column.dtype.is_nested():
        member = column.alias("v").to_frame().to_struct().struct.json_encode()
        encoded = member.str.strip_prefix('{"v":').str.strip_suffix("}")
        return encoded.set(column.is_null(), None).alias(column.name)
    if column.dtype.is_float():  # one missing value turns a pandas column of 7s into 7.0s
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in frame.columns or not frame[name].count():
            return pl.Series(name, dtype=dtype).extend_constant(None, frame.height)
        return as_text(frame[name]) if dtype == pl.String else frame[name].cast(dtype)

    if frame.schema == schema:
        return frame
    return pl.DataFrame([column(name, dtype) for name, dtype in schema.items()])


def concatenated(frames: list[pl.DataFrame]) -> pl.DataFrame:
    schema = frames[0].schema
    if pl.Null in schema.dtypes() or any(frame.schema != schema for frame in frames[1:]):
        schema = common_schema(list(map(Shape.of, frames)))
        frames = [conform(frame, schema) for frame in frames]
    return pl.concat(frames)
