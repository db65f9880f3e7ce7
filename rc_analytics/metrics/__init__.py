"""The registry of metrics. A new one is a function and a line here."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rc_analytics.documents import parse_object
from rc_analytics.errors import InputError, quoted
from rc_analytics.metrics import objects, text
from rc_analytics.metrics.metric import Metric, Scorer, Signature
from rc_analytics.tables import RESERVED

MetricChoice = str | Mapping[str, Any] | Metric

METRICS = {
    metric.name: metric
    for metric in (
        Metric("exact_match", text.exact_match, zero_kind=text.near_miss),
        Metric("similarity", text.similarity),
        Metric("json_field_accuracy", objects.json_field_accuracy),
        Metric("f1", objects.f1, references=objects.OBJECT_REFERENCES),
    )
}


def register_metric(metric: Metric) -> Metric:
    """Make a metric available by name in this process. A name is never replaced."""
    METRICS[_named(metric).name] = metric
    return metric


def choose(choices: MetricChoice | Sequence[MetricChoice]) -> list[Scorer]:
    """Scorers for one or several choices: a name, a `Metric`, or options with a `name`."""
    several = [choices] if isinstance(choices, str | Mapping | Metric) else choices
    scorers = [_scorer(choice) for choice in several]
    names = [scorer.signature.name for scorer in scorers]
    if not names or len(set(names)) < len(names):
        raise InputError("metric", "none is given, or one is given twice", "name each metric once")
    return scorers


def current_scorer(signature: Signature) -> Scorer | None:
    """Today's scorer for a stored signature, or None if its scores must be taken as stored."""
    metric = METRICS.get(signature.name)
    if metric is None or metric.version < signature.version:
        return None
    return metric.configure(signature.options)


def _scorer(choice: MetricChoice) -> Scorer:
    if isinstance(choice, Metric):
        return _named(choice).configure({})
    if isinstance(choice, str):
        is_json = choice.lstrip().startswith("{")
        choice = parse_object(choice.encode(), "metric") if is_json else {"name": choice}
    options = dict(choice)
    name = str(options.pop("name", ""))
    if name not in METRICS:
        fix = f"choose one of {', '.join(METRICS)}"
        raise InputError("metric", f"there is no metric called {quoted(name)}", fix)
    return METRICS[name].configure(options)


def _named(metric: Metric) -> Metric:
    """The metric, if its name can stand for it alone, in evidence and as a column."""
    place = f"metric {quoted(metric.name)}"
    if METRICS.get(metric.name, metric) != metric or metric.name in RESERVED:
        raise InputError(place, "the name is taken", "choose another name")
    if not re.fullmatch(r"(?!(item|output|quality)(_|$))[a-z][a-z0-9_]*", metric.name):
        fix = "use a-z, 0-9 and _, and do not start with item, output or quality"
        raise InputError(place, "this cannot name a column of receipts", fix)
    return metric
