"""`rca guide`."""

from importlib.resources import files

import click

from rc_analytics.cli.console import say


@click.command("guide")
def command() -> None:
    """Print a short guide for coding agents: commands, exit codes, and what not to claim.

    \b
    Example:
      rca guide >> AGENTS.md
    """
    say(files("rc_analytics").joinpath("guide.md").read_text("utf-8").rstrip())
