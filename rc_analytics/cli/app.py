"""The command table, and the one place where errors become messages and exit codes."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated

import typer

from rc_analytics import __version__
from rc_analytics.cli import check, score, verify
from rc_analytics.cli.console import say
from rc_analytics.errors import InputError, RcaError, first_line
from rc_analytics.render.document import to_json, visible

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("score")(score.score)
app.command("check")(check.check)
app.command("verify")(verify.verify)

ErrorReporter = Callable[[RcaError, str], int]
"""Prints an error in the format that was asked for, and returns the exit code."""

ERROR_REPORTERS: dict[str, ErrorReporter] = {"check": check.report_error}


@app.callback(invoke_without_command=True)
def rca(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Score the outputs of an AI feature, keep the evidence, and check what got worse.

    Exit 0: done, or pass. 2: fail or indeterminate. 1: error.
    """
    if version:
        say(f"rca {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        say(context.get_help())
        raise typer.Exit(1)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    command = arguments[0] if arguments else "rca"
    try:
        return int(app(list(arguments), prog_name="rca", standalone_mode=False) or 0)
    except RcaError as raised:
        error = raised
    except typer.TyperException as raised:  # left alone, typer would exit 2: a failed gate
        name = f"rca {command}" if command in _command_names() else "rca"
        problem = raised.format_message().rstrip(".")
        error = InputError(name, problem, f"see `{name} --help`", f"invalid_{command}_arguments")
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except Exception as raised:
        if os.environ.get("RCA_DEBUG"):
            raise
        problem = f"it stopped on {type(raised).__name__} ({first_line(raised)})"
        fix = "run it again with RCA_DEBUG=1, and report the traceback"
        error = RcaError(f"rca {command}", problem, fix, f"{command}_execution_error")
    return ERROR_REPORTERS.get(command, _report_error)(error, _format_asked(arguments))


def _report_error(error: RcaError, style: str) -> int:
    if style == "json":
        say(
            to_json(
                {"status": "error", "exit_code": 1, "reason": error.code, "message": str(error)}
            )
        )
    say(visible(f"error: {error}"), to_stderr=True)
    return 1


def _command_names() -> list[str | None]:
    return [c.name for c in app.registered_commands] + [g.name for g in app.registered_groups]


def _format_asked(arguments: Sequence[str]) -> str:
    """The `--format` of a command line that may not have parsed."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return dict(pairwise(words)).get("--format", "text")
