"""`rc.score`: from the user's arguments to a submission, and so to evidence."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from rc_analytics.configuration import read_configurations
from rc_analytics.documents import convert
from rc_analytics.errors import InputError
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.evidence.manifest import Objective, Settings
from rc_analytics.files import PathLike, local_path, refuse_overlap
from rc_analytics.formats.evidence_writer import write_evidence_json, write_upload_json
from rc_analytics.formats.request import Submission, read_request
from rc_analytics.formats.tabular import Tabular, open_table
from rc_analytics.metrics import MetricChoice, choose
from rc_analytics.scoring.pipeline import build_evidence
from rc_analytics.tables import ITEMS, OUTPUTS


def score(
    items: Tabular,
    outputs: Tabular | None = None,
    *,
    metric: MetricChoice | Sequence[MetricChoice] | None = None,
    experiment_id: str | None = None,
    configurations: PathLike | Mapping[str, Any] | None = None,
    name: str | None = None,
    quality_bar: float | None = None,
    objective: Objective | None = None,
    encoding: str | None = None,
    evidence: PathLike | None = None,
    evidence_json: PathLike | None = None,
    report_json: PathLike | None = None,
) -> Evidence:
    """Score outputs against their items' references.

    `items` and `outputs` are each a path, a glob, a polars, pandas, Arrow or DuckDB frame, or a
    list of those. Given alone, `items` is a score request, as a path or a mapping, and the other
    arguments override what it says.

    `metric` is `similarity` by default; of several, the first is the quality metric.
    `experiment_id` and `configurations` (by candidate id) are what `check` needs.
    `encoding` is that of CSV and TSV files. The last three arguments are paths to write.
    """
    submission = _submission(items, outputs, encoding)
    asked = {
        "experiment_id": experiment_id,
        "name": name,
        "quality_bar": quality_bar,
        "objective": objective,
    }
    submission = replace(submission, settings=overridden(submission.settings, asked))
    scorers = choose(submission.metric if metric is None else metric)
    declared = None if configurations is None else read_configurations(configurations)
    inputs = [configurations] if isinstance(configurations, str | os.PathLike) else []
    refuse_overlap([evidence, evidence_json, report_json], [*submission.paths, *inputs])

    destination = None if evidence is None else local_path(evidence)
    result = build_evidence(submission, scorers, declared, destination)
    if evidence_json is not None:
        write_evidence_json(result, evidence_json)
    if report_json is not None:
        write_upload_json(result, report_json)
    return result


def overridden(settings: Settings, asked: Mapping[str, object]) -> Settings:
    """The settings, with each asked value that is not None in place of its own."""
    merged = msgspec.structs.asdict(settings) | {k: v for k, v in asked.items() if v is not None}
    fix = "give an experiment id that is not blank, a bar from 0 to 1, and quality, cost or latency"
    return convert(merged, Settings, "arguments", fix=fix, code="invalid_input")


def _submission(items: Tabular, outputs: Tabular | None, encoding: str | None) -> Submission:
    if outputs is not None:
        return Submission(
            open_table(items, ITEMS, encoding), open_table(outputs, OUTPUTS, encoding)
        )
    if isinstance(items, str | os.PathLike | Mapping):
        return read_request(items)
    raise InputError("outputs", "none are given", "give outputs with the items, or one request")
