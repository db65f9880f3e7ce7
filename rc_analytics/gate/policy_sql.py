"""A policy's filters and queries. They run confined, and reach the evidence and nothing else."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from rc_analytics.analysis.pairing import Ids, Run
from rc_analytics.database import literal
from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.evidence.functions import define_text_functions
from rc_analytics.evidence.queries import Query
from rc_analytics.evidence.session import Confinement, session
from rc_analytics.evidence.views import TABLES, Views, stacked, views_of
from rc_analytics.gate.facts import ROLES, Lineup, Role
from rc_analytics.gate.policy import SqlRule
from rc_analytics.gate.policy_file import INVALID

MAX_ROWS = 100_000

_NOT_CODE = re.compile(r"'[^']*'|--[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Rows:
    count: int
    """At most one more than `MAX_ROWS`."""
    item_ids: list[str] | None
    incomplete: str | None
    """Where there are no rows, a column that the query reads and that has unknown values."""


def matching_ids(evidence: Evidence, condition: str, place: str) -> pl.Series:
    """The items for which an SQL condition is true. Null is not true."""
    query = Query(f"select item_id from items where (\n{condition}\n)")
    views = {"items": views_of(evidence)["items"]}
    try:
        with session(
            views, Confinement(evidence.files("items"), rows=evidence.item_count)
        ) as database:
            return database.frame(query, {}).to_series()
    except InputError as error:
        fix = (
            f"write one SQL condition on {listing(evidence.items.collect_schema())}; put text in "
            "single quotes, and cast a column of text to compare it with a number: level::int > 3"
        )
        raise InputError(place, error.problem, fix, INVALID) from None


def compares(setting: str | SqlRule) -> bool:
    """Whether a query asks for the baseline: by a parameter, or as the run 'baseline'."""
    try:
        query = Query.of(_written(setting).query)
    except InputError:
        return False  # running it will name the place
    names_run = _uses(query, r"\brun") and "'baseline'" in query.text
    return names_run or _uses(query, r"\$baseline(_run)?")


def offending_rows(lineup: Lineup, setting: str | SqlRule, place: str) -> Rows:
    written = _written(setting)
    roles = ROLES if compares(setting) else ROLES[:1]
    runs = {role: lineup.run(role) for role in roles}
    try:
        query = Query.of(written.query)
        if "baseline" not in runs:
            _refuse_unseen_baseline(query, lineup)
        rows = _rows(query, written, runs)
    except InputError as error:
        fix = re.sub(r"give --param (\w+)=VALUE", r"give it as parameters.\1", error.fix)
        raise InputError(place, error.problem, fix, INVALID) from None
    gaps = (column for run in runs.values() for column in _incomplete(run, query))
    ids = None
    if rows.height and rows.schema.get("item_id") == pl.String:
        # Only real ids are shown, whatever the query has given that name.
        known = rows["item_id"].filter(rows["item_id"].is_in(lineup.ids.implode()))
        ids = Ids.of(known.unique()).item_ids
    return Rows(rows.height, ids, None if rows.height else next(gaps, None))


def _refuse_unseen_baseline(query: Query, lineup: Lineup) -> None:
    """An id that is only in the baseline's evidence would match no row, and so pass."""
    name = lineup.run("baseline").candidate.candidate_id
    is_named = literal(name) in query.text and _uses(query, r"\bcandidate_id")
    if is_named and name not in lineup.run("candidate").evidence.roster:
        problem = f"it names {quoted(name)}, which is only in the baseline's evidence"
        raise InputError(query.name, problem, "write $baseline in its place")


def _rows(query: Query, written: SqlRule, runs: dict[Role, Run]) -> pl.DataFrame:
    offered = {"run": "candidate", "baseline_run": "baseline"}
    offered |= {role: run.candidate.candidate_id for role, run in runs.items()}
    views = {str(role): _views(run, query) for role, run in runs.items()}
    tables = stacked(views) if len(runs) > 1 or query.mentions("run") else views["candidate"]
    files = [path for run in runs.values() for t in TABLES for path in run.evidence.files(t)]
    with session(tables, Confinement(files)) as database:
        define_text_functions(database.connection, query)
        filled = replace(query, defaults={**query.defaults, **offered})
        return database.frame(filled, written.parameters, MAX_ROWS + 1)


def _views(run: Run, query: Query) -> Views:
    """A policy's own query sees one candidate, and any other whose id it spells out."""
    views = views_of(run.evidence)
    if query.summary:  # a named query chooses its candidates by its parameters
        return views
    named = [literal(name) for name in run.evidence.roster if literal(name) in query.text]
    seen = ", ".join([literal(run.candidate.candidate_id), *named])
    return {
        table: select if table == "items" else f"from ({select}) where candidate_id in ({seen})"
        for table, select in views.items()
    }


def _incomplete(run: Run, query: Query) -> Iterator[str]:
    """The columns with nulls that a query reads, unless its author has tested them for null."""
    for column in (*run.evidence.metrics, "output", "cost_usd", "latency_ms"):
        is_tested = not query.summary and _uses(query, rf"\b{column}\s+is\s+(not\s+)?null")
        if (
            _uses(query, rf"\b{column}")
            and not is_tested
            and run.receipts.select(pl.col(column).has_nulls()).collect().item()
        ):
            yield column


def _written(setting: str | SqlRule) -> SqlRule:
    return SqlRule(setting) if isinstance(setting, str) else setting


def _uses(query: Query, word: str) -> bool:
    return bool(re.search(rf"{word}\b", _NOT_CODE.sub(" ", query.text), re.IGNORECASE))
