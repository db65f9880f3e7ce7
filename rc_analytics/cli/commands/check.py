"""`rca check`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, show, working
from rc_analytics.errors import RcaError
from rc_analytics.render.document import Block, Heading, Paragraph, Verbatim


@click.command("check")
@click.argument("evidence")
@option("--policy", required=True, metavar="FILE", help="The requirements to meet.")
@option("--candidate-id", "candidate", metavar="ID", help="Needed where EVIDENCE has several.")
@option("--baseline", metavar="EVIDENCE", help="What to compare with. It may be EVIDENCE itself.")
@option(
    "--baseline-candidate-id",
    "baseline_candidate",
    metavar="ID",
    help="Needed where the baseline has several.",
)
@option("--changed", is_flag=True, help="List the cases whose score moved, with their outputs.")
@option("--max-cases", type=click.IntRange(0), default=1_000, help="The most cases to list.")
@format_option()
def command(style: str, **options: Any) -> int:
    """Check a candidate against a policy and a baseline.

    EVIDENCE is a folder or a JSON file. Exit 0: pass. 2: fail or indeterminate. 1: error.

    \b
    Example:
      rca check head --baseline base --policy policy.json --changed
    """
    from rc_analytics.gate.check import check
    from rc_analytics.render.decision import decision_report

    with working("Checking"):
        decision = check(**options)
    show(style, lambda: decision_report(decision), decision.to_dict)
    return decision.exit_code


def report_error(error: RcaError, style: str) -> int:
    """A check's errors go to stdout like its decisions, since that is what CI keeps."""
    from rc_analytics.gate.decision import error_document

    report: list[Block] = [
        Heading(["Check: error (exit 1), ", Verbatim(error.code)]),
        Paragraph(Verbatim(str(error), limit=10_000)),
    ]
    show(style, lambda: report, lambda: error_document(error))
    return 1
