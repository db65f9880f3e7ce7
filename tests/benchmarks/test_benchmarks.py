"""The benchmark runs and can tell a wrong answer. Nothing here depends on how long it takes."""

import json
import sys

import pytest

from tests.benchmarks.bench import Bench
from tests.benchmarks.racing import BenchmarkError, Case, Program, race, table
from tests.benchmarks.suites import SUITES


@pytest.mark.parametrize("suite", ["score", "formats", "analysis"])
def test_the_programs_agree(suite, tmp_path):
    cases = list(SUITES[suite](Bench(tmp_path, scale=0.0005)))
    printed = table(cases, race(cases, rounds=1), "wall")
    assert len(printed.splitlines()) == len(cases) + 2


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        pytest.param('{"a": 0.5}', '{"a": 0.501}', id="another-figure"),
        pytest.param('{"a": 0.5}', '{"b": 0.5}', id="another-candidate"),
        pytest.param('{"a": NaN}', '{"a": 0.5}', id="not-a-number"),
        pytest.param("{}", '{"a": 0.5}', id="no-figure"),
    ],
)
def test_a_disagreement_stops_the_benchmark(ours, theirs, tmp_path):
    def printing(text):
        return Program(tmp_path, (sys.executable, "-c", f"print({text!r})"), json.loads)

    with pytest.raises(BenchmarkError, match="rca gives"):
        race([Case("case", printing(ours), {"rival": printing(theirs)})], rounds=1)
