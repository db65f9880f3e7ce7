"""Small experiments, written as arguments."""

import json
from pathlib import Path

CALL_USD = (10 * 0.15 + 5 * 0.60) / 1e6  # the server's usage, at gpt-4o-mini's list price


def candidate(name, **fields):
    return {"id": name, "provider": "openai", "model": "gpt-4o-mini", **fields}


def experiment(*candidates, items=3, **fields):
    """Item i0 has the input q0 and the reference q0, so that an echo is right."""
    rows = [
        {"id": f"i{n}", "payload": {"kind": "text", "text": f"q{n}"}, "reference": f"q{n}"}
        for n in range(items)
    ]
    step = {"id": "s1", "order": 1, "candidates": list(candidates) or [candidate("a")]}
    return {
        "id": "test",
        "quality_metric": "exact_match",
        "pipeline": [step],
        "dataset": rows,
    } | fields


def saved(document, name="exp.json"):
    Path(name).write_text(json.dumps(document))
    return name


def echo(received):
    return received.prompt


def prompts(server):
    return sorted(received.prompt for received in server.requests)
