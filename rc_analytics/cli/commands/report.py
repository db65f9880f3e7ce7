"""`rca report`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import say, working
from rc_analytics.render.document import visible


@click.command("report")
@click.argument("evidence")
@option("--html", "path", required=True, metavar="FILE", help="The page to write.")
@option("--candidate-id", "candidate", metavar="ID", help="By default, the best challenger.")
@option("--baseline", metavar="EVIDENCE", help="Where the baseline is, if not in EVIDENCE.")
@option(
    "--baseline-candidate-id", "baseline_candidate", metavar="ID", help="By default, the incumbent."
)
@option("--policy", metavar="FILE", help="Lead with whether the candidate meets this policy.")
@option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="An item column to slice on. By default, those with few values.",
)
@option("--no-receipts", is_flag=True, help="Aggregates only: no case, label, slice or prompt.")
def command(no_receipts: bool, **options: Any) -> None:
    """Write one offline HTML page for the person who decides.

    EVIDENCE is a folder, a JSON file or a run id.
    It exits 0 whatever the verdict: `rca check` is the gate.

    \b
    Example:
      rca report run --html report.html --policy policy.json
    """
    from rc_analytics.render.html import report_html

    with working("Writing the report"):
        report_html(**options, receipts=not no_receipts)
    note = "It holds aggregates only." if no_receipts else "--no-receipts leaves out case text."
    say(visible(f"Wrote {options['path']}. {note}"))
