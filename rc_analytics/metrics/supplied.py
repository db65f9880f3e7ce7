"""Scores that were computed elsewhere."""

import polars as pl

from rc_analytics.errors import InputError
from rc_analytics.metrics.metric import Metric, batched

_VERDICTS = {"true": 1, "pass": 1, "yes": 1, "false": 0, "fail": 0, "no": 0}
_MISSING = ["", "nan", "null", "none", "na", "n/a", "#n/a"]
_SHOWN = 24


def supplied(*, column: str = "score", minimum: float = 0.0, maximum: float = 1.0) -> pl.Expr:
    """A column of the outputs: numbers from `minimum` to `maximum`, or true and false."""
    if not minimum < maximum:
        raise InputError("metric supplied", "minimum is not below maximum", "give the scale's ends")
    value, verdict, text = pl.col("value"), pl.col("verdict"), pl.col("text")
    score = pl.coalesce(verdict, (value - minimum) / (maximum - minimum))
    problem = f"the column {column!r} holds " + ("'" + text.str.head(_SHOWN) + "', ")
    refusal = (
        pl.when(~score.round(12).is_between(0, 1))
        .then(problem + f"which is outside {minimum:g} to {maximum:g}")
        .when(score.is_null() & ~text.is_in(_MISSING))
        .then(problem + "which is no score")
    )

    def grade(values: pl.Series) -> pl.DataFrame:
        if values.dtype.is_nested():
            fix = "give one number for each output"
            raise InputError("metric supplied", f"the column {column!r} holds {values.dtype}", fix)
        texts = values.cast(pl.String).str.strip_chars().str.to_lowercase().to_frame("text")
        # `0,5` has one reading. `1,000` has two, and is refused.
        number = text.str.replace(r"^(0),(\d+)$|^(\d+),(\d\d?)$", "${1}${3}.${2}${4}")
        return texts.with_columns(
            value=number.cast(pl.Float64, strict=False).fill_nan(None),
            verdict=text.replace_strict(_VERDICTS, default=None, return_dtype=pl.Float64),
        ).select(score=score, refusal=refusal)

    return batched(grade, pl.col(column), refusal=pl.String)


SUPPLIED = Metric(
    "supplied",
    supplied,
    repeatable=False,
    fix="give the scale as minimum and maximum, or leave the cell empty if there is no score",
)
