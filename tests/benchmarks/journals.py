"""The suite for harness journals."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.racing import Case, Program

CASES = 200_000
COMPARE = ("harness", "compare", "base", "head", "--runs", "runs", "--format", "json")


def harness(bench):
    """`rca harness compare` on cases with five checks each. A ratio up to 10 is linear."""

    def comparing(program, cases):
        return Program(written(bench.cache, cases), (str(program), *COMPARE), changes, (0, 1))

    rca, cases = Path(sys.executable).with_name("rca"), bench.scaled(CASES)
    usual = comparing(rca, cases)
    rivals = {"redcrown": comparing(bench.redcrown, cases)} if bench.redcrown else {}
    yield Case(f"{cases:,} cases", usual, rivals)
    yield Case(f"{cases * 10:,} cases", comparing(rca, cases * 10), {"a tenth": usual.yardstick()})


def changes(printed):
    document = json.loads(printed)
    return {
        f"{table}.{kind}": found if kind == "unchanged" else len(found)
        for table in ("cases", "checks")
        for kind, found in document[table].items()
    }


def written(cache, cases):
    folder = cache / f"journals-{cases}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            script = Path(__file__).with_name("generate_journals.py")
            subprocess.run([sys.executable, script, str(cases)], cwd=scratch, check=True)
            folder.mkdir()
            Path(scratch, "runs").rename(folder / "runs")
    return folder
