"""`rca verify`."""

from rc_analytics.cli.console import EvidencePath, Format, show, working


def verify(evidence: EvidencePath, style: Format = "text") -> int:
    """Check evidence's digests, and score its outputs again.

    Exit 0: all agrees. 2: something was changed. 1: error.

    \b
    Example:
      rca verify run
    """
    from rc_analytics.render.decision import verification_report
    from rc_analytics.scoring.verify import verify as verify_evidence

    with working("Verifying"):
        result = verify_evidence(evidence)
    show(style, lambda: verification_report(result), result.to_dict)
    return result.exit_code
