"""Write two runs of a harness, `base` and `head`, into ./runs. The argument is a workload."""

import json
import random
import sys
from pathlib import Path

CHECKS = ("heard", "understood", "saved", "shown", "confirmed")
GROUPS = ("cart", "search", "account", "checkout", "returns")


def write_runs(cases, seed=1):
    for run in ("base", "head"):
        # Both runs draw the same results, and then one check in 200 of the head is drawn again.
        shared, own = random.Random(seed), random.Random(run)
        folder = Path("runs", run)
        folder.mkdir(parents=True)
        meta = {"corpus_version": "v1", "target": {"commit": run}}
        (folder / "meta.json").write_text(json.dumps(meta))
        with (folder / "verdicts.jsonl").open("w") as journal:
            for number in range(cases):
                draws = [shared.random() for _ in CHECKS]
                if run == "head":
                    draws = [own.random() if own.random() < 0.005 else draw for draw in draws]
                row = {
                    "case_id": f"case-{number:08}",
                    "group": GROUPS[number % len(GROUPS)],
                    "checks": [
                        {"name": name, "status": _status(draw)}
                        for name, draw in zip(CHECKS, draws, strict=True)
                    ],
                    "cost_usd": round(own.random() / 100, 6),
                    "elapsed_ms": own.randrange(200, 3_000),
                    "recorded_at": 1_790_000_000 + number,
                }
                journal.write(json.dumps(row) + "\n")


def _status(draw):
    return "fail" if draw < 0.05 else "unmeasured" if draw < 0.08 else "ok"


if __name__ == "__main__":
    write_runs(json.loads(sys.argv[1])["items"])
