"""`rca build-dataset`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import format_option, show, working
from rc_analytics.render.document import Bullets, Paragraph, Verbatim
from rc_analytics.render.figures import counted


@click.command("build-dataset")
@click.argument("corpus", required=False, type=click.Choice(["primock57", "mmlu-pro"]))
@option(
    "--out", "--output", "out", required=True, metavar="FILE", help="The experiment file to write."
)
@option(
    "--from",
    "--from-csv",
    "--from-jsonl",
    "tables",
    multiple=True,
    metavar="FILE",
    help="The cases: CSV, TSV, JSONL, JSON, Parquet or xlsx.",
)
@option(
    "--task",
    type=click.Choice(["extract", "classify", "summarize", "qa"]),
    help="Chooses a table's metric and prompt.",
)
@option("--input-col", "input_column", metavar="COLUMN", help="By default, input.")
@option("--reference-col", "reference_column", metavar="COLUMN", help="By default, reference.")
@option("--id-col", "id_column", metavar="COLUMN", help="By default id, or else item-0 upwards.")
@option("--encoding", metavar="NAME", help="Of a CSV file, if it is not UTF-8.")
@option("--sheet", metavar="NAME", help="Of a workbook.")
@option("--corpus-dir", metavar="DIR", help="A copy of the corpus, to read and not download.")
@option("--no-clone", is_flag=True, help="Never download. It needs --corpus-dir.")
@option("--ids-file", metavar="FILE", help="Take only these items, one id on a line.")
@option("--limit", type=int, metavar="N", help="Take only the first N items.")
@option("--experiment-id", metavar="ID", help="By default, the file's name and the task.")
@option("--quality-bar", type=float, metavar="0..1", help="By default 0, and for mmlu-pro 0.75.")
@option("--monthly-minutes", type=float, metavar="N", help="Of audio, to project a month's cost.")
@format_option()
def command(tables: tuple[str, ...], no_clone: bool, style: str, **options: Any) -> None:
    """Write an experiment for `rca eval`, from your table or from a public corpus.

    \b
    Examples:
      rca build-dataset --from-csv tickets.csv --task classify --out tickets.json
      rca build-dataset mmlu-pro --limit 200 --out mmlu.json
    """
    from rc_analytics.runner.authoring.datasets import build_dataset

    with working("Building"):
        built = build_dataset(table=tables or None, download=not no_clone, **options)
    calls = counted(built.items * built.candidates, "call")
    wrote: list[str | Verbatim] = [
        *("Wrote ", Verbatim(built.experiment_id), " to ", Verbatim(str(built.path))),
        f": {counted(built.items, 'item')} and {built.candidates} candidates, so {calls} a run. ",
        "Edit its candidates, and then give it to rca eval.",
    ]
    show(
        style,
        lambda: [Paragraph(wrote), Bullets([Verbatim(note, 1_000) for note in built.notes])],
        lambda: vars(built) | {"path": str(built.path)},
    )
