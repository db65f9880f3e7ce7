"""The `rca` command. Each subcommand calls the library, prints, and gives an exit code."""

import gc
import os
import signal
import sys


def main() -> None:
    # One arena, which keeps its pages, lets each stage reuse the memory of the stage before.
    allocator = "narenas:1,oversize_threshold:0,dirty_decay_ms:10000"
    os.environ.setdefault("_RJEM_MALLOC_CONF", allocator)
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0003)  # a thread that steers polars needs the GIL often, and briefly
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so drafts are removed

    from rc_analytics.cli.app import run

    code = run(sys.argv[1:])
    gc.freeze()  # nothing is gained by tracing objects on the way out
    sys.exit(code)
