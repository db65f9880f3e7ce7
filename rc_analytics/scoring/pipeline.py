"""The one scorer: it streams a submission's rows into a folder of evidence."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import polars as pl

from rc_analytics.configuration import Configuration
from rc_analytics.engines import WORKERS, in_parallel
from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence import folder as folders
from rc_analytics.evidence.evidence import Candidate, Evidence, candidates_frame
from rc_analytics.evidence.manifest import MANIFEST, Manifest, Part, Tables, metric_columns
from rc_analytics.files import writing
from rc_analytics.formats.request import Submission
from rc_analytics.metrics.metric import Scorer
from rc_analytics.scoring.grading import average_passes, grade
from rc_analytics.scoring.matching import Matcher
from rc_analytics.scoring.partitions import Partitions
from rc_analytics.scoring.references import with_references
from rc_analytics.scoring.roster import Roster
from rc_analytics.scoring.rows import ROW, Rows, user_columns
from rc_analytics.tables import ITEMS, OUTPUTS, RECEIPTS, REFERENCES, free_names

MAX_RECEIPTS = 2_000_000_000

STORED = "rc_analytics.stored:"
"""Starts the name of a column that only carries an earlier run's scores to its scorer."""


def build_evidence(
    submission: Submission,
    scorers: Sequence[Scorer],
    configurations: Mapping[str, Configuration] | None = None,
    destination: Path | None = None,
) -> Evidence:
    """Score a submission. The destination changes only once the whole run has succeeded."""
    if destination:
        folders.replaceable_parts(destination)
    draft = folders.new_draft(destination)
    try:
        with (
            writing(destination or draft.parent),
            ThreadPoolExecutor(WORKERS) as pool,
            tempfile.TemporaryDirectory(dir=draft) as scratch,
        ):
            run = _Run(submission, scorers, draft, Path(scratch), pool)
            manifest = run.write(configurations or {})
            folders.write_private(draft / MANIFEST, manifest.encode())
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
        self._has_references = False
        no_rows = {ROW: pl.Series(dtype=pl.Int64)}
        self._partitions = Partitions(
            scratch,
            items=ITEMS.schema.to_frame().drop("input").with_columns(**no_rows),
            outputs=self._roster.enrol(OUTPUTS.schema.to_frame().with_columns(**no_rows)),
        )

    def write(self, configurations: Mapping[str, Configuration]) -> Manifest:
        items = self._writer("items")
        item_count = self._read_items(items)
        for outputs in self._outputs:
            self._partitions.add("outputs", self._roster.enrol(outputs))
        candidates = self._writer("candidates")
        candidates.add(candidates_frame(self._candidates(configurations)))
        receipts, scores = self._score(item_count)

        read = [name for name in self._item_names.values() if name in self._needed]
        read += [REFERENCES] * self._has_references
        identity = tuple(sorted({*self._settings.identity_columns, *read}))
        return Manifest(
            **{**msgspec.structs.asdict(self._settings), "identity_columns": identity},
            metrics=self._signatures,
            tables=Tables(items.finish(), candidates.finish(), receipts, scores),
        )

    def _read_items(self, writer: folders.TableWriter) -> int:
        """Store the items, and keep back only the columns that scoring needs."""
        count = 0
        for items in self._items:
            items = with_references(items, self._items)
            self._has_references |= REFERENCES in items.columns
            items = items.rename(self._name(items.columns, self._item_names, "item_"), strict=False)
            items = items.with_columns(pl.col("input").fill_null(""))
            self._check_references(items)
            writer.add(items.drop(ROW))
            kept = {"item_id", "reference", REFERENCES, ROW, *self._needed}
            self._partitions.add("items", items.select(n for n in items.columns if n in kept))
            count += items.height
        if not count:
            raise InputError(self._items.name, "there are no items", "add at least one row")
        writer.flush()
        return count

    def _name(self, columns: list[str], named: dict[str, str], prefix: str) -> dict[str, str]:
        """Add final names for the user's columns that have none yet."""
        new = {name: header for name, header in user_columns(columns).items() if name not in named}
        taken = [*self._item_names.values(), *named.values()]
        free = free_names(new.values(), taken, list(self._scorers), prefix)
        named |= {name: free[header] for name, header in new.items()}
        return named

    def _check_references(self, items: pl.DataFrame) -> None:
        for scorer in self._scorers.values():
            if rule := scorer.metric and scorer.metric.references:
                for row in items.filter(~rule.accepts(pl.col("reference")))[ROW].head(1):
                    raise InputError(self._items.locate(row), rule.problem, rule.fix)

    def _candidates(self, configurations: Mapping[str, Configuration]) -> list[Candidate]:
        if not self._roster.candidates:
            raise InputError(self._outputs.name, "there are no outputs", "add at least one row")
        candidates = [
            replace(candidate, configuration=configurations.get(name, candidate.configuration))
            for name, candidate in self._roster.candidates.items()
        ]
        unused = [name for name in configurations if name not in self._roster.candidates]
        if unused and (bare := [c.candidate_id for c in candidates if not c.configuration]):
            problem = f"{listing(unused)} gave no outputs, and {listing(bare)} is not configured"
            raise InputError("configurations", problem, "use the ids that the outputs use")
        return candidates

    def _score(self, item_count: int) -> tuple[list[Part], list[Part]]:
        passes = self._roster.passes()
        if passes.height * item_count > MAX_RECEIPTS:
            problem = f"{passes.height:,} passes over the items are over {MAX_RECEIPTS:,} receipts"
            raise InputError(self._outputs.name, problem, "check candidate_id and repeat")
        has_repeats = passes.height > len(self._roster.candidates)
        names = self._name(self._partitions.schema("outputs").names(), {}, "output_")
        self._require_columns([*self._item_names.values(), *names.values()])
        matcher = Matcher(self._items, self._outputs, passes)
        receipts, scores = self._writer("receipts"), self._writer("scores")
        for partition in self._partitions:
            graded = []
            for batch in self._receipts(matcher, partition["items"], partition["outputs"], names):
                receipts.add(batch)
                graded += [batch] * has_repeats
            if graded:
                scores.add(average_passes(pl.concat(graded), list(self._scorers)))
        return receipts.finish(), scores.finish()

    def _require_columns(self, given: list[str]) -> None:
        available = [*ITEMS.schema, REFERENCES, *OUTPUTS.schema, *given]
        for scorer in self._scorers.values():
            for name in (name for name in scorer.columns if name not in available):
                problem = f"it reads the column {quoted(name)}, which is not among {listing(given)}"
                raise InputError(f"metric {scorer.signature.name}", problem, "add that column")

    def _receipts(
        self, matcher: Matcher, items: pl.DataFrame, outputs: pl.DataFrame, names: dict[str, str]
    ) -> Iterator[pl.DataFrame]:
        item_only = set(items.columns) - {"item_id"}

        def receipts(rows: pl.DataFrame) -> pl.DataFrame:
            graded = grade(rows, self._scorers)
            later = {*RECEIPTS.schema, *item_only, *names.values()}
            metrics = [name for name in graded.columns if name not in later]
            own = [name for name in names.values() if not name.startswith(STORED)]
            return graded.select(*RECEIPTS.schema, *metrics, *own)

        return in_parallel(receipts, matcher.match(items, outputs.rename(names)))
