"""What is timed against what. A suite is a function that yields the rows of one table."""

import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.benchmarks.calls import calls
from tests.benchmarks.journals import harness
from tests.benchmarks.racing import Case, Program, run
from tests.benchmarks.workloads import LOGS, METRICS, Workload

BIN = Path(sys.executable).parent
PROGRAMS = Path(__file__).with_name("programs.py")
QUERIES = Path(__file__).parents[2] / "sql"
ITEMS = {"classify": 1_000_000, "summarize": 200_000, "extract": 300_000}
PAIRS = 200_000
SAMPLES = 100_000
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

    def scaled(self, items):
        return max(int(round(items * self.scale, -1)), FEWEST_ITEMS)

    def workload(self, task, times=1, **variant):
        return Workload(task, self.scaled(ITEMS[task] * times), **variant)

    def rca(self, workload, *arguments, figures=None):
        return Program(workload.written(self.cache), (str(BIN / "rca"), *arguments), figures)

    def script(self, workload, *arguments):
        command = (sys.executable, str(PROGRAMS), *arguments)
        return Program(workload.written(self.cache), command, json.loads)

    def score(self, workload, metric=None):
        options = ("--metric", metric or METRICS[workload.task], "--evidence", "evidence", *JSON)
        return self.rca(workload, "score", *TABLES, *DECLARED, *options, figures=means)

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
EVERY_RULE = {
    "experiment_id": "bench",
    "metric": "exact_match",
    "require_known_config": True,
    "minimum_items": 1,
    "maximum_error_rate": 0.01,
    "maximum_ungraded_rate": 0.01,
    "quality": BASIC_RULES["quality"]
    | {"non_inferiority": {"margin": 0.05}, "on_missing": "worst_case"},
    "maximum_regressed_items": 100_000,
    "must_pass": "item_id < 'case-00000010'",
    "metrics": {"exact_match": {"minimum": 0.5}},
    "cost": {"maximum_increase_percent": 10},
    "latency": {"p95_max_ms": 1_000},
    "slices": [{"column": "language", "quality": BASIC_RULES["quality"]}],
    "sql": {"slow": "select item_id from receipts where latency_ms > 5000"},
}
PARAMETERS = {
    "changed_cases": ("candidate=head", "baseline=base"),
    "slices": ("candidate=head", "baseline=base", "by=language"),
}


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

    def ask(title, *arguments):
        return Case(title, bench.rca(workload, *arguments), {"floor": floor.yardstick()})

    yield check("`check`", "basic.json", BASIC_RULES)
    yield check("`check`, every rule", "every.json", EVERY_RULE)
    yield ask("`compare --by`", "compare", "evidence", *PAIR, "--by", "language")
    yield ask("`report`", "report", "evidence", *PAIR, "--html", "report.html")


def queries(bench):
    """Each named query, against the floor query on the input files of its evidence."""
    labels, objects = bench.workload("classify"), bench.workload("extract")
    for workload in (labels, objects):
        run(bench.score(workload))
    names = {path.stem for path in QUERIES.glob("*.sql")} - {"trend"}  # that reads no receipts
    for name in sorted(names):
        workload = objects if name == "json_fields" else labels
        flags = (f"--param={parameter}" for parameter in PARAMETERS.get(name, ()))
        ours = bench.rca(workload, "sql", name, "evidence", *flags)
        yield Case(
            f"`{name}`, on {workload.task}", ours, {"floor": bench.floor(workload).yardstick()}
        )


TASKS = {
    "classify": ("macro_f1",),
    "choose": ("multiple_choice",),
    "calculate": ("numeric",),
    "tag": ("set_f1",),
    "extract": ("json_field_accuracy", "f1", "json_valid", "json_schema", "json_leaf_f1"),
}
"""The data that suits a metric. The others get sentences."""
OPTIONS = {
    "regex": {"pattern": r"\b(?:an|in|on)\b"},
    "term_recall": {"terms": [a + b for a in "aeiou" for b in "klmnprst"]},
    "json_schema": {"schema": {"properties": {"total": {"type": "number"}}, "required": ["city"]}},
}


def metrics(bench):
    """`rca score` with each metric, against `exact_match` on the same data."""
    listed = run(bench.rca(Workload("classify", 1_000), "metrics", *JSON)).printed
    for name in (metric["name"] for metric in json.loads(listed) if metric["name"] != "judge"):
        task = next((task for task, names in TASKS.items() if name in names), "translate")
        for pairs in dict.fromkeys([min(1_000, bench.scaled(PAIRS)), bench.scaled(PAIRS)]):
            workload = Workload(task, pairs // 2, judged=name == "supplied")
            choice = json.dumps({"name": name, **OPTIONS[name]}) if name in OPTIONS else name
            rivals = {"exact_match": bench.score(workload, "exact_match").yardstick()}
            yield Case(f"`{name}`, {pairs:,} pairs", bench.score(workload, choice), rivals)


def libraries(bench):
    """`rca score` on line-aligned sentences, against the usual library for each metric."""
    workload = Workload("translate", bench.scaled(PAIRS), lines=True)

    def sacrebleu(metric):
        command = (sys.executable, "-m", "sacrebleu", "reference.txt", "--input", "head.txt")
        command += ("--metrics", metric, "--score-only", "--width", "6")
        return Program(workload.written(bench.cache), command, lambda text: {"head": float(text)})

    def case(metric, figure, library, rival):
        def figures(printed):
            return {"head": json.loads(printed)["candidates"][0]["metrics"][figure]}

        flags = ("--reference-file", "reference.txt", "--output-file", "head.txt")
        flags += ("--metric", metric, "--evidence", "evidence", *JSON)
        ours = bench.rca(workload, "score", *flags, figures=figures)
        return Case(f"`{metric}`, {workload.items:,} pairs, {library}", ours, {"library": rival})

    yield case("wer", "corpus_wer", "jiwer", bench.script(workload, "jiwer"))
    yield case("rouge_l", "rouge_l", "rouge-score", bench.script(workload, "rouge_score"))
    yield case("bleu", "corpus_bleu", "sacrebleu", sacrebleu("bleu"))
    yield case("chrf", "corpus_chrf", "sacrebleu", sacrebleu("chrf"))


def imports(bench):
    """`rca import`, against itself on a tenth of the log. A ratio up to 10 is linear."""
    for tool, arguments in LOGS.items():
        logs = [Workload(tool, bench.scaled(samples)) for samples in (SAMPLES, SAMPLES // 10)]
        flags = (*arguments, "--evidence", "evidence", *JSON)
        whole, tenth = (bench.rca(log, "import", tool, *flags, figures=means) for log in logs)
        yield Case(f"{tool}, {logs[0].items:,} samples", whole, {"a tenth": tenth})


SUITES = {
    suite.__name__: suite
    for suite in (
        score,
        variants,
        analysis,
        queries,
        small,
        api,
        scale,
        metrics,
        libraries,
        imports,
        calls,
        harness,
    )
}
DEFAULT = ("score", "analysis", "small")
