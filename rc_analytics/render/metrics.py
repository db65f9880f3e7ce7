"""The report of `rca metrics`."""

import json
from typing import Any

from rc_analytics.render.document import Block, Bullets, Heading, Line, Paragraph, Verbatim
from rc_analytics.render.sentences import with_code

_USAGE = (
    "Each scores an item from 0 to 1, and higher is better. Give options as JSON: "
    """`--metric '{"name": "wer", "normalize": "none"}'`. Any metric also takes `label`, """
    "`extract` and `extract_reference`. For a metric of your own, give `--metric FILE.py:NAME`."
)


def metrics_report(metrics: list[dict[str, Any]]) -> list[Block]:
    return [Heading("Metrics"), Bullets(list(map(_line, metrics))), Paragraph(with_code(_USAGE))]


def _line(metric: dict[str, Any]) -> Line:
    sentences = [metric["summary"]]
    if corpus := metric["corpus"]:
        direction = "" if corpus["higher_is_better"] else ", where lower is better"
        sentences.append(f"Adds `{corpus['name']}`{direction}.")
    if options := metric["options"]:
        sentences.append(f"Options: {', '.join(map(_option, options, options.values()))}.")
    return [Verbatim(metric["name"]), ": ", *with_code(" ".join(sentences))]


def _option(name: str, schema: dict[str, Any]) -> str:
    if "default" not in schema:
        return f"`{name}` (required)"
    default = schema["default"]
    if others := [value for value in schema.get("enum", ()) if value != default]:
        return f"`{name}` ({default}; or {', '.join(others)})"
    return f"`{name}`" if default is None else f"`{name}` ({json.dumps(default)})"
