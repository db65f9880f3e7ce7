"""SQL functions that read a text as the metrics do, so that a breakdown agrees with its scores.

They call back into Python, which costs an import, so each is defined only for a query that uses it.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from rc_analytics.engines import literal
from rc_analytics.evidence.queries import Query
from rc_analytics.metrics.extraction import extractor
from rc_analytics.metrics.objects import parse_object, same_value
from rc_analytics.metrics.text import folded

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from rc_analytics.evidence.evidence import Evidence

_RULES = {"output_answer": "extract", "reference_answer": "extract_reference"}
_ABSENT = object()


def define_functions(
    connection: "DuckDBPyConnection", runs: Mapping[str, "Evidence"], query: Query
) -> None:
    def define(name: str, function: Callable[..., pl.Series], arity: int = 1) -> None:
        @wraps(function)  # DuckDB counts the parameters
        def batch(*columns: Any) -> Any:
            return function(*map(pl.Series, columns)).to_arrow()

        options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
        connection.create_function(name, batch, ["varchar"] * arity, "varchar", **options)

    if query.mentions("folded"):
        define("folded", _over_texts(folded))
    if query.mentions("field_matches"):
        define("field_matches", _field_matches, arity=2)
    for name, option in _RULES.items():
        if not query.mentions(name):
            continue
        answer = "words"
        for number, (run, evidence) in enumerate(runs.items()):
            if rule := evidence.manifest.metrics[0].options.get(option):
                define(f"{name}_{number}", _over_texts(extractor(rule)))
                answer = f"if(run = {literal(run)}, {name}_{number}(words), {answer})"
        connection.execute(f"create temporary macro {name}(run, words) as {answer}")


def _over_texts(expression: Callable[[pl.Expr], pl.Expr]) -> Callable[[pl.Series], pl.Series]:
    return lambda texts: texts.to_frame("text").select(expression(pl.col("text"))).to_series()


def _field_matches(outputs: pl.Series, references: pl.Series) -> pl.Series:
    """For each reference, a JSON object that says whether the output has each field right."""

    def matches(output: str | None, reference: str | None) -> bytes:
        got, wanted = parse_object(output) or {}, parse_object(reference) or {}
        return msgspec.json.encode(
            {key: same_value(got.get(key, _ABSENT), value) for key, value in wanted.items()}
        )

    found = list(map(matches, outputs.to_list(), references.to_list()))
    return pl.Series(found, dtype=pl.Binary).cast(pl.String)
