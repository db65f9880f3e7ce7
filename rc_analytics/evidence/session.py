"""DuckDB over evidence: views on the Parquet files, and nothing copied."""

import glob
import json
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rc_analytics.engines import connect, identifier, literal
from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.functions import define_text_functions
from rc_analytics.evidence.queries import Query
from rc_analytics.files import draft_prefix, writing
from rc_analytics.tables import INTERNAL

if TYPE_CHECKING:
    import duckdb

    from rc_analytics.evidence.evidence import Evidence

TABLES = ("items", "candidates", "receipts", "scores")

Views = Mapping[str, str]
"""The SELECT behind each of the tables."""

# Other table functions can write over a file that is allowed (`enable_logging`), or run more SQL.
_CONFINED_FUNCTIONS = frozenset({"generate_series", "json_each", "json_tree", "range", "unnest"})
_UNSTOPPABLE = frozenset({"sleep_ms"})
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")
_FILE = f"{INTERNAL}file"


@dataclass(frozen=True)
class Confinement:
    """What SQL from a policy or a client may use."""

    files: Sequence[Path]
    seconds: float = 300
    memory: str = "2GB"
    disk: str = "20GB"
    rows: int = 1_000_000
    quotes_values: bool = False
    """Whether an error may show what is in the evidence."""


def views_of(evidence: "Evidence") -> Views:
    """The four tables, and `answers`: the two texts that the quality metric compared."""
    return _views(evidence, {table: _scan(evidence.files(table)) for table in TABLES})


def pooled_views(runs: Iterable["Evidence"], tables: Collection[str]) -> Views:
    """Like `stacked`, for thousands of runs whose folders bear their names.

    Runs of one shape share a scan, since a union with a branch for each takes too long to plan.
    """
    shapes: dict[object, list[Evidence]] = {}
    for run in runs:
        shapes.setdefault((*run.score_columns(), *_compared(run)), []).append(run)

    def scan(alike: list["Evidence"], table: str) -> str:
        files = [path for run in alike for path in run.files(table)]
        rows = _scan(files, "union_by_name = true", f"filename = {literal(_FILE)}")
        return f"(select parse_path({_FILE})[-2] as run, * exclude ({_FILE}) from {rows})"

    each = [
        _views(alike[0], {table: scan(alike, table) for table in TABLES}, "run, ")
        for alike in shapes.values()
    ]
    return {table: " union all by name ".join(views[table] for views in each) for table in tables}


def _scan(paths: Iterable[Path], *options: str) -> str:
    files = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{files}], {', '.join(['hive_partitioning = false', *options])})"


def _compared(evidence: "Evidence") -> tuple[str, str]:
    options = evidence.manifest.metrics[0].options
    return (
        "quality_answer" if options.get("extract") else "output",
        "quality_reference" if options.get("extract_reference") else "reference",
    )


def _views(evidence: "Evidence", scans: Mapping[str, str], run: str = "") -> Views:
    views = {table: f"select * from {scan}" for table, scan in scans.items()}
    views["scores"] = f"select {run}{', '.join(evidence.score_columns())} from {scans['scores']}"
    answer, expected = _compared(evidence)
    views["answers"] = f"""
        select {run}candidate_id, item_id, repeat, quality,
            if(error is null, {answer}, null) as answer, {expected} as expected
        from ({views["receipts"]}) join ({views["items"]}) using ({run}item_id)"""
    return views


def stacked(runs: Mapping[str, Views]) -> Views:
    """Several runs as one set of tables, told apart by a `run` column."""
    return {
        table: " union all by name ".join(
            f"select {literal(run)} as run, * from ({views[table]})" for run, views in runs.items()
        )
        for table in next(iter(runs.values()))
    }


def completed(
    runs: Mapping[str, "Evidence"], query: str, given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A named query's parameters, checked, since a wrong name would only give an empty table.

    The candidate is by default in the last run, and the baseline in the first.
    """
    values, declared = dict(given or {}), Query.of(query).parameters
    sides = (("candidate", "run", list(runs)[-1]), ("baseline", "baseline_run", next(iter(runs))))
    for role, key, default in sides:
        own = list(runs.values())
        if key in declared:
            own = [runs[_one_of(runs, key, values.setdefault(key, default))]]
        if role not in declared or (key not in declared and values.get(role) is None):
            continue
        roster = {name: None for evidence in own for name in evidence.roster}
        if len(roster) == 1:
            values.setdefault(role, *roster)
        if values.get(role) is not None:
            _one_of(roster, role, values[role])
    if "by" in declared and (by := values.get("by")):
        names = by.split(",") if isinstance(by, str) else by
        values["by"] = [runs[values["run"]].item_column(name) for name in names]
    if "cluster" in declared and values.get("cluster"):
        values["cluster"] = runs[values["run"]].item_column(values["cluster"])
    return values


def _one_of(choices: Collection[str], parameter: str, value: str) -> str:
    if value not in choices:
        problem = f"{quoted(value)} is not in the evidence"
        raise InputError(f"parameter {parameter}", problem, f"choose one of {listing(choices)}")
    return value


@contextmanager
def querying(
    runs: Mapping[str, "Evidence"], query: str, *, confined: bool = False
) -> Iterator["Session"]:
    """A session for `query`. A lone run has a `run` column only if the query speaks of one."""
    text = Query.of(query)
    if text.summary and text.mentions("standings"):
        raise InputError(text.name, "this query reads the run store", "give it no evidence")
    own = {name: views_of(evidence) for name, evidence in runs.items()}
    views = stacked(own) if len(runs) > 1 or text.mentions("run") else next(iter(own.values()))
    files = [path for evidence in runs.values() for t in TABLES for path in evidence.files(t)]
    with session(views, Confinement(files) if confined else None) as database:
        define_text_functions(database.connection, text)
        yield database


@contextmanager
def session(
    views: Views,
    confinement: Confinement | None = None,
    frames: Mapping[str, pl.DataFrame] | None = None,
) -> Iterator["Session"]:
    """A private database with these views, which may read from `frames` too."""
    # Left alone, DuckDB would spill case text into the working directory.
    with (
        tempfile.TemporaryDirectory(prefix=draft_prefix()) as scratch,
        connect(temp_directory=scratch, enable_external_file_cache=False) as connection,
    ):
        for name, frame in (frames or {}).items():
            connection.register(name, frame)
        for table, select in views.items():
            connection.execute(f"create temporary view {table} as {select}")
        if confinement:
            _confine(connection, confinement)
        yield Session(connection, Path(scratch), confinement, ", ".join(views))


@dataclass(frozen=True)
class Session:
    connection: "duckdb.DuckDBPyConnection"
    scratch: Path
    confinement: Confinement | None
    tables: str
    """The views' names, for an error to list."""

    def frame(
        self, query: str | Query, parameters: Mapping[str, Any], max_rows: int | None = None
    ) -> pl.DataFrame:
        query = Query.of(query)
        with self._explaining(query):
            rows = self._rows(query, parameters)
            if max_rows is not None:
                rows = rows.limit(max_rows)
            if self.confinement:
                rows = rows.limit(self.confinement.rows + 1)
            result = pl.DataFrame(rows.materialize())
        if self.confinement and result.height > self.confinement.rows:
            problem = f"it returns over {self.confinement.rows:,} rows"
            raise InputError(query.name, problem, "add a LIMIT, or count them", "invalid_sql")
        return result

    def spooled(self, query: str | Query, parameters: Mapping[str, Any]) -> pl.LazyFrame:
        """A result of any size, on disk until the session ends."""
        query, path = Query.of(query), self.scratch / "result.parquet"
        with self._explaining(query):
            self._rows(query, parameters).write_parquet(str(path))
        return pl.scan_parquet(path, glob=False)

    def _rows(self, query: Query, given: Mapping[str, Any]) -> "duckdb.DuckDBPyRelation":
        import duckdb

        statements = self.connection.extract_statements(query.text)
        kinds = [statement.type for statement in statements]
        pivot = duckdb.StatementType.MULTI  # a PIVOT first looks up its columns
        if kinds != [duckdb.StatementType.SELECT] and (self.confinement or kinds != [pivot]):
            raise _not_one_select(query)
        if self.confinement:
            self._refuse_functions(query)
        values = _bound(query, statements[0].named_parameters, given)
        rows = self.connection.sql(query.text, params=values or None).select("*")
        return rows.select(", ".join(map(_portable, rows.columns, map(str, rows.types))))

    def _refuse_functions(self, query: Query) -> None:
        def checked(node: dict[str, Any]) -> dict[str, Any]:
            if node.get("error"):
                raise _not_one_select(query)
            is_table = node.get("type") == "TABLE_FUNCTION"
            name = (node["function"] if is_table else node).get("function_name")
            if name in _UNSTOPPABLE or (is_table and name not in _CONFINED_FUNCTIONS):
                problem = f"it calls {quoted(name)}, and may only read the evidence"
                fix = f"select from {self.tables}"
                raise InputError(query.name, problem, fix, "invalid_sql")
            return node

        tree = self.connection.execute("select json_serialize_sql(?)", [query.text]).fetchall()
        json.loads(tree[0][0], object_hook=checked)

    @contextmanager
    def _explaining(self, query: Query) -> Iterator[None]:
        import duckdb

        try:
            yield
        except RecursionError:
            problem = "its expressions nest hundreds of levels deep"
            raise InputError(query.name, problem, "simplify it", "invalid_sql") from None
        except (duckdb.Error, pl.exceptions.ComputeError) as error:
            if isinstance(error, duckdb.IOException) and (cause := _NO_ROOM.search(str(error))):
                with writing(self.scratch.parent):
                    raise OSError(cause[0]) from error
            words = " ".join(str(error).split("\n\n")[0].split()).rstrip(".")
            about_the_text = (
                duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException
            )
            may_tell = isinstance(error, about_the_text)
            if self.confinement and not (may_tell or self.confinement.quotes_values):
                limits = f"{self.confinement.seconds:g} seconds and {self.confinement.memory}"
                problem = f"it stopped on {quoted(words.partition(':')[0])}"
                fix = f"read only the evidence, within {limits}; `rca sql` shows the whole error"
                raise InputError(query.name, problem, fix, "invalid_sql") from None
            fix = f"correct the SQL; the tables are {self.tables}, which `describe` explains"
            raise InputError(query.name, words, fix, "invalid_sql") from error


def _confine(connection: "duckdb.DuckDBPyConnection", confinement: Confinement) -> None:
    paths = [str(path) for path in confinement.files]
    settings = {
        "allowed_paths": [*paths, *map(glob.escape, paths)],
        "max_execution_time": round(confinement.seconds * 1_000),
        "memory_limit": confinement.memory,
        "max_temp_directory_size": confinement.disk,
        "autoload_known_extensions": False,
        "enable_external_access": False,
        "lock_configuration": True,
    }
    for name, value in settings.items():
        connection.execute(f"set {name} = ?", [value])


def _not_one_select(query: Query) -> InputError:
    fix = "give exactly one statement, which only reads"
    return InputError(query.name, "this is not one SELECT", fix, "invalid_sql")


def _bound(query: Query, used: set[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each parameter. A query of your own need not use all that it is offered."""
    values = {**query.defaults, **given}
    if query.parameters and (unknown := sorted(set(given) - set(query.parameters))):
        problem = f"it has no parameter {listing(unknown)}"
        raise InputError(query.name, problem, f"choose from {listing(query.parameters)}")
    if missing := sorted(used - set(values)):
        problem = f"it needs a value for {listing(missing)}"
        raise InputError(query.name, problem, f"give --param {missing[0]}=VALUE")
    return {name: values[name] for name in used}


def _portable(name: str, kind: str) -> str:
    """A column in a type that polars and Parquet both take as it is."""
    casts = {"HUGEINT": "bigint", "INTERVAL": "text", "JSON": "text", "UUID": "text"}
    column = identifier(name)
    if kind.startswith("MAP"):
        return f"{column}::json::text as {column}"
    return f"{column}::{casts[kind]} as {column}" if kind in casts else column
