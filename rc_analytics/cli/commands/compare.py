"""`rca compare`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, show, working
from rc_analytics.cli.options import pair_options


@click.command("compare")
@click.argument("evidence")
@pair_options
@option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="An item column to slice on. By default, those with few values are looked through.",
)
@option("--cluster", metavar="COLUMN", help="An item column that groups related items.")
@option("--confidence", default=0.95, metavar="LEVEL", help="Of the intervals (default 0.95).")
@option("--detect", type=float, metavar="CHANGE", help="Say how many items would show this change.")
@option("--shared-items", is_flag=True, help="If the items differ, compare the unchanged ones.")
@option(
    "--max-cases",
    type=click.IntRange(0),
    default=10,
    help="The most cases of each kind to list, with their text (default 10).",
)
@format_option()
def command(style: str, **options: Any) -> None:
    """Say whether a candidate is better than a baseline, and what got worse.

    EVIDENCE is a folder, a JSON file or a run id.
    It exits 0 whatever the verdict: `rca check` is the gate.

    \b
    Example:
      rca compare run --candidate-id v2 --baseline-candidate-id v1 --by language
    """
    from rc_analytics.analysis.compare import compare
    from rc_analytics.render.comparison import comparison_report

    with working("Comparing"):
        comparison = compare(**options)
    show(style, lambda: comparison_report(comparison), comparison.to_dict)
