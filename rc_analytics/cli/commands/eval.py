"""`rca eval`."""

from typing import TYPE_CHECKING, Any

import click
import msgspec

from rc_analytics.cli import console
from rc_analytics.cli.commands.score import Sectioned, under
from rc_analytics.cli.console import format_option, say, show, working
from rc_analytics.errors import InputError, RcaError
from rc_analytics.render import figures
from rc_analytics.render.document import Paragraph, to_json, visible

if TYPE_CHECKING:
    from rc_analytics.evidence.evidence import Evidence
    from rc_analytics.runner.evaluate import Evaluation

_WRITTEN = ("evidence", "evidence_json", "report_json")
_SAMPLES = click.Choice(["extract", "classify", "summarize"])

_what, _calls, _resuming, _results = map(under, ("Experiment", "Calls", "Resuming", "Results"))


@click.command("eval", cls=Sectioned)
@click.argument("experiment", required=False)
@_what("--sample", None, "A scripted example, in which no model runs.", type=_SAMPLES)
@_what("--dataset", "FILE", "A table of items, in place of the experiment's.")
@_what("--metric", "NAME_OR_JSON", "In place of the experiment's, as in `score`.", multiple=True)
@_what("--repeat", "N", "Passes over the items, to measure stability.", type=int)
@_what("--judge judges", "PROVIDER:MODEL", "Rank by its verdicts. Repeat it.", multiple=True)
@_what("--function functions", "ID=FILE.py:NAME", "The code of a python candidate.", multiple=True)
@_calls("--dry-run", None, "Only estimate the calls and their cost.", is_flag=True)
@_calls("--max-cost", "USD", "Stop, resumably, before spending more.", type=float)
@_calls("--prices", "FILE", "Your own prices, for models that we have none for.")
@_calls("--concurrency", "N", "Calls at once (default 8).", type=int)
@_calls("--retries", "N", "Further tries after a time-out, 429 or 5xx (default 3).", type=int)
@_calls("--timeout", "SECONDS", "For each try (default 120).", type=float)
@_resuming("--no-resume", None, "Set an unfinished run aside, and start again.", is_flag=True)
@_resuming("--reuse", None, "Take replies from finished runs, and mark them.", is_flag=True)
@_resuming("--retry-errors", None, "Reuse the replies, and redo only the failures.", is_flag=True)
@_results("--evidence", "DIR", "Write an evidence folder.")
@_results("--evidence-json", "FILE", "Write the evidence as one JSON file.")
@_results("--report-json", "FILE", "Write the upload file.")
@_results("--audio-base", "URL", "Where the upload file says that each ID.mp3 is.")
@format_option()
def command(
    experiment: str | None, sample: str | None, dry_run: bool, style: str, **flags: Any
) -> int:
    """Send items to several models, and name the cheapest that clears the bar.

    Each run is kept: see `rca runs`. One that is interrupted resumes when the same command is
    given again. Exit 2: the run stopped early, or nothing was scored.

    \b
    An EXPERIMENT is a JSON file:
      {"name": "tickets", "quality_metric": "exact_match", "quality_bar": 0.9,
       "dataset": "items.csv",
       "pipeline": [{"candidates": [
         {"id": "a", "provider": "openai", "model": "gpt-4o-mini",
          "prompt": "Name the team for this ticket: {{input}}"}]}]}

    \b
    Examples:
      rca eval --sample classify
      rca eval tickets.json --dry-run
      rca eval tickets.json --concurrency 16 --max-cost 5 --evidence run
    """
    from rc_analytics.render.evaluation import estimate_report
    from rc_analytics.runner import evaluate
    from rc_analytics.runner.estimate import estimate_plan

    if (experiment is None) == (sample is None):
        problem, fix = "it takes an experiment or a sample", "give a file, or --sample classify"
        raise InputError("rca eval", problem, fix, "invalid_eval_arguments")
    given = evaluate.sample(sample) if sample else str(experiment)
    with working("Checking"):
        evaluation = evaluate.Evaluation(given, **_options(flags))
    for note in evaluation.plan.file.notes:
        say(visible(f"note: {note}"), to_stderr=True)
    if dry_run:
        estimate = estimate_plan(evaluation.plan, evaluation.prices)
        show(style, lambda: estimate_report(estimate), lambda: msgspec.to_builtins(estimate))
        return 0
    try:
        with working("Calling", lambda: _progress(evaluation)):
            evidence = evaluation.run()
    except KeyboardInterrupt:
        say(f"{evaluation.progress()}.", to_stderr=True)
        raise
    _show_run(evaluation, evidence, style)
    say(f"Kept as run {evidence.name}.", to_stderr=True)
    if written := ", ".join(filter(None, map(flags.get, _WRITTEN))):
        say(visible(f"Wrote {written}, with all case text, for your user alone."), to_stderr=True)
    if any(standing.n_graded for standing in evidence.ranking):
        return 0
    has_replies = evaluation.tally.done > evaluation.tally.failed
    hint = " Mend the cause and add --reuse, so as not to pay for the replies again." * has_replies
    say(f"Nothing was scored.{hint}", to_stderr=True)
    return 2


def report_error(error: RcaError, style: str) -> int:
    """A run that stopped early decided nothing, which is exit 2."""
    from rc_analytics.runner.scheduler import RunStoppedError

    if not isinstance(error, RunStoppedError):
        return console.report_error(error, style)
    if style == "json":
        reason = {"reason": error.code, "message": str(error)}
        say(to_json({"status": "incomplete", "exit_code": 2, **reason}))
    say(visible(f"stopped: {error}"), to_stderr=True)
    return 2


def _options(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as `evaluate` takes them, with the code that they name loaded."""
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    options["resume"] = not options.pop("no_resume")
    written = [flags[name] for name in _WRITTEN]
    if "metric" in options:
        from rc_analytics.metrics.command_line import resolve

        options["metric"] = resolve(options["metric"], written)
    if "functions" in options:
        from rc_analytics.runner.evaluate import load_functions

        options["functions"] = load_functions(options["functions"], written)
    return options


def _progress(evaluation: "Evaluation") -> str:
    tally = evaluation.tally
    spent = f", {figures.dollars(tally.spent_usd)} spent" if tally.spent_usd else ""
    return f"{tally.done:,} of {evaluation.plan.calls:,}, {tally.failed:,} failed{spent}"


def _show_run(evaluation: "Evaluation", evidence: "Evidence", style: str) -> None:
    from rc_analytics.formats.evidence_writer import summary_document
    from rc_analytics.render.evaluation import NO_MODEL_RAN, run_report
    from rc_analytics.render.ranking import ranking_report
    from rc_analytics.runner.estimate import project

    plan, tally = evaluation.plan, evaluation.tally
    projections = project(evidence, plan.experiment)
    notes = [NO_MODEL_RAN] * any(stage.variant.provider == "demo" for stage in plan.stages)
    own = {"calls": tally, "monthly": projections, "notes": [*notes, *plan.file.notes]}
    show(
        style,
        lambda: [
            *map(Paragraph, notes),
            *ranking_report(evidence),
            *run_report(evidence, tally, projections),
        ],
        lambda: {"run_id": evidence.name, **summary_document(evidence), **msgspec.to_builtins(own)},
    )
