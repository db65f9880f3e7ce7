"""What is timed against what. A suite is a function that yields the rows of one table."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.benchmarks.racing import Case, Program, run
from tests.benchmarks.workloads import METRICS, Workload

BIN = Path(sys.executable).parent
PROGRAMS = Path(__file__).with_name("programs.py")
ITEMS = {"classify": 1_000_000, "summarize": 200_000, "extract": 300_000, "translate": 100_000}
FEWEST_ITEMS = 50

TABLES = ("--items", "items.csv", "--outputs", "outputs.jsonl")
DECLARED = ("--experiment-id", "bench", "--configurations", "configurations.json")
PAIR = ("--candidate-id", "head", "--baseline-candidate-id", "base")
JSON = ("--format", "json")


@dataclass(frozen=True)
class Bench:
    cache: Path
    scale: float = 1
    redcrown: Path | None = None

    def workload(self, task, times=1, **variant):
        items = max(round(ITEMS[task] * times * self.scale), FEWEST_ITEMS)
        return Workload(task, items, **variant)

    def rca(self, workload, *arguments, figures=None):
        return Program(workload.written(self.cache), (str(BIN / "rca"), *arguments), figures)

    def script(self, workload, *arguments):
        command = (sys.executable, str(PROGRAMS), *arguments)
        return Program(workload.written(self.cache), command, json.loads)

    def score(self, workload, metric=None, figures=None):
        options = ("--metric", metric or METRICS[workload.task], "--evidence", "evidence", *JSON)
        return self.rca(workload, "score", *TABLES, *DECLARED, *options, figures=figures or means)

    def floor(self, workload):
        return self.script(workload, "floor_messy" if workload.messy else f"floor_{workload.task}")

    def scoring(self, workload, note=""):
        title = f"{workload.task}, {workload.items * workload.candidates:,} outputs{note}"
        return Case(title, self.score(workload), {"floor": self.floor(workload)})


def means(printed):
    return {row["id"]: row["mean_quality"] for row in json.loads(printed)["candidates"]}


def score(bench):
    """`rca score`, which validates and writes evidence, against a floor and a plain loop."""
    for workload in map(bench.workload, METRICS):
        case = bench.scoring(workload)
        loop = bench.script(workload, f"loop_{workload.task}")
        yield replace(case, rivals=case.rivals | {"loop": loop})


def variants(bench):
    """`rca score` on less convenient data."""
    yield bench.scoring(bench.workload("classify", shuffled=True), ", shuffled")
    yield bench.scoring(bench.workload("classify", ascii=False), ", non-ASCII")
    yield bench.scoring(bench.workload("summarize", ascii=False), ", non-ASCII")
    yield bench.scoring(bench.workload("classify", 0.2, candidates=10), ", ten candidates")
    yield bench.scoring(bench.workload("extract", messy=True), ", varied keys, 2% malformed")


def api(bench):
    """`rc.score` from Python, with the summary."""
    for workload in map(bench.workload, METRICS):
        ours = bench.script(workload, "api", METRICS[workload.task])
        yield replace(bench.scoring(workload), ours=ours)


def scale(bench):
    """`rca score` on ten times the rows."""
    usual, large = bench.workload("classify"), bench.workload("classify", 10)
    case = bench.scoring(large)
    yield replace(case, rivals=case.rivals | {"a tenth": bench.score(usual).yardstick()})


def small(bench):
    """`rca score` on 1,000 items, the most that RedCrown takes. Nearly all of it is start-up."""
    workload = Workload("classify", 1_000)
    rivals = {"loop": bench.script(workload, "loop_classify")}
    flags = ("score", "--items-csv", "items.csv", "--outputs-jsonl", "outputs.jsonl")
    flags += ("--metric", "exact_match", "--evidence-json")
    if bench.redcrown:
        folder = workload.written(bench.cache)

        def stored(_printed):
            candidates = json.loads((folder / "theirs.json").read_bytes())["per_step"]["outputs"]
            return {row["candidate_id"]: row["mean_quality"] for row in candidates}

        rivals["redcrown"] = Program(folder, (str(bench.redcrown), *flags, "theirs.json"), stored)
    yield Case("to an evidence folder", bench.score(workload), rivals)
    yield Case("to JSON", bench.rca(workload, *flags, "ours.json", *JSON, figures=means), rivals)


BASIC_RULES = {"minimum_items": 1, "quality": {"minimum": 0.5, "maximum_regression": 0.5}}


def analysis(bench):
    """Questions to the evidence of `classify`, against the floor query on its input files."""
    workload = bench.workload("classify")
    floor = bench.floor(workload)
    run(bench.score(workload))

    def observed(printed):
        rules = {rule["id"]: rule["observed"] for rule in json.loads(printed)["rules"]}
        head = rules["quality.minimum"]
        return {"head": head, "base": head + rules["quality.maximum_regression"]}

    def check(title, name, rules):
        (floor.folder / name).write_text(json.dumps({"schema_version": 1, "requirements": rules}))
        flags = ("--baseline", "evidence", *PAIR, "--policy", name, *JSON)
        ours = bench.rca(workload, "check", "evidence", *flags, figures=observed)
        return Case(title, replace(ours, exit_codes=(0, 2)), {"floor": floor})

    yield check("`check`", "basic.json", BASIC_RULES)


SUITES = {suite.__name__: suite for suite in (score, variants, analysis, small, api, scale)}
DEFAULT = ("score", "analysis", "small")
