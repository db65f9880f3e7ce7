"""`rca eval` and `rca rejudge` against a loopback server. Run as a script, this is that server.

It shares the cores with what it measures, so it parses no more of a request than it must.
"""

import asyncio
import atexit
import json
import re
import subprocess
import sys
from pathlib import Path

CALLS, CONCURRENCY, DELAY = 20_000, 32, 0.05

_USAGE = {"prompt_tokens": 30, "completion_tokens": 2, "total_tokens": 32}
_LABEL, _VERDICT = (
    json.dumps(
        {
            "choices": [
                {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            ],
            "usage": _USAGE,
        }
    ).encode()
    for text in ("billing", '{"reason": "Right.", "pass": true}')
)
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def calls(bench):
    """Calls at concurrency 32, with replies after 50 ms, against the waiting alone."""
    from tests.benchmarks.racing import Case, Program

    command = [sys.executable, "-P", __file__]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)  # it serves until its input ends
    address = f"OPENAI_BASE_URL=http://127.0.0.1:{server.stdout.readline().strip()}/v1"
    afresh = ("sh", "-c", 'rm -rf .rca judged && exec env "$@"', "sh")  # or it would resume
    rca = (*afresh, address, "OPENAI_API_KEY=unused", sys.executable, "-m", "rc_analytics")

    def case(count, quality, *arguments):
        options = (f"--concurrency={CONCURRENCY}", "--format=json")
        folder = _workload(bench.cache / f"calls-{count}", count)
        sleep = (sys.executable, "-c", f"import time; time.sleep({count * DELAY / CONCURRENCY})")
        ideal = Program(folder, sleep, lambda _: {"made": count, "quality": quality})
        ours = Program(folder, (*rca, *arguments, *options), _figures)
        return Case(f"`{arguments[0]}`, {count:,} calls", ours, {"ideal": ideal})

    counts = list(dict.fromkeys(map(bench.scaled, (CALLS, CALLS // 10))))
    for count in counts:
        yield case(count, 0.5, "eval", "experiment.json", "--evidence=run")
    judge = ("--judge=openai:gpt-4o-mini", "--rubric=The team is right.", "--out=judged")
    yield case(counts[-1], 1, "rejudge", "run", *judge)


def _figures(printed):
    result = json.loads(printed)
    made = {"made": result["calls"]["made"]} if "calls" in result else {}
    return made | {"quality": result["candidates"][0]["mean_quality"]}


def _workload(folder: Path, count):
    folder.mkdir(parents=True, exist_ok=True)
    rows = (
        f"Ticket {n} is about an order,{('billing', 'shipping')[n % 2]}\n" for n in range(count)
    )
    (folder / "items.csv").write_text("input,reference\n" + "".join(rows))
    candidate = {"id": "a", "provider": "openai", "model": "gpt-4o-mini", "prompt": "Route this."}
    experiment = {"quality_metric": "exact_match", "dataset": "items.csv"}
    experiment["pipeline"] = [{"candidates": [candidate]}]
    (folder / "experiment.json").write_text(json.dumps(experiment))
    return folder


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, blank, body = self.received.partition(b"\r\n\r\n")
        if blank and len(body) >= int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            self.received = b""
            content = _VERDICT if b"verdict" in body else _LABEL
            reply = _HEAD % len(content) + content
            asyncio.get_running_loop().call_later(DELAY, self.transport.write, reply)


async def _serve():
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
