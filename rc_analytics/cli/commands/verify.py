"""`rca verify`."""

import click

from rc_analytics.cli.console import format_option, show, working


@click.command("verify")
@click.argument("evidence")
@format_option()
def command(evidence: str, style: str) -> int:
    """Check evidence's digests, and score its outputs again.

    Exit 0: all agrees. 2: something was changed. 1: error.

    \b
    Example:
      rca verify run
    """
    from rc_analytics.render.verification import verification_report
    from rc_analytics.scoring.verify import verify

    with working("Verifying"):
        result = verify(evidence)
    show(style, lambda: verification_report(result), result.to_dict)
    return result.exit_code
