"""`rca score`."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from rc_analytics.cli.console import format_option, say, show, working
from rc_analytics.errors import InputError, quoted
from rc_analytics.render.document import visible

if TYPE_CHECKING:
    from rc_analytics.evidence.evidence import Evidence

Command = Callable[..., Any]

_WRITTEN = ("evidence", "evidence_json", "report_json")
_COLUMN_FLAGS = {
    "id_col": "item_id",
    "input_col": "input",
    "reference_col": "reference",
    "output_col": "output",
    "candidate_col": "candidate_id",
}


class _Option(click.Option):
    def __init__(self, *names: Any, heading: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading = heading


class Sectioned(click.Command):
    """Lists its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        for heading, group in groupby(options, lambda o: getattr(o, "heading", "Results")):
            with formatter.section(heading):
                formatter.write_dl(list(filter(None, (o.get_help_record(ctx) for o in group))))


def under(heading: str) -> Callable[..., Callable[[Command], Command]]:
    """Declares options of one section of the help."""

    def option(names: str, metavar: str | None, text: str, **settings: Any) -> Any:
        return click.option(
            *names.split(), cls=_Option, heading=heading, metavar=metavar, help=text, **settings
        )

    return option


def scoring_options(function: Command) -> Command:
    """The options of every command that makes evidence from outputs."""
    scoring, results = under("Scoring"), under("Results")
    options = [
        scoring(
            "--metric",
            "NAME_OR_JSON",
            "A name from `rca metrics`, JSON with options, or FILE.py:NAME. "
            "Of several, the first is the quality metric.",
            multiple=True,
        ),
        scoring(
            "--extract",
            "RULE",
            "Find the answer in each output: json, number, choice, boxed or a regular expression.",
        ),
        scoring("--extract-reference", "RULE", "The same, for each reference."),
        scoring(
            "--reference-candidate", "ID", "With no labels, measure agreement with this candidate."
        ),
        scoring("--quality-bar", "0..1", "The mean that a winner must reach.", type=float),
        scoring(
            "--objective",
            None,
            "What ranks the candidates that clear the bar (default quality).",
            type=click.Choice(["quality", "cost", "latency"]),
        ),
        results("--experiment-id", "ID", "Names the feature under test. `check` needs it."),
        results("--configurations", "FILE", "Each candidate's settings. `check` needs it."),
        results("--name", "TEXT", "A title for this run."),
        results("--evidence", "DIR", "Write an evidence folder."),
        results("--evidence-json", "FILE", "Write the evidence as one JSON file."),
        results("--report-json", "FILE", "Write the upload file."),
        results("--save", None, "Keep the run in the store: see `rca runs`.", is_flag=True),
        format_option(),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def show_ranking(evidence: "Evidence", style: str, options: dict[str, Any]) -> None:
    from rc_analytics.formats.evidence_writer import summary_document
    from rc_analytics.render.ranking import ranking_report

    kept = {"run_id": evidence.name} if options.get("save") else {}
    show(style, lambda: ranking_report(evidence), lambda: kept | summary_document(evidence))
    if kept:
        say(f"Kept as run {evidence.name}.", to_stderr=True)
    if written := ", ".join(filter(None, map(options.get, _WRITTEN))):
        is_shared = _in_bucket(options.get("evidence"))
        readers = "whoever can read that bucket" if is_shared else "your user alone"
        say(visible(f"Wrote {written}, with all case text, for {readers}."), to_stderr=True)


def _in_bucket(path: str | None) -> bool:
    return (path or "").startswith("s3://")


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the command line has, with the metrics' files read."""
    from rc_analytics.metrics.command_line import resolve

    chosen = {name: value for name, value in options.items() if value not in (None, ())}
    if "metric" in chosen:
        written = [options[name] for name in _WRITTEN if not _in_bucket(options[name])]
        chosen["metric"] = resolve(chosen["metric"], written=written)
    return chosen


_tables = under("Tables")
_columns = under("Columns, by header or dotted path")
_lines = under("Line-aligned text files")


@click.command("score", cls=Sectioned)
@click.argument("table", required=False, metavar="[TABLE | REQUEST]")
@_tables("--items --items-csv", "FILE", "item_id, input, reference.", multiple=True)
@_tables("--outputs --outputs-jsonl", "FILE", "candidate_id, item_id, output.", multiple=True)
@_tables("--candidate-id", "ID", "Names each file or column of outputs in turn.", multiple=True)
@_tables("--sheet", "NAME", "Of xlsx. Twice: the items', then the outputs'.", multiple=True)
@_tables("--encoding", "NAME", "Of CSV and text files, if it is not UTF-8.")
@_columns("--output-col", "COLUMN", "In a TABLE, one for each candidate.", multiple=True)
@_columns("--reference-col", "COLUMN", "Of several, the best counts.", multiple=True)
@_columns("--id-col", "COLUMN", "A TABLE with no id has its rows numbered.")
@_columns("--input-col", "COLUMN", "What the model was given.")
@_columns("--candidate-col", "COLUMN", "With a row for each output, its model or revision.")
@_columns("--column", "NAME=COLUMN", "Any other of ours, as in cost_usd=price.", multiple=True)
@_lines("--output-file", "FILE", "One for each candidate.", multiple=True)
@_lines("--reference-file", "FILE", "Of several, the best counts.", multiple=True)
@_lines("--input-file", "FILE", "What the model was given.")
@_lines("--column-file", "NAME=FILE", "A further column, such as documents.", multiple=True)
@under("Cluster")("--scheduler executor", "ADDRESS", "Score on Dask, as in tcp://HOST:8786.")
@scoring_options
def command(style: str, **options: Any) -> None:
    """Score outputs against references, and rank the candidates.

    Give --items and --outputs, one TABLE, line-aligned files, or a REQUEST in JSON. Tables
    are CSV, TSV, JSONL, JSON (gzipped or not), Parquet or xlsx. Repeat a flag, or quote a glob,
    for several files. Files and --evidence may be at s3:// addresses. The default metric is
    similarity.

    \b
    Examples:
      rca score --items items.csv --outputs outputs.jsonl --metric exact_match \\
        --experiment-id router --configurations configurations.json --evidence run
      rca score results.xlsx --reference-col gold --output-col old --output-col new
      rca score --reference-file ref.txt --output-file new.txt --metric chrf
    """
    with working("Scoring"):
        evidence = _score(given(options))
    show_ranking(evidence, style, options)


def _score(options: dict[str, Any]) -> "Evidence":
    from rc_analytics.scoring.score import score, score_lines, score_table

    def take(*names: str) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    tables = take("table", "items", "outputs")
    files = take("output_file", "reference_file", "input_file", "column_file")
    columns = _pairs(options.pop("column", ()), "--column")
    columns |= {_COLUMN_FLAGS[flag]: value for flag, value in take(*_COLUMN_FLAGS).items()}
    if "output_file" in files and not (tables or columns or "sheet" in options):
        return score_lines(
            files["output_file"],
            reference=files.get("reference_file", ()),
            input=files.get("input_file"),
            columns=_pairs(files.get("column_file", ()), "--column-file"),
            **options,
        )
    if files or set(tables) not in ({"table"}, {"items", "outputs"}):
        raise _misuse(
            "it takes a request, a table, line-aligned files, or both --items and --outputs",
            "give one of those; put quotes round a glob, so that the shell leaves it whole",
        )
    if "table" not in tables:
        return score(**tables, columns=columns, **options)
    if "output" in columns and "candidate_id" not in columns:
        sheet, *more = options.pop("sheet", [None])
        if more or set(columns) - {"output", "item_id", "input", "reference", "references"}:
            problem = "a wide table has one sheet, and only items' columns beside its outputs"
            raise _misuse(problem, "give --candidate-col if it has a row for each output")
        return score_table(
            tables["table"], columns.pop("output"), sheet=sheet, **columns, **options
        )
    return score(tables["table"], columns=columns, **options)


def _pairs(texts: Iterable[str], flag: str) -> dict[str, Any]:
    pairs = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not (name and value) or name in pairs:
            problem = f"{flag} {quoted(text)} is not NAME=VALUE, with a name of its own"
            raise _misuse(problem, "see `rca score --help`")
        pairs[name] = value
    return pairs


def _misuse(problem: str, fix: str) -> InputError:
    return InputError("rca score", problem, fix, "invalid_score_arguments")
