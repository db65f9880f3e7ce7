"""`rca score`."""

from typing import Annotated, Literal

from typer import Argument, Option

from rc_analytics.cli.console import Format, say, show, working
from rc_analytics.errors import InputError
from rc_analytics.render.document import visible


def score(
    request: Annotated[
        str | None, Argument(metavar="[REQUEST]", help="A score request, in place of tables.")
    ] = None,
    items: Annotated[
        list[str] | None,
        Option(
            "--items", "--items-csv", metavar="FILE", help="item_id, input, reference and more."
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option(
            "--outputs", "--outputs-jsonl", metavar="FILE", help="candidate_id, item_id, output."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME_OR_JSON",
            help="exact_match, similarity (default), json_field_accuracy or f1. "
            "Of several, the first is the quality metric.",
        ),
    ] = None,
    experiment_id: Annotated[
        str | None, Option(metavar="ID", help="Names the feature under test. `check` needs it.")
    ] = None,
    configurations: Annotated[
        str | None, Option(metavar="FILE", help="Each candidate's configuration. `check` needs it.")
    ] = None,
    name: Annotated[str | None, Option(help="A title for this run.")] = None,
    quality_bar: Annotated[
        float | None, Option(metavar="0..1", help="The mean that a winner must reach (default 0).")
    ] = None,
    objective: Annotated[
        Literal["quality", "cost", "latency"] | None,
        Option(help="What ranks the candidates that clear the bar (default quality)."),
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of CSV and TSV files, if it is not UTF-8.")
    ] = None,
    evidence: Annotated[str | None, Option(metavar="DIR", help="Write an evidence folder.")] = None,
    evidence_json: Annotated[
        str | None, Option(metavar="FILE", help="Write the evidence as one JSON file.")
    ] = None,
    report_json: Annotated[
        str | None, Option(metavar="FILE", help="Write the upload file.")
    ] = None,
    style: Format = "text",
) -> None:
    """Score outputs against references, and rank the candidates.

    Tables may be CSV, TSV, JSONL, JSON or Parquet, gzipped or not. Repeat a flag, or quote a glob,
    for several files.

    \b
    Example:
      rca score --items items.csv --outputs outputs.jsonl --metric exact_match \\
        --experiment-id router --configurations configurations.json --evidence run
    """
    from rc_analytics.formats.evidence_writer import summary_document
    from rc_analytics.render.ranking import ranking_report
    from rc_analytics.scoring.score import score as score_outputs

    if (request and (items or outputs)) or not (request or (items and outputs)):
        problem = "it takes a request, or else both --items and --outputs"
        fix = "give one of those; put quotes round a glob, so that the shell leaves it whole"
        raise InputError("rca score", problem, fix, "invalid_score_arguments")
    with working("Scoring"):
        result = score_outputs(
            request or items,
            outputs,
            metric=metric,
            experiment_id=experiment_id,
            configurations=configurations,
            name=name,
            quality_bar=quality_bar,
            objective=objective,
            encoding=encoding,
            evidence=evidence,
            evidence_json=evidence_json,
            report_json=report_json,
        )
    show(style, lambda: ranking_report(result), lambda: summary_document(result))
    if written := ", ".join(filter(None, [evidence, evidence_json, report_json])):
        say(visible(f"Wrote {written}, with all case text, for your user alone."), to_stderr=True)
