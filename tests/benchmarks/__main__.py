import compileall
import os
import platform
from importlib.metadata import version
from pathlib import Path

import click

import rc_analytics
from tests.benchmarks.bench import SIZES, Bench
from tests.benchmarks.racing import BenchmarkError, gaps, race, ranking, table
from tests.benchmarks.suites import DEFAULT, LARGE_CASES, LARGE_DEFAULT, SUITES

POSITIVE = click.FloatRange(0, min_open=True)
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
PYTHON = click.Path(exists=True, dir_okay=False)  # not resolved, or it would leave its venv
FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True}, epilog=f"By default: {' '.join(DEFAULT)}.")
@click.argument("suites", nargs=-1, type=click.Choice([*SUITES, "all"]))
@click.option("--rounds", type=click.IntRange(1), default=3, help="Runs of each program.")
@click.option(
    "--size", type=click.Choice(SIZES), default="usual", help="1,000 rows, or ten times the usual."
)
@click.option("--only", default="", help="Run only the cases whose titles match this pattern.")
@click.option("--scale", type=POSITIVE, default=1.0, help="Multiplies the number of rows.")
@click.option("--cache", type=FOLDER, default="build/bench", help="Where workloads are kept.")
@click.option("--redcrown", type=FILE, help="RedCrown's command.")
@click.option("--evidently", type=PYTHON, help="A Python that has Evidently.")
@click.option("--pydantic-evals", type=PYTHON, help="A Python that has pydantic-evals.")
@click.option("--clock", type=click.Choice(["wall", "cpu"]), default="wall", help="What to report.")
def main(suites, rounds, clock, **options):
    """Time rca beside other programs, as whole processes, and print Markdown tables."""
    compileall.compile_dir(Path(rc_analytics.__file__).parent, quiet=1)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "rapidfuzz"))
    click.echo(
        f"Median {clock} time of {rounds} rounds, on {os.cpu_count()} {platform.machine()} cores, "
        f"with Python {platform.python_version()}, {libraries}."
    )
    if options["size"] == "large" and not suites:
        suites, options["only"] = LARGE_DEFAULT, options["only"] or LARGE_CASES
    bench, ratios = Bench(**options), {}
    for name in SUITES if "all" in suites else suites or DEFAULT:
        click.echo(f"\n### {name}\n\n{SUITES[name].__doc__}\n")
        try:
            cases = [case for case in SUITES[name](bench) if bench.wants(case.title)]
            runs = race(cases, rounds)
        except BenchmarkError as error:
            raise click.ClickException(str(error)) from error
        click.echo(table(cases, runs, clock))
        ratios |= {f"{name}: {title}": ratio for title, ratio in gaps(cases, runs, clock).items()}
    click.echo(f"\n### The widest gaps\n\n{ranking(ratios)}")


if __name__ == "__main__":
    main(prog_name="python -m tests.benchmarks")
