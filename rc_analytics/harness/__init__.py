"""Journals of a team's own test harness: a row for each case, with a status and named checks."""

from rc_analytics.harness.comparison import Comparison, compare
from rc_analytics.harness.exporting import export
from rc_analytics.harness.flipping import Flips, flips
from rc_analytics.harness.reporting import Report, report
from rc_analytics.harness.run import Run, load
from rc_analytics.harness.sql import query

__all__ = [
    "Comparison",
    "Flips",
    "Report",
    "Run",
    "compare",
    "export",
    "flips",
    "load",
    "query",
    "report",
]
