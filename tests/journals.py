"""Harness runs, written as lists."""

import json
from pathlib import Path


def row(case_id, fields=None, **checks):
    listed = [{"name": name, "status": status} for name, status in checks.items()]
    return {"case_id": case_id, "checks": listed, **(fields or {})}


def write_run(name, *rows, file="verdicts.jsonl", **meta):
    """A run in ./runs. A row that is text is written as it is."""
    folder = Path("runs", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "meta.json").write_text(json.dumps(meta))
    lines = (one if isinstance(one, str) else json.dumps(one) for one in rows)
    (folder / file).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def policy(**requirements):
    return {"schema_version": 1, "kind": "harness", "requirements": requirements}
