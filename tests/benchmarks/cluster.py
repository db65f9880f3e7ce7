"""Two Dask workers against one. As a program, it times one command on a cluster that it starts."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

ITEMS = 50_000
METRIC = "chrf"
LOOPBACK = "127.0.0.1"


def cluster(bench):
    """`rca score --scheduler` on running workers of one core each. 0.62 is 1.6 times as fast."""
    from tests.benchmarks.racing import Case, Program
    from tests.benchmarks.workloads import Workload

    workload = Workload("summarize", bench.scaled(ITEMS))
    score = bench.score(workload, METRIC)

    def on(workers):
        command = (sys.executable, "-P", __file__, str(workers), *score.command)
        return Program(score.folder, command, score.figures, is_self_timed=True)

    title = f"{METRIC}, {workload.items * workload.candidates:,} outputs, two workers"
    yield Case(title, on(2), {"one worker": on(1)})


def timed(workers, command):
    """The whole command's wall time, and the CPU time of the command and its busiest worker."""
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": f"{LOOPBACK}:0"}}
    with ExitStack() as stack:
        local = stack.enter_context(LocalCluster(n_workers=0, host=LOOPBACK, **quiet))
        client = stack.enter_context(Client(local))
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address]
        worker += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", LOOPBACK]
        worker += ["--dashboard-address", f"{LOOPBACK}:0"]
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            pinned = partial(os.sched_setaffinity, 0, {core})
            stack.callback(stack.enter_context(subprocess.Popen(worker, preexec_fn=pinned)).kill)
        client.wait_for_workers(workers, timeout=60)

        before, start = client.run(time.process_time), time.perf_counter()
        printed = subprocess.check_output([*command, "--scheduler", local.scheduler_address])
        wall, after = time.perf_counter() - start, client.run(time.process_time)
        cpu = sum(os.times()[2:4]) + max(after[name] - before[name] for name in after)
    return {"wall": wall, "cpu": cpu, "printed": printed.decode()}


if __name__ == "__main__":
    print(json.dumps(timed(int(sys.argv[1]), sys.argv[2:])))
