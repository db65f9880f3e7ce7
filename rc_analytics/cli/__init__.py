"""The `rca` command. Each subcommand calls the library, prints, and gives an exit code."""

import gc
import signal
import sys


def main() -> None:
    # Importing makes many objects and no garbage. Not tracing them shortens every run.
    gc.disable()
    from rc_analytics.cli.app import run

    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so drafts are removed
    sys.exit(run(sys.argv[1:]))
