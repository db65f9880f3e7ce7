"""`rc.import_log`: evidence from the logs of other evaluation tools."""

from typing import Unpack

from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.formats.logs import TOOLS
from rc_analytics.formats.logs.log import score_column
from rc_analytics.formats.logs.merging import log_submission
from rc_analytics.formats.tabular import Tabular, expand, open_table, several
from rc_analytics.metrics import MetricChoice, as_options
from rc_analytics.scoring.score import Names, Options, Paths, score_submission
from rc_analytics.tables import ITEMS

NO_SCORE = "none"
"""Stands for the score of a log that has none, which leaves every item's score missing."""


def import_log(
    tool: str,
    paths: Paths,
    *,
    score: str | None = None,
    items: Tabular | None = None,
    candidate_id: Names | None = None,
    **options: Unpack[Options],
) -> Evidence:
    """Make evidence from the logs of `inspect`, `promptfoo`, `lm-eval` or `openai-batch`.

    The tool's own scores are kept as the metric `supplied`, unless `metric` scores the outputs
    again. Of several, `score` names the one to use; by default it is the one the tool leads with.
    `items` is a table of inputs and references to use in place of the log's, with the same ids.
    `candidate_id` names each candidate in turn. The other arguments are those of `rc.score`.
    """
    if tool not in TOOLS:
        raise InputError(
            "tool", f"{quoted(tool)} is not known", f"choose one of {', '.join(TOOLS)}"
        )
    files = list(dict.fromkeys(path for pattern in several(paths) for path in expand(pattern)))
    if not files:
        raise InputError("paths", "no log is given", "give at least one")
    logs = list(TOOLS[tool](files))
    for log in (log for log in logs if not log.places):
        fix = "give a log with results; the tool must be set to log its samples"
        raise InputError(log.paths[0], "the log holds no samples", fix)

    known = list(dict.fromkeys(name for log in logs for name in log.scores))
    if score is not None and score not in known:
        problem = f"no score is called {quoted(score)}; there are {listing(known)}"
        raise InputError("--score", problem, "name one of those, or score again with --metric")
    rescoring = ("extract", "extract_reference", "reference_candidate")
    if not options.get("metric") and any(map(options.get, rescoring)):
        problem = "extraction and agreement cannot change the log's own scores"
        raise InputError("--metric", problem, "name a metric with which to score the outputs again")

    chosen = score or next(iter(known), NO_SCORE)
    own_items = [] if items is None else open_table(items, ITEMS)
    submission = log_submission(logs, chosen, own_items, candidate_id)
    if metric := options.get("metric"):
        options["metric"] = [_with_column(one, score_column(chosen)) for one in several(metric)]
    return score_submission(submission, **options)


def _with_column(choice: MetricChoice, column: str) -> MetricChoice:
    """`supplied` means the log's score, beside other metrics or with a scale of its own."""
    options = as_options(choice)
    is_supplied = isinstance(options.get("name"), str) and options["name"] == "supplied"
    return {"column": column, **options} if is_supplied else choice
