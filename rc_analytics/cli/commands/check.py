"""`rca check`."""

import shutil
import sys
from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, say, working
from rc_analytics.errors import RcaError
from rc_analytics.render.document import (
    MAX_MARKDOWN_BYTES,
    Block,
    Heading,
    Outcome,
    Paragraph,
    Verbatim,
    to_json,
    to_markdown,
    to_text,
)


@click.command("check")
@click.argument("evidence")
@option(
    "--policy", required=True, metavar="FILE", help="The requirements to meet, as JSON or YAML."
)
@option("--candidate-id", "candidate", metavar="ID", help="Needed where EVIDENCE has several.")
@option("--baseline", metavar="EVIDENCE", help="EVIDENCE itself, other evidence, or `accepted`.")
@option(
    "--baseline-candidate-id",
    "baseline_candidate",
    metavar="ID",
    help="Needed where the baseline has several.",
)
@option("--changed", is_flag=True, help="List the cases whose score moved, with their outputs.")
@option("--max-cases", type=click.IntRange(0), default=1_000, help="The most cases to list.")
@format_option("junit")
def command(style: str, **options: Any) -> int:
    """Check a candidate against a policy and a baseline.

    EVIDENCE is a folder, a JSON file or a run id.
    Exit 0: pass. 2: fail or indeterminate. 1: error.

    \b
    Example:
      rca check head --baseline base --policy policy.json --changed
    """
    from rc_analytics.gate.check import check
    from rc_analytics.render.decision import decision_report

    with working("Checking"):
        decision = check(**options)
    if style == "junit":
        from rc_analytics.render.decision_junit import decision_junit

        say(decision_junit(decision))
    else:
        say(
            to_json(decision.to_dict())
            if style == "json"
            else _spelled(decision_report(decision), style)
        )
    return decision.exit_code


def report_error(error: RcaError, style: str) -> int:
    """A check's errors go to stdout like its decisions, since that is what CI keeps."""
    from rc_analytics.gate.decision import error_document
    from rc_analytics.render.decision_junit import error_junit

    report: list[Block] = [
        Heading(["Check: ", Outcome("error"), " (exit 1), ", Verbatim(error.code)]),
        Paragraph(Verbatim(str(error), limit=5_000)),
    ]
    if style == "junit":
        say(error_junit(error))
    else:
        say(to_json(error_document(error)) if style == "json" else _spelled(report, style))
    return 1


def _spelled(report: list[Block], style: str) -> str:
    if style == "markdown":
        return to_markdown(report, MAX_MARKDOWN_BYTES)
    return to_text(report, shutil.get_terminal_size().columns if sys.stdout.isatty() else None)
