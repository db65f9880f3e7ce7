"""JSON Lines, and JSON files that hold a list of rows.

Python's `json` module says what a line means: it keeps `1.50` as written and names the line of a
fault. DuckDB reads a chunk many times faster, and is used wherever it must give the same rows.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from rc_analytics.database import starting_parser
from rc_analytics.documents import decode, parse_json, read_stream
from rc_analytics.engines import in_parallel, read_in_parallel
from rc_analytics.errors import InputError
from rc_analytics.formats.chunks import (
    MAX_COLUMNS,
    ChunkParser,
    chunk_parser,
    in_chunks,
    matching,
    opened,
    read_blocks,
    refuse_too_wide,
    searchable,
)
from rc_analytics.formats.source import Source
from rc_analytics.tables import Table

_SAMPLE_BYTES = 32 << 10
_BATCH_ROWS = 50_000
_SAVE_AS_UTF8 = "save it as UTF-8, as JSON must be (--encoding is for CSV and TSV)"

# DuckDB refuses an unknown key only where it inferred the columns. So each chunk starts with two
# lines of ours, and these values in them make it infer VARCHAR, DOUBLE or JSON. They must be in the
# same file: in a second one, unknown keys are dropped.
_Kind = tuple[object, object]
_TEXT: _Kind = ("x", "x")
_NUMBER: _Kind = (0.5, 0.5)
_ANY: _Kind = ([], {})

_BOOLEAN = "true|false"
_INEXACT = r"-?\d+[.eE]|-0\b|NaN"
_RESPELLED = r"-?(\d+\.\d+0\b|\d+(\.\d+)?[eE]|\d+\.\d{16}|\d{16,}\.|0\.00000)"

_decode_lines = msgspec.json.Decoder(dict[str, Any]).decode_lines
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_AS_LINES = bytes.maketrans(b"\r\n\0", b"  \n")  # none of them can stand inside a JSON string


class _IrregularError(Exception):
    """DuckDB cannot be trusted with this chunk."""


def json_source(path: Path, table: Table) -> Source:
    with opened(path) as file:
        is_list = re.match(rb"(\xef\xbb\xbf)?\s*\[", file.read(1024))
    starting_parser()
    if is_list:
        batches = partial(_list_batches, path, table)
        return Source(str(path), batches, lambda row: f"{path}, row {row + 1}", path)
    return Source(str(path), partial(_line_batches, path, table), partial(_locate, path), path)


def _list_batches(path: Path, table: Table) -> Iterator[pl.DataFrame]:
    with opened(path) as file:
        content = read_stream(file, path, "write it as JSON Lines or Parquet")

    def strictly() -> list[bytes]:
        """Python's parser takes NaN, and names the place of a fault."""
        rows = enumerate(_parse(decode(content, path, fix=_SAVE_AS_UTF8), path), start=1)
        return [msgspec.json.encode(_require_object(row, f"{path}, row {n}")) for n, row in rows]

    try:
        rows: list[Any] = _decode_list(content.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, RecursionError):
        rows = strictly()

    def read(start: int) -> pl.DataFrame:
        lines = b"\0".join([*rows[start : start + _BATCH_ROWS], b""]).translate(_AS_LINES)
        try:
            return _chunk_rows([lines], path, table, parse)
        except InputError:
            strictly()
            raise

    with chunk_parser("read_json") as parse:
        yield from in_parallel(read, range(0, len(rows), _BATCH_ROWS))


def _line_batches(path: Path, table: Table) -> Iterator[pl.DataFrame]:
    def read(numbered: tuple[int, list[bytes]]) -> pl.DataFrame:
        number, chunk = numbered
        try:
            return _chunk_rows(chunk, path, table, parse)
        except InputError:  # now it is worth counting the lines before this chunk
            earlier = chain.from_iterable(islice(in_chunks(read_blocks(path)), number))
            _rows(chunk, path, first_line=sum(block.count(b"\n") for block in earlier) + 1)
            raise

    with chunk_parser("read_json") as parse:
        yield from read_in_parallel(read, enumerate(in_chunks(read_blocks(path))))


def _chunk_rows(chunk: list[bytes], path: Path, table: Table, parse: ChunkParser) -> pl.DataFrame:
    with suppress(_IrregularError):
        return _regular_rows(chunk, table, parse)
    return _frame(_rows(chunk, path, first_line=1), table, path)


def _lines(blocks: Iterable[bytes], first_line: int = 1) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    lines = enumerate(chain.from_iterable(map(bytes.splitlines, blocks)), start=first_line)
    return ((number, line) for number, line in lines if line.strip())


def _locate(path: Path, row: int) -> str:
    number, _ = next(islice(_lines(read_blocks(path)), row, None))
    return f"{path}, line {number}"


def _rows(chunk: list[bytes], path: Path, first_line: int) -> list[dict[str, Any]]:
    rows = []
    for number, line in _lines(chunk, first_line):
        row = _parse(decode(line, path, first_line=number, fix=_SAVE_AS_UTF8), path, number)
        rows.append(_require_object(row, f"{path}, line {number}"))
    return rows


def _parse(text: str, path: Path, line: int | None = None) -> Any:
    def constant(word: str) -> msgspec.Raw | None:
        return None if word == "NaN" else msgspec.Raw(word)  # NaN is how pandas writes "missing"

    as_written = {"parse_int": msgspec.Raw, "parse_float": msgspec.Raw, "parse_constant": constant}
    return parse_json(text, path, line, **as_written)


def _require_object(row: object, place: str) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise InputError(place, "this is not a JSON object", 'write each row as {"item_id": …}')
    return row


def _frame(rows: Sequence[dict[str, Any]], table: Table, path: Path) -> pl.DataFrame:
    keys = list({key: None for row in rows for key in row})
    refuse_too_wide(len(keys), path)
    ours = table.match(keys)
    columns = {}
    for key in keys:
        values = (row.get(key) for row in rows)
        encoded = [None if v is None else msgspec.json.encode(v).decode() for v in values]
        columns[key] = (_unquoted if key in ours else _typed)(pl.Series(encoded, dtype=pl.String))
    return pl.DataFrame(columns or None, height=len(rows))


def _unquoted(encoded: pl.Series) -> pl.Series:
    """JSON values as text: a string's content, and anything else as it was written."""
    strings = encoded.set(~encoded.str.starts_with('"').fill_null(False), None)
    return strings.str.json_decode(pl.String).fill_null(encoded)


def _typed(encoded: pl.Series) -> pl.Series:
    """JSON values as numbers or booleans where all of them are that, and otherwise as text."""
    values = encoded.drop_nulls()
    if values.is_empty():
        return encoded.cast(pl.Null)
    if values.is_in(["true", "false"]).all():
        return encoded == "true"
    if values.str.contains(r"^-?\d{16,}$").any():  # an id, which one float beside it would round
        return _unquoted(encoded)
    if not values.cast(pl.Int64, strict=False).has_nulls():
        return encoded.cast(pl.Int64)
    if not values.cast(pl.Float64, strict=False).has_nulls():
        return encoded.cast(pl.Float64).fill_nan(None)
    return _unquoted(encoded)


def _regular_rows(chunk: list[bytes], table: Table, parse: ChunkParser) -> pl.DataFrame:
    # The first lines nearly always show every key. If they do not, all of the lines will.
    for sample in ([chunk[0][: chunk[0].find(b"\n", _SAMPLE_BYTES) + 1 or None]], chunk):
        kinds = _kinds(sample, table)
        unseen = (
            {} if "error" in (c.name for c in table.match(kinds).values()) else {"error": _TEXT}
        )
        kinds |= unseen  # one timeout in a million should not cost a second pass
        lead = [msgspec.json.encode({k: v[n] for k, v in kinds.items()}) + b"\n" for n in (0, 1)]
        options = """format = 'newline_delimited', records = true, sample_size = 2,
            map_inference_threshold = -1"""
        rows = parse(options, b"".join(lead), chunk)
        if rows is None or rows.columns != list(kinds):
            continue
        columns = {
            key: _typed(values) if kind is _ANY else values
            for (key, kind), values in zip(kinds.items(), _unnamed(rows[2:]), strict=True)
            if key not in unseen or values.count()
        }
        if _has_empty_row(rows) or _is_altered(columns, kinds, chunk):
            break
        return pl.DataFrame(columns, height=rows.height - 2)
    raise _IrregularError


def _kinds(sample: list[bytes], table: Table) -> dict[str, _Kind]:
    rows = chain.from_iterable(map(_decode_lines, sample))
    try:
        examples = {key: value for row in rows for key, value in row.items()}
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise _IrregularError from None
    if len(examples) > MAX_COLUMNS:
        raise _IrregularError
    kinds = {key: _TEXT if isinstance(value, str) else _ANY for key, value in examples.items()}
    ours = table.match(examples)
    return kinds | {key: _NUMBER if column.is_number else _TEXT for key, column in ours.items()}


def _unnamed(rows: pl.DataFrame) -> list[pl.Series]:
    return [column.alias("value") for column in rows]  # polars would read `^a$` as a pattern


def _has_empty_row(rows: pl.DataFrame) -> bool:
    """DuckDB takes the line `null` for a row with no values."""
    could_have = all(column.has_nulls() for column in rows)
    return could_have and bool(rows.select(pl.all_horizontal(pl.all().is_null()).any()).item())


def _is_altered(columns: dict[str, pl.Series], kinds: dict[str, _Kind], chunk: list[bytes]) -> bool:
    """Whether DuckDB may have changed a value: `1.50` to `1.5`, or a cost of `true` to 1.

    The values show which changes are possible, so that the text seldom has to be searched.
    """
    amounts = [key for key in columns if kinds[key] is _NUMBER]
    if suspects := [key for key in amounts if ((columns[key] == 0) | (columns[key] == 1)).any()]:
        with_booleans = matching(chunk, _BOOLEAN)  # a quick search, which leaves few for the slow
        if matching(with_booleans, _member(suspects, _BOOLEAN)):
            return True
    for key, values in columns.items():
        if kinds[key] is not _TEXT:
            continue
        initial = values.cast(pl.Binary).bin.get(0, null_on_oob=True)
        if (may_be_number := (initial <= ord("9")) | (initial == ord("N"))).any():
            is_inexact = values.filter(may_be_number).str.contains(r"^-?\d+[.e]|^0$|NaN")
            if is_inexact.any() and matching(chunk, _member([key], _INEXACT)):
                return True
        if (is_bracketed := (initial == ord("{")) | (initial == ord("["))).any():
            is_spaced = values.str.contains(r'^\{\s*"[^"]*":\s')  # which DuckDB never writes
            if (is_bracketed & ~is_spaced).any() and _has_respelled_number(key, amounts, chunk):
                return True
    return False


def _has_respelled_number(key: str, amounts: list[str], chunk: list[bytes]) -> bool:
    """Whether an object or a list under `key` may hold a number that DuckDB writes otherwise."""
    if not matching(chunk, _member([key], r"[{\[]")):
        return False
    text = searchable(chunk)
    in_amounts = text.str.count_matches(_member(amounts, _RESPELLED)).sum() if amounts else 0
    return text.str.count_matches(rf"[:,\[]\s*({_RESPELLED})").sum() > in_amounts


def _member(keys: list[str], value: str) -> str:
    """A pattern for any of the keys, with or without `\\u` escapes, and such a value."""
    spellings = {json.dumps(key, ensure_ascii=escaped) for key in keys for escaped in (True, False)}
    names = "|".join(map(pl.escape_regex, sorted(spellings)))
    return rf"({names})\s*:\s*({value})"
