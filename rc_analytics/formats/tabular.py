"""From whatever the user gave as a table, to sources of rows."""

import codecs
import glob
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from rc_analytics.errors import InputError, quoted
from rc_analytics.files import reading
from rc_analytics.formats.delimited import delimited_source
from rc_analytics.formats.frames import frame_source, is_frame
from rc_analytics.formats.json_rows import json_source
from rc_analytics.formats.source import FileBatches, Source
from rc_analytics.s3 import S3Path, place_of
from rc_analytics.tables import Table

Tabular = Any
"""A path, a glob, a polars, pandas, Arrow or DuckDB frame, or a list of those."""


class Reading(NamedTuple):
    """What a file cannot tell about itself."""

    encoding: str | None = None
    sheet: str | None = None


def _excel_source(path: Path, table: Table, how: Reading) -> Source:
    from rc_analytics.formats.excel import excel_source

    return excel_source(path, table, how.sheet)


def _parquet_source(path: Path, _table: Table, _how: Reading) -> Source:
    from rc_analytics.formats.parquet import parquet_source

    return parquet_source(path)


READERS: dict[str, Callable[[Path, Table, Reading], Source]] = {
    **dict.fromkeys(
        [".csv", ".tsv", ".txt"],
        lambda path, table, how: delimited_source(path, table, how.encoding),
    ),
    **dict.fromkeys(
        [".jsonl", ".ndjson", ".json"], lambda path, table, _: json_source(path, table)
    ),
    ".parquet": _parquet_source,
    ".xlsx": _excel_source,
}


def open_table(
    given: Tabular, table: Table, encoding: str | None = None, sheet: str | None = None
) -> list[Source]:
    tables, how = several(given), Reading(known_encoding(encoding), sheet)
    sources = []
    for number, one in enumerate(tables, start=1):
        if isinstance(one, str | os.PathLike):
            sources += [_file_source(path, table, how) for path in expand(one)]
        elif is_frame(one):
            sources.append(frame_source(one, table.name + (f" {number}" * (len(tables) > 1))))
        else:
            fix = "give a path, or a polars, pandas, Arrow or DuckDB frame"
            raise InputError(table.name, f"a {type(one).__name__} is not a table", fix)
    if not sources:
        raise InputError(table.name, "no table is given", "give at least one path or frame")
    return sources


def several(given: Any) -> list[Any]:
    """An argument that may be one thing or a list of them, as a list."""
    return list(given) if isinstance(given, list | tuple) else [given]


def expand(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a glob or an address in S3 names. An object stands in for a path."""
    path = place_of(pattern)
    if isinstance(path, S3Path):
        if objects := [path] if not glob.has_magic(path.key) or path.exists() else path.glob():
            return cast(list[Path], objects)
    elif os.path.lexists(path) or not glob.has_magic(str(path)):
        return [path]
    elif matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
        return [Path(match) for match in matches]
    raise InputError(path, "no file matches this pattern", "check the folder and the pattern")


def _file_source(path: Path, table: Table, how: Reading) -> Source:
    with reading(path):
        path.stat()
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending not in READERS:
        fix = f"use a name that ends in {', '.join(READERS)}, with or without .gz"
        raise InputError(path, "the name does not tell the format", fix)
    reopen = partial(_read, ending, table, how)
    source = reopen(path)
    if ending != ".xlsx":  # a workbook is read whole, to find its sheet
        is_plain = how.encoding in (None, "utf-8")
        source = replace(source, batches=FileBatches(source.batches, path, table, reopen, is_plain))
    return replace(source, path=None) if isinstance(path, S3Path) else source


def _read(ending: str, table: Table, how: Reading, path: Path) -> Source:
    return READERS[ending](path, table, how)


def known_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
        return encoding and codecs.lookup(encoding).name
    except LookupError:
        fix = "give one such as cp1252, latin-1, utf-16 or shift_jis"
        raise InputError("--encoding", f"{quoted(encoding)} is no text encoding", fix) from None
