"""`rca check`."""

from typing import Annotated

from typer import Option

from rc_analytics.cli.console import EvidencePath, Format, show, working
from rc_analytics.errors import RcaError
from rc_analytics.render.document import Block, Heading, Paragraph, Verbatim


def check(
    evidence: EvidencePath,
    policy: Annotated[str, Option(metavar="FILE", help="The requirements to meet.")],
    candidate_id: Annotated[
        str | None, Option(metavar="ID", help="Needed where the evidence has several.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="EVIDENCE", help="What to compare with; it may be EVIDENCE itself."),
    ] = None,
    baseline_candidate_id: Annotated[
        str | None, Option(metavar="ID", help="Needed where the baseline has several.")
    ] = None,
    changed: Annotated[
        bool, Option("--changed", help="List the cases whose score moved, with their outputs.")
    ] = False,
    max_cases: Annotated[int, Option(min=0, metavar="N", help="The most to list.")] = 1_000,
    style: Format = "text",
) -> int:
    """Check a candidate against a policy and a baseline.

    Exit 0: pass. 2: fail or indeterminate. 1: error.

    \b
    Example:
      rca check head --baseline base --policy policy.json --changed
    """
    from rc_analytics.gate.check import check as decide
    from rc_analytics.render.decision import decision_report

    with working("Checking"):
        decision = decide(
            evidence,
            policy,
            candidate=candidate_id,
            baseline=baseline,
            baseline_candidate=baseline_candidate_id,
            changed=changed,
            max_cases=max_cases,
        )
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
