"""What a case or a check can come to."""

import polars as pl

CASE_STATUSES = ("PASS", "FAIL", "PARTIAL", "BLOCKED", "ERROR")
CHECK_STATUSES = ("ok", "unmeasured", "fail")
"""From best to worst."""

CASE_STATUS = pl.Enum(CASE_STATUSES)
CHECK_STATUS = pl.Enum(CHECK_STATUSES)

GRADED = ("PASS", "FAIL")
DENOMINATORS = {
    "graded": GRADED,
    "graded_with_partial": (*GRADED, "PARTIAL"),
    "all": CASE_STATUSES,
}
"""The cases that a pass rate may be taken over."""


def derived_statuses(cases: pl.Series, checks: pl.DataFrame) -> pl.Series:
    """What their checks alone make of these cases, which are given by their `case` numbers."""

    def any_check(status: str) -> pl.Expr:
        having = checks["case"].filter(checks["status"] == status)
        return pl.lit(cases).is_in(having.implode())

    status = (
        pl.when(any_check("fail"))
        .then(pl.lit("FAIL"))
        .when(~any_check("ok"))
        .then(pl.lit("BLOCKED"))
        .when(any_check("unmeasured"))
        .then(pl.lit("PARTIAL"))
        .otherwise(pl.lit("PASS"))
    )
    return pl.select(status.cast(CASE_STATUS)).to_series()


def tally(statuses: tuple[str, ...], column: str = "status") -> list[pl.Expr]:
    """A count for each status, named after it."""
    return [(pl.col(column) == status).sum().cast(pl.Int64).alias(status) for status in statuses]
