"""From matched rows to receipts, and from the receipts of several passes to scores."""

from collections.abc import Mapping

import polars as pl

from rc_analytics.engines import PLACES, distinct_rows, exact_sum
from rc_analytics.errors import InputError, first_line
from rc_analytics.metrics.metric import (
    INVALID_SCORE,
    MALFORMED_OUTPUT,
    MISSING_SCORE,
    NO_REFERENCE,
    Scorer,
)
from rc_analytics.tables import INTERNAL

MISSING_OUTPUT = "missing output"

_SAMPLE_ROWS = 1_000
_RESULT = f"{INTERNAL}result"
_OUTPUT, _ERROR, _REFERENCE = pl.col("output"), pl.col("error"), pl.col("reference")


def grade(rows: pl.DataFrame, scorers: Mapping[str, Scorer]) -> pl.DataFrame:
    """The rows with a status, a failure kind, and each metric's score and reason."""
    rows = rows.with_columns(
        _ERROR.fill_null(pl.when(_OUTPUT.is_null()).then(pl.lit(MISSING_OUTPUT)))
    )
    read = dict.fromkeys(
        ["output", "error", "reference", *(c for s in scorers.values() for c in s.columns)]
    )
    cases = rows.select(list(read))
    sample = cases.head(_SAMPLE_ROWS)
    if sample.n_unique() > sample.height / 2:
        return rows.hstack(_outcomes(cases, scorers))
    firsts, groups = distinct_rows(cases)  # labels repeat, and each case needs grading only once
    return rows.hstack(_outcomes(cases[firsts], scorers)[groups])


def _outcomes(rows: pl.DataFrame, scorers: Mapping[str, Scorer]) -> pl.DataFrame:
    given = rows.columns
    grades = [_grades(rows, column, scorer) for column, scorer in scorers.items()]
    rows = rows.with_columns(column for frame in grades for column in frame)
    status = (
        pl.when(_ERROR.is_not_null())
        .then(pl.lit("error"))
        .when(pl.col("quality").is_null())
        .then(pl.lit("ungraded"))
        .otherwise(pl.lit("scored"))
    )
    kinds = _failure_kinds(rows, scorers["quality"])
    return rows.with_columns(status=status, failure_kind=kinds).drop(given)


def average_passes(receipts: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """One row for each candidate and item. It has a score only if each of its passes has."""
    averaged: dict[str, pl.Expr] = {}
    for name in columns:
        score, reason = pl.col(name), pl.col(f"{name}_reason")
        worst, best = (exact_sum(score.fill_null(bound)) / pl.len() for bound in (0, 1))
        averaged[name] = pl.when(score.null_count() == 0).then(worst)
        averaged[f"{name}_reason"] = pl.coalesce(
            *(
                pl.when((reason == own).any()).then(pl.lit(own))
                for own in ("error", MALFORMED_OUTPUT)
            ),
            reason.min(),
        )
        averaged[f"{name}_worst"], averaged[f"{name}_best"] = worst, best
    status, kind = pl.col("status"), pl.col("failure_kind")
    is_error = (status == "error").any()
    return receipts.group_by("candidate_id", "item_id", maintain_order=True).agg(
        status=pl.when(is_error).then(pl.lit("error")).otherwise(status.max()),  # ungraded > scored
        failure_kind=pl.when(is_error).then(pl.lit("error")).otherwise(kind.min()),
        **averaged,
    )


def _grades(rows: pl.DataFrame, column: str, scorer: Scorer) -> pl.DataFrame:
    """A metric's columns. It is never shown an error, nor an item that lacks what it needs."""
    excuse = (
        pl.when(_ERROR.is_not_null())
        .then(pl.lit("error"))
        .when(_REFERENCE.is_null() & ("reference" in scorer.columns))
        .then(pl.lit(NO_REFERENCE))
    )
    excuses = rows.select(excuse).to_series()
    is_due = excuses.is_null()
    try:
        due = rows.filter(is_due)
        result = due.with_columns(scorer.expression.alias(_RESULT))[_RESULT]
        fields = result.struct.unnest() if result.dtype == pl.Struct else result.to_frame("score")
        fields = fields.with_columns(pl.col("score").cast(pl.Float64).fill_nan(None))
    except pl.exceptions.PolarsError as error:
        problem = f"it could not be computed ({first_line(error)})"
        raise InputError(f"metric {scorer.signature.name}", problem, "correct it") from error
    if due.height < rows.height:
        positions = (is_due.cum_sum().cast(pl.Int64) - 1).set(~is_due, None)
        fields = fields.select(pl.all().gather(positions))

    score = pl.col("score")
    reason = pl.coalesce(
        excuses,
        pl.col("reason") if "reason" in fields.columns else None,
        pl.when(score.is_null()).then(pl.lit(MISSING_SCORE)),
        pl.when(~score.round(PLACES).is_between(0, 1)).then(pl.lit(INVALID_SCORE)),
    )
    return fields.with_columns(reason=reason).select(
        pl.when(pl.col("reason").is_null()).then(score.clip(0, 1)).alias(column),
        pl.col("reason").alias(f"{column}_reason"),
        pl.exclude("score", "reason").name.prefix(f"{column}_"),
    )


def _failure_kinds(rows: pl.DataFrame, scorer: Scorer) -> pl.Series:
    """What went wrong, worked out only for the rows that earned nothing."""
    quality, reason = pl.col("quality"), pl.col("quality_reason")
    zero_kind = scorer.metric and scorer.metric.zero_kind
    kind = (
        pl.when(_ERROR.is_not_null())
        .then(pl.lit("error"))
        .when(~_OUTPUT.str.contains(r"\S"))
        .then(pl.lit("empty"))
        .when((reason == MALFORMED_OUTPUT) & _OUTPUT.str.contains(r"```(?i:json)?\s*\{"))
        .then(pl.lit("wrapped"))
        .when(quality.is_null())
        .then(pl.lit("ungraded"))
        .otherwise(zero_kind(_OUTPUT, _REFERENCE) if zero_kind else pl.lit("scored_zero"))
    )
    failed = (rows["quality"].fill_null(0) == 0).arg_true()
    kinds = rows.select(_OUTPUT, _ERROR, _REFERENCE, quality, reason)[failed].select(kind)
    return rows["error"].clear(rows.height).scatter(failed, kinds.to_series())
