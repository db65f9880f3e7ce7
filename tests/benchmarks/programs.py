"""The programs that `rca` is timed against: `programs.py NAME [ARGUMENT]`, in a workload's folder.

Each imports only what it uses, and prints a figure for each candidate as JSON. A loop is what a
user would write. A floor is the least that this stack can do: one query that checks nothing and
writes nothing.
"""

import csv
import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path


def pairs():
    with Path("items.csv").open(encoding="utf-8", newline="") as table:
        references = {item["item_id"]: item["reference"] for item in csv.DictReader(table)}
    with Path("outputs.jsonl").open(encoding="utf-8") as lines:
        for line in lines:
            row = json.loads(line)
            yield row["candidate_id"], row["output"], references[row["item_id"]]


def means(score):
    totals, counts = defaultdict(float), defaultdict(int)
    for candidate, output, reference in pairs():
        totals[candidate] += score(output, reference)
        counts[candidate] += 1
    return {candidate: totals[candidate] / counts[candidate] for candidate in totals}


def loop_classify():
    return means(lambda output, reference: output.strip().lower() == reference.strip().lower())


def loop_summarize():
    from rapidfuzz.distance import Indel

    return means(Indel.normalized_similarity)


def share_right(decode, output, reference):
    try:
        found, expected = decode(output), decode(reference)
    except ValueError:
        return 0.0
    return len(found.items() & expected.items()) / len(expected)


def loop_extract():
    return means(partial(share_right, json.loads))


def polars_means(score):
    import polars as pl

    joined = pl.scan_ndjson("outputs.jsonl").join(pl.scan_csv("items.csv"), on="item_id")
    query = joined.with_columns(score=score).group_by("candidate_id").agg(pl.mean("score"))
    return dict(query.collect(engine="streaming").iter_rows())


def batch_means(scores):
    """`scores` takes a list of outputs and a list of references."""
    import polars as pl

    def batch(sides):
        return pl.Series(scores(*(side.to_list() for side in sides)), dtype=pl.Float64)

    sides = ["output", "reference"]
    return polars_means(pl.map_batches(sides, batch, pl.Float64, is_elementwise=True))


def floor_classify():
    import duckdb

    query = """
        select candidate_id, avg((lower(trim(output)) = lower(trim(reference)))::int)
        from 'outputs.jsonl' join read_csv('items.csv', all_varchar = true) using (item_id)
        group by candidate_id"""
    return dict(duckdb.sql(query).fetchall())


def floor_summarize():
    from rapidfuzz.distance import Indel
    from rapidfuzz.process import cpdist

    return batch_means(partial(cpdist, scorer=Indel.normalized_similarity))


def floor_extract():
    """It is told the keys, ignores types, and stops at a malformed output."""
    import polars as pl

    keys = ["vendor", "total", "quantity", "paid", "city", "note"]
    shape = pl.Struct(dict.fromkeys(keys, pl.String))
    found, expected = (pl.col(side).str.json_decode(shape) for side in ("output", "reference"))
    return polars_means(pl.mean_horizontal(found.struct[k] == expected.struct[k] for k in keys))


def floor_messy():
    """It takes any keys, and scores a malformed output 0. DuckDB's maps are slower at that."""
    import msgspec

    score = partial(share_right, msgspec.json.Decoder().decode)
    return batch_means(lambda outputs, references: list(map(score, outputs, references)))


def aligned():
    return (Path(name).read_text("utf-8").splitlines() for name in ("reference.txt", "head.txt"))


def jiwer():
    from jiwer import wer

    return {"head": wer(*aligned())}


def rouge_score():
    from rouge_score.rouge_scorer import RougeScorer

    scores = [s["rougeL"].fmeasure for s in map(RougeScorer(["rougeL"]).score, *aligned())]
    return {"head": sum(scores) / len(scores)}


def api(metric):
    """Not a rival: our own Python API, from paths to a summary frame."""
    import rc_analytics as rc

    summary = rc.score("items.csv", "outputs.jsonl", metric=metric, evidence="evidence").summary()
    return dict(summary.select("candidate_id", "mean_quality").iter_rows())


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print(json.dumps(globals()[name](*arguments)))
