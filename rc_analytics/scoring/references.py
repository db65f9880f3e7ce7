"""References that are several, or that a metric would refuse."""

from collections.abc import Callable
from dataclasses import replace

import msgspec
import polars as pl

from rc_analytics.dtypes import as_text
from rc_analytics.errors import InputError
from rc_analytics.metrics.metric import Scorer
from rc_analytics.scoring.rows import ROW, Rows, user_columns
from rc_analytics.tables import REFERENCES, spelling

_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_LIST_OF_TEXTS = rf"^\s*(?:\[\s*(?:(?:{_TEXT}|null)\s*(?:,\s*(?:{_TEXT}|null)\s*)*)?\]\s*)?$"


def with_references(items: pl.DataFrame, rows: Rows) -> pl.DataFrame:
    """The items, with any `references` column as a list that starts with their `reference`."""
    headers = user_columns(items.columns)
    given = next((name for name, header in headers.items() if spelling(header) == REFERENCES), None)
    if given is None:
        return items
    listed = items[given]
    if listed.dtype != pl.List(pl.String):
        text = as_text(listed)
        for row in items[ROW].filter(~text.str.contains(_LIST_OF_TEXTS)).head(1):
            fix = 'write it as ["one", "another"], or rename the column if it means something else'
            raise InputError(rows.locate(row), "references is not a list of texts", fix)
        listed = text.set(~text.str.contains(r"\S"), None).str.json_decode(pl.List(pl.String))
    every = pl.concat_list("reference", pl.lit(listed).fill_null([]))
    references = every.list.drop_nulls().list.unique(maintain_order=True)
    return items.drop(given).with_columns(
        references.alias(REFERENCES), reference=references.list.first()
    )


def first_listed_reference(items: pl.DataFrame) -> int | None:
    """The row of the first item whose one `reference` is a JSON list of texts."""
    bracketed = items["reference"].str.starts_with("[")
    if not bracketed.any():
        return None
    listed = items.filter(bracketed).filter(pl.col("reference").str.contains(r'^\[\s*"'))
    return next(iter(listed[ROW]), None)


def refuse_list_against_texts(outputs: pl.LazyFrame, place: Callable[[], str]) -> None:
    """A list that no output answers with a list means "any of" or "all of". We do not guess."""
    lists = outputs.filter(pl.col("output").str.contains("[", literal=True)).select("output")
    if lists.head(1).collect().is_empty():
        fix = (
            "if any member will do, call the column references (or give --column references=NAME); "
            "if all are needed, use --metric set_f1"
        )
        raise InputError(place(), "the reference is a list, and no output is one", fix)


def lenient(scorer: Scorer) -> Scorer:
    """For references that nobody can mend: one that the metric would refuse is left out."""
    metric = scorer.metric and replace(scorer.metric, references=None)
    return msgspec.structs.replace(scorer, metric=metric)
