"""The one scorer: it streams a submission's rows into a folder of evidence."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import polars as pl

from rc_analytics.configuration import Configuration
from rc_analytics.engines import in_parallel
from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence import folder as folders
from rc_analytics.evidence.evidence import Candidate, Evidence, candidates_frame
from rc_analytics.evidence.manifest import MANIFEST, Manifest, Part, Tables, metric_columns
from rc_analytics.files import writing
from rc_analytics.formats.request import Submission
from rc_analytics.metrics.metric import Scorer
from rc_analytics.scoring.grading import average_passes, grade
from rc_analytics.scoring.matching import Matcher
from rc_analytics.scoring.partitions import partitions
from rc_analytics.scoring.references import (
    first_listed_reference,
    refuse_list_against_texts,
    with_references,
)
from rc_analytics.scoring.roster import Roster
from rc_analytics.scoring.rows import ROW, Rows, user_columns
from rc_analytics.tables import ITEMS, OUTPUTS, RECEIPTS, REFERENCES, free_names, spelling

MAX_RECEIPTS = 2_000_000_000

STORED = "rc_analytics.stored:"
"""Starts the name of a column that only carries an earlier run's scores to its scorer."""


def build_evidence(
    submission: Submission,
    scorers: Sequence[Scorer],
    configurations: Mapping[str, Configuration] | None = None,
    destination: Path | None = None,
    before_publishing: Callable[[Evidence], None] | None = None,
) -> Evidence:
    """Score a submission. The destination changes only once the whole run has succeeded."""
    if destination:
        folders.replaceable_parts(destination)
    draft = folders.new_draft(destination)
    try:
        with (
            writing(destination or draft.parent),
            ThreadPoolExecutor(folders.WRITERS) as pool,
            tempfile.TemporaryDirectory(dir=draft) as scratch,
        ):
            run = _Run(submission, scorers, draft, Path(scratch), pool)
            manifest = run.write(configurations or {})
            folders.write_private(draft / MANIFEST, manifest.encode())
        if before_publishing:
            before_publishing(Evidence(draft, manifest))
        if destination:
            folders.publish(draft, manifest, destination)
    except BaseException:
        folders.discard(draft)
        raise
    return Evidence(destination or draft, manifest)


class _Run:
    def __init__(
        self,
        submission: Submission,
        scorers: Sequence[Scorer],
        folder: Path,
        scratch: Path,
        pool: Executor,
    ) -> None:
        self._settings = submission.settings
        self._signatures = [scorer.signature for scorer in scorers]
        self._scorers = dict(zip(metric_columns(self._signatures), scorers, strict=True))
        self._needed = list(dict.fromkeys(name for scorer in scorers for name in scorer.columns))
        self._items = Rows(submission.items, ITEMS)
        self._outputs = Rows(submission.outputs, OUTPUTS)
        self._roster = Roster(submission.candidates, self._outputs.locate)
        self._writer = partial(folders.TableWriter, folder, pool=pool)
        self._item_names: dict[str, str] = {}
        self._output_names: dict[str, str] = {}
        self._types: dict[str, pl.DataType] = {}
        # A request's references, like stored ones, are texts by definition.
        self._wants_answers = not any(source.exact_ids for source in submission.items) and any(
            s.metric and s.metric.wants_answer and "reference" in s.columns for s in scorers
        )
        self._listed_row: int | None = None
        self._has_references = False
        self._item_count = 0
        self._folder, self._scratch = folder, scratch

    def write(self, configurations: Mapping[str, Configuration]) -> Manifest:
        items, receipts, scores = map(self._writer, ("items", "receipts", "scores"))
        pieces = partitions(self._read_items(items), self._read_outputs(), self._scratch)
        for some_items, outputs in pieces:
            matcher = Matcher(some_items, self._items, self._outputs, self._roster)
            grade_rows = partial(self._receipts, item_columns=some_items.columns)
            for batch in in_parallel(grade_rows, matcher.match(outputs)):
                receipts.add(batch)
            if self._roster.passes().height > len(self._roster.candidates):
                self._average(receipts.take_parts(), scores)

        candidates = self._writer("candidates")
        candidates.add(candidates_frame(self._candidates(configurations)))
        read = [name for name in self._item_names.values() if name in self._needed]
        read += [REFERENCES] * self._has_references
        identity = tuple(sorted({*self._settings.identity_columns, *read}))
        tables = Tables(*(table.finish() for table in (items, candidates, receipts, scores)))
        if (row := self._listed_row) is not None:
            written = [self._folder / part.file for part in tables.receipts]
            refuse_list_against_texts(
                pl.scan_parquet(written, glob=False), lambda: self._items.locate(row)
            )
        return Manifest(
            **{**msgspec.structs.asdict(self._settings), "identity_columns": identity},
            metrics=self._signatures,
            tables=tables,
        )

    def _read_items(self, writer: folders.TableWriter) -> Iterator[pl.DataFrame]:
        """Store the items, and pass on only the columns that scoring needs."""
        for items in self._items:
            items = with_references(items, self._items)
            self._has_references |= REFERENCES in items.columns
            items = self._named(items, self._item_names, "item_")
            items = items.with_columns(pl.col("input").fill_null(""))
            self._check_references(items)
            self._item_count += items.height
            writer.add(items.drop(ROW))
            kept = {"item_id", "reference", REFERENCES, ROW, *self._needed}
            # Copying the texts frees the reader's batch, in which the inputs are far the largest.
            yield items[[n for n in items.columns if n in kept]].with_columns(
                pl.col(pl.String) + ""
            )
        if not self._item_count:
            raise InputError(self._items.name, "there are no items", "add at least one row")
        writer.flush()

    def _read_outputs(self) -> Iterator[pl.DataFrame]:
        from_items = {*ITEMS.schema, REFERENCES, *RECEIPTS.schema, *self._item_names.values()}
        awaited = set(self._needed) - from_items
        held = []  # a metric's column may first appear late, and its type is unknown until then
        for outputs in self._roster.enrol(self._outputs):
            if (passes := self._roster.passes().height) * self._item_count > MAX_RECEIPTS:
                problem = f"{passes:,} passes over the items are over {MAX_RECEIPTS:,} receipts"
                raise InputError(self._outputs.name, problem, "check candidate_id and repeat")
            held.append(self._named(outputs, self._output_names, "output_"))
            types = held[-1].schema.items()
            self._types |= {name: t for name, t in types if name in awaited and t != pl.Null}
            if awaited <= self._types.keys():
                yield from held
                held = []
        if not self._roster.candidates:
            raise InputError(self._outputs.name, "there are no outputs", "add at least one row")
        given = [*self._item_names.values(), *self._output_names.values()]
        for scorer in self._scorers.values():
            for name in awaited.intersection(scorer.columns).difference(given):
                problem = f"it reads the column {quoted(name)}, and there is none"
                fix = "add it" + f", or name one of {listing(given)}" * bool(given)
                raise InputError(f"metric {scorer.signature.name}", problem, fix)
        self._types = dict.fromkeys(awaited, pl.String()) | self._types
        yield from held

    def _named(self, rows: pl.DataFrame, named: dict[str, str], prefix: str) -> pl.DataFrame:
        """The rows with the user's columns under their final names, which `named` remembers."""
        new = {
            name: header for name, header in user_columns(rows.columns).items() if name not in named
        }
        # A column that a metric reads is known by its name, like ours, whatever its case.
        wanted = {spelling(name): name for name in self._needed if name not in new.values()}
        new = {name: wanted.pop(spelling(header), header) for name, header in new.items()}
        taken = [*self._item_names.values(), *named.values()]
        free = free_names(new.values(), taken, list(self._scorers), prefix)
        named |= {name: free[header] for name, header in new.items()}
        return rows.rename(named, strict=False) if named else rows

    def _check_references(self, items: pl.DataFrame) -> None:
        if self._wants_answers and self._listed_row is None:
            self._listed_row = first_listed_reference(items)
        for scorer in self._scorers.values():
            if rule := scorer.metric and scorer.metric.references:
                for row in items.filter(~rule.accepts(pl.col("reference")))[ROW].head(1):
                    raise InputError(self._items.locate(row), rule.problem, rule.fix)

    def _receipts(self, rows: pl.DataFrame, item_columns: list[str]) -> pl.DataFrame:
        absent = [name for name in self._types if rows.schema.get(name, pl.Null) == pl.Null]
        if absent:
            rows = rows.with_columns(pl.lit(None, self._types[name]).alias(name) for name in absent)
        graded = grade(rows, self._scorers)
        metrics = [name for name in graded.columns if name not in {*rows.columns, *RECEIPTS.schema}]
        not_own = {*RECEIPTS.schema, *item_columns}
        own = [name for name in rows.columns if name not in not_own and not name.startswith(STORED)]
        return graded[[*RECEIPTS.schema, *metrics, *own]]

    def _average(self, parts: list[Part], scores: folders.TableWriter) -> None:
        """Average the passes of one partition, from its receipts less their texts."""
        columns = ["candidate_id", "item_id", "status", "failure_kind"]
        columns += [name + ending for name in self._scorers for ending in ("", "_reason")]
        graded = [
            pl.read_parquet(self._folder / p.file, columns=columns, glob=False) for p in parts
        ]
        if graded:
            from rc_analytics.evidence.stability import with_passes

            averaged = average_passes(pl.concat(graded), list(self._scorers))
            scans = [pl.scan_parquet(self._folder / p.file, glob=False) for p in parts]
            scores.add(with_passes(averaged, pl.concat(scans, how="diagonal_relaxed")))

    def _candidates(self, configurations: Mapping[str, Configuration]) -> list[Candidate]:
        candidates = [
            replace(candidate, configuration=configurations.get(name, candidate.configuration))
            for name, candidate in self._roster.candidates.items()
        ]
        unused = [name for name in configurations if name not in self._roster.candidates]
        if unused and (bare := [c.candidate_id for c in candidates if not c.configuration]):
            problem = f"{listing(unused)} gave no outputs, and {listing(bare)} is not configured"
            raise InputError("configurations", problem, "use the ids that the outputs use")
        return candidates
