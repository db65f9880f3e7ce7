"""`rca export`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import note, working


@click.command("export")
@click.argument("evidence")
@option(
    "--output",
    required=True,
    metavar="FILE",
    help="Its name ends in .csv, .tsv, .json, .jsonl, .parquet or .xlsx.",
)
@option(
    "--table",
    type=click.Choice(["receipts", "scores", "items", "candidates"]),
    default="receipts",
    help="What to write (default receipts, with their items' columns).",
)
@option("--candidate-id", "candidate", metavar="ID", help="Write only this candidate's rows.")
@option("--raw", is_flag=True, help="Do not put ' before CSV cells that look like formulas.")
def command(output: str, **options: Any) -> None:
    """Write the receipts of a run as a file for another tool.

    \b
    Example:
      rca export run --output receipts.csv
    """
    from rc_analytics.analysis.export import export
    from rc_analytics.render.figures import counted
    from rc_analytics.render.rows import guard_note

    with working("Exporting"):
        exported = export(output=output, **options)
    note(f"Wrote {counted(exported.rows, 'row')} to {output}.")
    if exported.guarded:
        note(guard_note(exported.guarded))
