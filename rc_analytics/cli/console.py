"""What the commands share: output formats, printing and progress."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, Literal

import typer

from rc_analytics.render.document import Block, to_json, to_markdown, to_text

Format = Annotated[
    Literal["text", "json", "markdown"], typer.Option("--format", help="How to print the result.")
]
EvidencePath = Annotated[
    str,
    typer.Argument(metavar="EVIDENCE", help="An evidence folder or JSON file.", show_default=False),
]

_PATIENCE_SECONDS = 1.0


def show(style: str, report: Callable[[], Sequence[Block]], document: Callable[[], Any]) -> None:
    """Print a result in the chosen format, building only that one."""
    if style == "json":
        say(to_json(document()))
    else:
        say((to_markdown if style == "markdown" else to_text)(report()))


def say(text: str, *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Show a spinner and the time taken on a terminal's stderr, once the work is slow."""
    with ExitStack() as stack:

        def start() -> None:
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

            columns = (SpinnerColumn(), doing, TimeElapsedColumn())
            progress = Progress(*columns, console=Console(stderr=True), transient=True)
            stack.enter_context(progress).add_task(doing)

        timer = threading.Timer(_PATIENCE_SECONDS, start)
        if sys.stderr.isatty():
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
