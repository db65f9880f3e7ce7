"""A damaged file is read or refused, and never ends in a traceback.

`RCA_FUZZ_RUNS=2000 pytest tests/sturdiness/test_fuzz.py` looks further.
"""

import json
import os
import random
import re
from copy import deepcopy
from pathlib import Path

import pytest

RUNS = int(os.environ.get("RCA_FUZZ_RUNS", 6))

CHECK = "check run --candidate-id old --policy {}"
HARNESS = "harness report r2 --runs runs"
READERS = {
    "items.csv": "score --items {} --outputs outputs.jsonl",
    "outputs.jsonl": "score --items items.csv --outputs {}",
    "wide.csv": "score {} --reference-col gold --output-col old --output-col new",
    "long.csv": "score {}",
    "request.json": "score {}",
    "configurations.json": "score long.csv --configurations {}",
    "evidence.json": "verify {}",
    "run/manifest.json": "verify run",
    "inspect.json": "import inspect {}",
    "policy.json": CHECK,
    "policy.yaml": CHECK,
    "query.sql": "sql {} run",
    "labels.csv": "calibrate run --labels {} --label-col good",
    "tickets.json": "eval {} --dry-run",
    "prices.json": "eval tickets.json --dry-run --prices {}",
    "matrix.json": "matrix-plan {}",
    "runs/r2/verdicts.jsonl": HARNESS,
    "rulings.yaml": HARNESS + " --rulings {}",
    "harness-policy.yaml": HARNESS + " --policy {}",
}
NAMES = ["", "*", "^a$", "a\0b", "a.b", "'", "ID", "quality", "repeat", "error", "references"]
VALUES = [
    *[None, True, 0, -1, 1.5, 2**64, 10**400, 1e308, float("nan")],
    *[*NAMES, " ", "{{", "\ud800", "é" * 300, "~nobody/x"],
    *[[], {}, [[]], [None], [{}], [1, "a"], {"": None}],
]
PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\"',;\t\n\r{}[]:\\#*$-. "),
    *[b"\xef\xbb\xbf", b"\\ud800", b"null", b"NaN", b"1e999", b"9" * 5_000, b"2026-13-45"],
    *[b"&a ", b"*a", b"!!binary ", b"? ", b"<<: ", b"---\n", *map(str.encode, NAMES)],
]


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def with_other_values(document, chance):
    holder, key = chance.choice(list(slots(document)))
    if chance.random() < 0.7:
        holder[key] = deepcopy(chance.choice(VALUES))
    elif isinstance(holder, dict) and chance.random() < 0.5:
        holder[chance.choice(NAMES)] = holder.pop(key)
    else:
        del holder[key]
    return document


def with_other_bytes(content, chance):
    for _ in range(chance.choice([1, 1, 3])):
        start, end = chance.choice([found.span() for found in re.finditer(rb"\w+|\W", content)])
        content = content[:start] + chance.choice(PIECES) + content[chance.choice([start, end]) :]
    return content


def damaged(path, content, chance):
    if path.suffix == ".json" and chance.random() < 0.8:
        return json.dumps(with_other_values(json.loads(content), chance)).encode()
    if path.suffix == ".jsonl" and chance.random() < 0.6:
        rows = with_other_values(list(map(json.loads, content.splitlines())), chance)
        return "\n".join(map(json.dumps, rows)).encode()
    return with_other_bytes(content, chance)


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gets_a_result_or_a_fix(rca, samples, name):
    path, command = Path(name), READERS[name].format(name).split()
    content = path.read_bytes()
    assert rca(*command).code != 1
    for seed in range(RUNS):
        path.write_bytes(damaged(path, content, random.Random(f"{name} {seed}")))
        outcome = rca(*command)  # in tests, an unexpected exception is raised
        assert outcome.code != 1 or "Fix: " in outcome.err + outcome.out, seed
