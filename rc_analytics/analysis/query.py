"""`rc.query`: SQL over one set of evidence, or over several at once."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from rc_analytics.errors import InputError, quoted
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.evidence.session import completed, querying
from rc_analytics.files import PathLike
from rc_analytics.scoring.loading import load

Source = Evidence | PathLike


def query(
    sql: str,
    evidence: Source | Sequence[Source] | Mapping[str, Source],
    parameters: Mapping[str, Any] | None = None,
    *,
    confined: bool = False,
    max_rows: int | None = None,
) -> pl.DataFrame:
    """`Evidence.sql` over several runs, whose tables are stacked under a `run` column.

    A run goes by the name of its folder or file, or by its key in a mapping.
    """
    runs = open_runs(evidence)
    with querying(runs, sql, confined=confined) as database:
        return database.frame(sql, completed(runs, sql, parameters), max_rows)


@contextmanager
def spooled(
    sql: str, runs: Mapping[str, Evidence], parameters: Mapping[str, Any] | None = None
) -> Iterator[pl.LazyFrame]:
    """A result that may not fit in memory. It can be read until the block ends."""
    with querying(runs, sql) as database:
        yield database.spooled(sql, completed(runs, sql, parameters))


def open_runs(given: Source | Sequence[Source] | Mapping[str, Source]) -> dict[str, Evidence]:
    if isinstance(given, str | os.PathLike | Evidence):
        given = [given]
    if not given:
        raise InputError("query", "no evidence is given", "name a folder or a JSON file")
    if isinstance(given, Mapping):
        return {name: load(source) for name, source in given.items()}
    sets = list(map(load, given))
    uses = Counter(evidence.name for evidence in sets)
    runs: dict[str, Evidence] = {}
    for source, evidence in zip(given, sets, strict=True):
        is_plain = uses[evidence.name] == 1 or isinstance(source, Evidence)
        name = evidence.name if is_plain else str(source)
        if name in runs:
            fix = 'give each once; in Python, name them: {"base": one, "head": another}'
            raise InputError("query", f"two runs are called {quoted(name)}", fix)
        runs[name] = evidence
    return runs
