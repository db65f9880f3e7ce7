"""The suite for harness journals."""

import json
from dataclasses import replace

from tests.benchmarks.racing import Case
from tests.benchmarks.workloads import Workload

CASES = 200_000
COMMANDS = {
    "report": "head",
    "flips": "--minimum 1",
    "export": "head --name bench --label head --out upload.json",
}


def harness(bench):
    """`rca harness` on two runs with five checks to a case, against a query that joins them."""
    workload = Workload("journals", bench.scaled(CASES))
    floor = bench.script(workload, "floor_journals").yardstick()

    def command(name, arguments):
        return bench.rca(workload, "harness", name, *arguments.split(), "--runs", "runs")

    ours = replace(
        command("compare", "base head --format json"), figures=changes, exit_codes=(0, 1)
    )
    rivals = {"floor": floor}
    if bench.redcrown and bench.size != "large":
        rivals["redcrown"] = replace(ours, command=(str(bench.redcrown), *ours.command[1:]))
    yield Case(f"`compare`, {workload.items:,} cases", ours, rivals)
    for name, arguments in COMMANDS.items():
        yield Case(
            f"`{name}`, {workload.items:,} cases", command(name, arguments), {"floor": floor}
        )


def changes(printed):
    document = json.loads(printed)
    return {
        f"{table}.{kind}": found if kind == "unchanged" else len(found)
        for table in ("cases", "checks")
        for kind, found in document[table].items()
    }
