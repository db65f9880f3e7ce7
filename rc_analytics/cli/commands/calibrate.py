"""`rca calibrate`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, show, working


@click.command("calibrate")
@click.argument("evidence")
@option(
    "--label-col",
    "column",
    metavar="COLUMN",
    required=True,
    help="True or false for each output that you have checked, and empty for the others.",
)
@option("--labels", metavar="FILE", help="A table with that column, if EVIDENCE does not have it.")
@option("--candidate-id", "candidate", metavar="ID", help="Use only this candidate's labels.")
@format_option()
def command(style: str, **options: Any) -> int:
    """Check a judge against trusted labels, and correct its pass rates. No model is called.

    Exit 0: the judge is better than chance. 2: the labels do not show that. 1: error.

    \b
    Example:
      rca calibrate judged --labels checked.csv --label-col good
    """
    from rc_analytics.analysis.calibration import calibrate
    from rc_analytics.render.calibration import calibration_report

    with working("Calibrating"):
        calibration = calibrate(**options)
    show(style, lambda: calibration_report(calibration), calibration.to_dict)
    return 0 if calibration.confusion.beats_chance else 2
