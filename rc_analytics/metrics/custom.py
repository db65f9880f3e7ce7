"""A user's own function or expression, as a metric."""

import inspect
import numbers
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from rc_analytics.errors import InputError, first_line
from rc_analytics.metrics.fingerprint import fingerprint
from rc_analytics.metrics.metric import Metric, batched
from rc_analytics.user_code import failure

_FIX = (
    "correct the function, which gets plain values and returns 0 to 1, or None for no score; "
    "one that builds an expression must be annotated `-> pl.Expr`"
)
_ONE_AT_A_TIME = threading.RLock()  # batches are graded in threads, which few functions expect


def as_metric(given: Metric | pl.Expr | Callable[..., Any], label: str | None) -> Metric:
    if isinstance(given, Metric):
        return replace(given, wants_answer=False, code=fingerprint(given.function))
    if isinstance(given, pl.Expr):
        name = label or given.meta.output_name()
        if name in given.meta.root_names() and not label:
            raise InputError("metric", "the expression has no name", 'add .alias("my_metric")')
        code = fingerprint(given.meta.undo_aliases())
        return Metric(name, lambda: given, wants_answer=False, code=code)
    name = label or getattr(given, "__name__", type(given).__name__.lower())
    signature = _signature(given, name)
    builds_expression = str(signature.return_annotation).rstrip("'>").endswith("Expr")

    def function(*columns: pl.Expr, **options: Any) -> pl.Expr:
        if not builds_expression:
            return batched(
                partial(_each_row, partial(given, **options)), *columns, refusal=pl.String
            )
        try:
            expression: pl.Expr = given(*columns, **options)
            return expression.alias("score")
        except Exception as error:
            raise InputError(f"metric {name}", failure(error), "correct the function") from error

    function.__signature__ = signature  # type: ignore[attr-defined]
    return Metric(name, function, wants_answer=False, fix=_FIX, code=fingerprint(given))


def _signature(function: Callable[..., Any], name: str) -> inspect.Signature:
    """The function's parameters as a metric's: one with a default is an option, not a column."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, TypeError, ValueError) as error:
        problem = f"its parameters cannot be read ({first_line(error)})"
        raise InputError(f"metric {name}", problem, "wrap it in a plain function") from None
    parameters = [
        p if p.default is p.empty or p.name in _COLUMNS else p.replace(kind=p.KEYWORD_ONLY)
        for p in signature.parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if all(p.kind is p.KEYWORD_ONLY for p in parameters) or inspect.iscoroutinefunction(function):
        fix = "write a plain function whose parameters name columns, as in (output, reference)"
        raise InputError(f"metric {name}", "it is async, or reads no column", fix)
    return signature.replace(parameters=parameters)


_COLUMNS = ("input", "output", "reference", "references")


def _each_row(function: Callable[..., Any], *columns: pl.Series) -> pl.DataFrame:
    scores: list[float | None] = [None] * len(columns[0])
    refusals: list[str | None] = [None] * len(scores)
    with _ONE_AT_A_TIME:
        for row, values in enumerate(zip(*(column.to_list() for column in columns), strict=True)):
            try:
                score = function(*values)
            except (Exception, SystemExit) as error:
                refusals[row] = failure(error)
                break
            if isinstance(score, numbers.Number) or type(score).__name__ == "bool":  # numpy's too
                scores[row] = float(score)
            elif score is not None:
                refusals[row] = f"it returned {type(score).__name__}, which is no number"
                break
    schema = {"score": pl.Float64, "refusal": pl.String}
    return pl.DataFrame({"score": scores, "refusal": refusals}, schema)
