"""What `rca metrics` says of each metric, taken from the metric itself."""

import inspect
from typing import Any

import msgspec

from rc_analytics.metrics import METRICS
from rc_analytics.metrics.metric import Metric


def describe_metrics() -> list[dict[str, Any]]:
    """Each metric's summary, columns, options as JSON Schemas, and corpus figure."""
    return [_described(METRICS[name]) for name in METRICS]


def _described(metric: Metric) -> dict[str, Any]:
    columns, options = metric.parameters
    corpus = metric.corpus and {
        "name": f"corpus_{metric.name}",
        "higher_is_better": metric.corpus.higher_is_better,
    }
    return {
        "name": metric.name,
        "version": metric.version,
        "summary": (inspect.getdoc(metric.function) or "").partition("\n")[0],
        "columns": [column.name for column in columns],
        "options": {option.name: _option(option) for option in options},
        "corpus": corpus,
    }


def _option(parameter: inspect.Parameter) -> dict[str, Any]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = {} if parameter.default is parameter.empty else {"default": parameter.default}
    return msgspec.json.schema(kind) | default
