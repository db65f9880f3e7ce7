"""`rca score`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, say, show, working
from rc_analytics.errors import InputError
from rc_analytics.render.document import visible


@click.command("score")
@click.argument("request", required=False)
@option("--items", "--items-csv", multiple=True, metavar="FILE", help="item_id, input, reference.")
@option(
    "--outputs",
    "--outputs-jsonl",
    multiple=True,
    metavar="FILE",
    help="candidate_id, item_id, output.",
)
@option(
    "--metric",
    multiple=True,
    metavar="NAME_OR_JSON",
    help="exact_match, similarity (default), json_field_accuracy or f1. "
    "Of several, the first is the quality metric.",
)
@option("--experiment-id", metavar="ID", help="Names the feature under test. `check` needs it.")
@option("--configurations", metavar="FILE", help="Each candidate's settings. `check` needs it.")
@option("--name", help="A title for this run.")
@option("--quality-bar", type=float, metavar="0..1", help="The mean that a winner must reach.")
@option(
    "--objective",
    type=click.Choice(["quality", "cost", "latency"]),
    help="What ranks the candidates that clear the bar (default quality).",
)
@option("--encoding", metavar="NAME", help="Of CSV and TSV files, if it is not UTF-8.")
@option("--evidence", metavar="DIR", help="Write an evidence folder.")
@option("--evidence-json", metavar="FILE", help="Write the evidence as one JSON file.")
@option("--report-json", metavar="FILE", help="Write the upload file.")
@format_option()
def command(
    request: str | None,
    items: tuple[str, ...],
    outputs: tuple[str, ...],
    metric: tuple[str, ...],
    style: str,
    **options: Any,
) -> None:
    """Score outputs against references, and rank the candidates.

    Give a REQUEST in JSON, or tables: CSV, TSV, JSONL, JSON or Parquet, gzipped or not. Repeat a
    flag, or quote a glob, for several files.

    \b
    Example:
      rca score --items items.csv --outputs outputs.jsonl --metric exact_match \\
        --experiment-id router --configurations configurations.json --evidence run
    """
    from rc_analytics.formats.evidence_writer import summary_document
    from rc_analytics.render.ranking import ranking_report
    from rc_analytics.scoring.score import score

    if (request and (items or outputs)) or not (request or (items and outputs)):
        problem = "it takes a request, or else both --items and --outputs"
        fix = "give one of those; put quotes round a glob, so that the shell leaves it whole"
        raise InputError("rca score", problem, fix, "invalid_score_arguments")
    with working("Scoring"):
        evidence = score(request or items, outputs or None, metric=metric or None, **options)
    show(style, lambda: ranking_report(evidence), lambda: summary_document(evidence))
    paths = [options[name] for name in ("evidence", "evidence_json", "report_json")]
    if written := ", ".join(filter(None, paths)):
        say(visible(f"Wrote {written}, with all case text, for your user alone."), to_stderr=True)
