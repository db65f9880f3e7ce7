"""Small runs, written as lists."""

import polars as pl

import rc_analytics as rc


def configuration(model="m", **fields):
    unset = dict.fromkeys(["prompt", "system_prompt", "source_revision", "endpoint_revision"])
    return {"provider": "test", "model": model, "params": {}, **unset, **fields}


def policy(**requirements):
    return {"schema_version": 1, "requirements": requirements}


def scored(references, candidates, *, columns=None, metric="exact_match", **options):
    """Checkable evidence over items i0, i1, …. An answer is a text, or a dict of output fields."""
    ids = [f"i{number}" for number in range(len(references))]
    items = pl.DataFrame({"item_id": ids, "reference": references, **(columns or {})})
    rows = [
        {"candidate_id": name, "item_id": item_id}
        | (answer if isinstance(answer, dict) else {"output": answer})
        for name, answers in candidates.items()
        for item_id, answer in zip(ids, answers, strict=True)
    ]
    declared = {name: configuration(name) for name in candidates}
    options = {"experiment_id": "test", "configurations": declared, **options}
    return rc.score(items, pl.DataFrame(rows, infer_schema_length=None), metric=metric, **options)
