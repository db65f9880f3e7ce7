import compileall
import os
import platform
from importlib.metadata import version
from pathlib import Path

import click

import rc_analytics
from tests.benchmarks.racing import BenchmarkError, race, table
from tests.benchmarks.suites import DEFAULT, SUITES, Bench

POSITIVE = click.FloatRange(0, min_open=True)
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True}, epilog=f"By default: {' '.join(DEFAULT)}.")
@click.argument("suites", nargs=-1, type=click.Choice([*SUITES, "all"]))
@click.option("--rounds", type=click.IntRange(1), default=3, help="Runs of each program.")
@click.option("--scale", type=POSITIVE, default=1.0, help="Multiplies the number of rows.")
@click.option("--cache", type=FOLDER, default="build/bench", help="Where workloads are kept.")
@click.option("--redcrown", type=FILE, help="RedCrown's command, for the suite `small`.")
@click.option("--clock", type=click.Choice(["wall", "cpu"]), default="wall", help="What to report.")
def main(suites, rounds, clock, **options):
    """Time rca beside other programs, as whole processes, and print Markdown tables."""
    compileall.compile_dir(Path(rc_analytics.__file__).parent, quiet=1)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "rapidfuzz"))
    click.echo(
        f"Median {clock} time of {rounds} rounds, on {os.cpu_count()} {platform.machine()} cores, "
        f"with Python {platform.python_version()}, {libraries}."
    )
    for name in SUITES if "all" in suites else suites or DEFAULT:
        click.echo(f"\n### {name}\n\n{SUITES[name].__doc__}\n")
        try:
            cases = list(SUITES[name](Bench(**options)))
            click.echo(table(cases, race(cases, rounds), clock))
        except BenchmarkError as error:
            raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main(prog_name="python -m tests.benchmarks")
