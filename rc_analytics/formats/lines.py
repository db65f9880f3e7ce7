"""Text files in which line N of each belongs to item N, as translation work keeps them."""

import io
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import polars as pl

from rc_analytics.errors import InputError, quoted
from rc_analytics.formats.chunks import bounded_lines, opened
from rc_analytics.formats.columns import candidate_names, listed, protected
from rc_analytics.formats.request import Submission
from rc_analytics.formats.source import Source
from rc_analytics.formats.wide import output_column, wide_submission
from rc_analytics.tables import ITEMS, REFERENCES

_BATCH_LINES = 20_000
_UNDECODED = re.compile(r"[\udc80-\udcff]")


def lines_submission(
    outputs: Sequence[Path],
    references: Sequence[Path],
    columns: Mapping[str, Path],
    candidate_id: str | Sequence[str] | None,
    encoding: str | None,
) -> Submission:
    """`columns` are further columns of the items, such as `input`, each with its file."""
    names = candidate_names(_short_names(outputs), candidate_id)
    replies = {output_column(number): path for number, path in enumerate(outputs)}
    paths = list(dict.fromkeys([*references, *columns.values(), *outputs]))
    has_ids = any(column.name == "item_id" for column in ITEMS.match(columns).values())

    def batches() -> Iterator[pl.DataFrame]:
        done = 0
        for lines in _aligned(paths, encoding):
            rows = pl.DataFrame(
                {name: lines[path] for name, path in {**columns, **replies}.items()}
            )
            if not has_ids:  # every line is an item, even if it is blank in every file
                rows = rows.with_columns(item_id=pl.int_range(done + 1, done + rows.height + 1))
            if references:
                every = listed([lines[path] for path in references], keep_blanks=False)
                one = {"reference": every.list.first()}
                rows = rows.with_columns(**({REFERENCES: every} if len(references) > 1 else one))
            done += rows.height
            yield rows

    def locate(row: int) -> str:
        return f"{paths[0]}{' and the other files' * (len(paths) > 1)}, line {row + 1}"

    source = Source(str(paths[0]) if paths else "lines", batches, locate)
    submission = wide_submission([source], names)
    return replace(submission, items=[*submission.items, *protected(paths)])


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name less its ending, or as much more as it takes to tell them apart."""
    stems = [re.sub(r"(?i)(\.txt)?(\.gz)?$", "", path.name) for path in paths]
    return stems if len(set(stems)) == len(paths) else list(map(str, paths))


def _aligned(paths: Sequence[Path], encoding: str | None) -> Iterator[dict[Path, pl.Series]]:
    counts = dict.fromkeys(paths, 0)
    with ExitStack() as stack:
        files = [stack.enter_context(closing(_lines(path, encoding))) for path in paths]
        for batch in zip_longest(*files, fillvalue=pl.Series()):
            lines = dict(zip(paths, batch, strict=True))
            counts = {path: count + len(lines[path]) for path, count in counts.items()}
            if len(set(counts.values())) == 1:  # if not, the rest is read only to be counted
                yield lines
    if len(set(counts.values())) > 1:
        raise _unequal(counts)


def _lines(path: Path, encoding: str | None) -> Generator[pl.Series, None, None]:
    """Only a line feed ends a line. A form feed, U+2028 or a lone CR is part of a sentence."""
    # A decoder fails a block ahead of the line being read, so the spot is marked and met later.
    with (
        opened(path) as raw,
        io.TextIOWrapper(raw, encoding or "utf-8", "surrogateescape", "\n") as text,
    ):
        done = 0
        lines: list[str] = []
        try:
            while lines := list(islice(bounded_lines(text, path), _BATCH_LINES)):
                "".join(lines).encode()  # which a marked spot does not survive
                if not done:
                    lines[0] = lines[0].removeprefix("\ufeff")
                done += len(lines)
                yield pl.Series(lines).str.strip_suffix("\n").str.strip_suffix("\r")
        except UnicodeError:
            row = next((n for n, line in enumerate(lines) if _UNDECODED.search(line)), 0)
            problem = f"the text is not {encoding or 'UTF-8'}"
            fix = "name its encoding with --encoding, such as cp1252 or utf-16, or save it as UTF-8"
            raise InputError(f"{path}, line {done + row + 1}", problem, fix) from None


def _unequal(counts: Mapping[Path, int]) -> InputError:
    (first, expected), *others = counts.items()
    path, count = next((path, count) for path, count in others if count != expected)
    problem = f"it has {count:,} line{'s' * (count != 1)}, and {quoted(first)} has {expected:,}"
    return InputError(path, problem, "give every file one line for each item, blank if need be")
