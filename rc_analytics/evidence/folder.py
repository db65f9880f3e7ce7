"""Writing an evidence folder so that a reader sees the old run or the new one, never a mix."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import BinaryIO, Literal, NamedTuple

import polars as pl

from rc_analytics.engines import WORKERS, in_parallel
from rc_analytics.errors import InputError, WriteError, first_line
from rc_analytics.evidence.manifest import MANIFEST, Manifest, Part, read_manifest
from rc_analytics.files import draft_prefix, exclusively, reading, writing

PART_BYTES = 24 << 20

WRITERS = WORKERS + 2  # some are always waiting for the disk
PART_FILE = re.compile(r"(items|candidates|receipts|scores)-[0-9]{5,}-[0-9a-f]{12}\.parquet")
NOT_CONTENT = re.compile(rf"\.rca-.*|\.DS_Store|lost\+found|{PART_FILE.pattern}")
_EXACT_FLOAT = 2**53
_FREE_TEXT_BYTES = 64
_MOST_HELD_OPEN = 100 if os.name == "posix" else 0
_TOO_WIDE = (pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal)


def new_draft(beside: Path | None = None) -> Path:
    """An owner-only folder that goes when the process ends, unless it is published first.

    A draft beside its destination is on the same disk, so publishing only renames.
    """
    home = beside.resolve().parent if beside else Path(tempfile.gettempdir())
    if beside and os.path.ismount(beside.resolve()):  # as a container's volume is
        home = beside.resolve()
    with writing(beside or home):
        home.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home, prefix=draft_prefix(home)))
    owner = os.getpid()  # a forked worker that ends must not take its parent's files
    atexit.register(lambda: discard(draft) if os.getpid() == owner else None)
    return draft


def discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)


def write_private(path: Path, content: bytes) -> None:
    with _private(path) as file:
        file.write(content)


def copy_private(source: Path, path: Path) -> None:
    with source.open("rb") as given, _private(path) as file:
        shutil.copyfileobj(given, file)


@contextmanager
def _private(path: Path) -> Iterator[BinaryIO]:
    """An owner-only file, which is safely on disk once the block ends."""
    path.touch(0o600)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def frame_bytes(frame: pl.DataFrame) -> int:
    """Memory held by a frame. polars leaves out the 16 bytes that point to each text."""
    return int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())


class Shape(NamedTuple):
    """What decides the type of each column, when a frame is joined with others."""

    schema: pl.Schema
    blank: set[str]
    """The columns with no value. Their type says little: it may be text for want of a better."""
    long: set[str]
    """The columns that a float would round."""

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Shape":
        wholes = (column for column in frame if column.dtype == pl.Int64)
        long = {c.name for c in wholes if not c.is_between(-_EXACT_FLOAT, _EXACT_FLOAT).all()}
        return cls(frame.schema, {c.name for c in frame if c.null_count() == len(c)}, long)


def common_schema(shapes: list[Shape]) -> pl.Schema:
    """Every column, in a type that loses nothing: numbers stay numbers, other mixes become text."""

    def widest(name: str) -> pl.DataType:
        having = [shape for shape in shapes if shape.schema.get(name, pl.Null) != pl.Null]
        filled = [shape for shape in having if name not in shape.blank]
        types = {shape.schema[name] for shape in filled or having}
        if len(types) == 1:
            return next(iter(types))
        if types and all(dtype.is_numeric() and dtype not in _TOO_WIDE for dtype in types):
            if all(dtype.is_integer() for dtype in types):
                return pl.Int64()
            return pl.String() if any(name in shape.long for shape in shapes) else pl.Float64()
        return pl.String()

    names = dict.fromkeys(name for shape in shapes for name in shape.schema)
    return pl.Schema({name: widest(name) for name in names})


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text, with lists and structs as JSON."""
    if column.dtype.is_nested():
        member = column.alias("v").to_frame().to_struct().struct.json_encode()
        encoded = member.str.strip_prefix('{"v":').str.strip_suffix("}")
        return encoded.set(column.is_null(), None).alias(column.name)
    if column.dtype.is_float():  # one missing value turns a pandas column of 7s into 7.0s
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in frame.columns or not frame[name].count():
            return pl.Series(name, dtype=dtype).extend_constant(None, frame.height)
        return as_text(frame[name]) if dtype == pl.String else frame[name].cast(dtype)

    if frame.schema == schema:
        return frame
    return pl.DataFrame([column(name, dtype) for name, dtype in schema.items()])


def concatenated(frames: list[pl.DataFrame]) -> pl.DataFrame:
    schema = frames[0].schema
    if pl.Null in schema.dtypes() or any(frame.schema != schema for frame in frames[1:]):
        schema = common_schema(list(map(Shape.of, frames)))
        frames = [conform(frame, schema) for frame in frames]
    return pl.concat(frames)


class Written(NamedTuple):
    """A part, before it is known whether the other parts of its table have the same columns."""

    part: Part
    shape: Shape


class TableWriter:
    """Writes one table as Parquet parts, in the background, as its rows arrive."""

    def __init__(self, folder: Path, table: str, pool: Executor) -> None:
        self.folder, self._table, self._pool = folder, table, pool
        self._waiting: list[pl.DataFrame] = []
        self._waiting_bytes = 0
        self._jobs: list[Future[Written]] = []
        self._taken = 0

    def add(self, rows: pl.DataFrame) -> None:
        self._waiting.append(rows)
        self._waiting_bytes += frame_bytes(rows)
        if self._waiting_bytes >= PART_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        if len(self._jobs) >= WRITERS:
            self._jobs[-WRITERS].result()  # a slow disk must not fill the memory
        rows = concatenated(self._waiting)
        self._jobs.append(self._pool.submit(self._write, len(self._jobs), rows))
        self._waiting, self._waiting_bytes = [], 0

    def written(self) -> list[Written]:
        self.flush()
        return [job.result() for job in self._jobs]

    def take_parts(self) -> list[Part]:
        """The parts that hold the rows added since this was last called."""
        written = self.written()
        fresh, self._taken = written[self._taken :], len(written)
        return [one.part for one in fresh]

    def finish(self) -> list[Part]:
        """The parts, all with one schema: those from before a late column are written again."""
        written = self.written()
        schema = common_schema([one.shape for one in written])
        for number, one in enumerate(written):
            if one.shape.schema != schema:
                stale = self.folder / one.part.file
                rows = pl.read_parquet(stale.read_bytes())
                stale.unlink()
                written[number] = self._write(number, conform(rows, schema))
        return [one.part for one in written]

    def _write(self, number: int, rows: pl.DataFrame) -> Written:
        path = self.folder / f"{self._table}-{number}"
        with _private(path) as file:
            try:
                rows.write_parquet(file, compression=_compression(rows), statistics=False)
            except pl.exceptions.ComputeError as error:  # how polars reports a full disk
                raise OSError(first_line(error).rpartition(": ")[2]) from error
        part = numbered_part(self._table, number, _sha256(path), rows.height)
        path.rename(self.folder / part.file)
        return Written(part, Shape.of(rows))


def numbered_part(table: str, number: int, sha256: str, rows: int) -> Part:
    """With the digest in its name, a new part never replaces one that the old manifest needs."""
    return Part(f"{table}-{number:05d}-{sha256[:12]}.parquet", sha256, rows)


def _compression(rows: pl.DataFrame) -> Literal["snappy", "uncompressed"]:
    """Free text shrinks little, and takes longer to compress than to read and score."""
    longest = max(column.estimated_size() for column in rows) / max(rows.height, 1)
    return "uncompressed" if longest > _FREE_TEXT_BYTES else "snappy"


def replaceable_parts(destination: Path) -> list[Part]:
    """The parts of the evidence at `destination`. Anything there but evidence is refused."""
    with writing(destination):
        if not destination.exists():
            return []
        # Parts with no manifest are those of a first run that was killed as it moved them in.
        if destination.is_dir() and all(
            NOT_CONTENT.fullmatch(p.name) for p in destination.iterdir()
        ):
            return []
    try:
        return read_manifest(destination).tables.parts
    except InputError as error:
        problem = "something is here already, and it is not evidence that this release can read"
        raise WriteError(destination, problem, "choose a new or empty folder") from error


def publish(draft: Path, manifest: Manifest, destination: Path) -> None:
    """Move a draft into place. Replacing the manifest is the one step that switches runs."""
    new_files = [part.file for part in manifest.tables.parts]
    with writing(destination):
        if not destination.exists():
            try:
                draft.rename(destination.resolve())
                return
            except OSError:
                if not destination.is_dir():  # if it is, another run has just made it
                    raise
        with exclusively(destination), ExitStack() as held:
            old_files = {part.file for part in replaceable_parts(destination)}
            old_files |= {p.name for p in destination.iterdir() if PART_FILE.fullmatch(p.name)}
            destination.chmod(0o700)
            # Freeing a large file is slow. Held open, it is freed on closing, in the background.
            for name in sorted(old_files)[:_MOST_HELD_OPEN]:
                with suppress(FileNotFoundError):
                    held.enter_context((destination / name).open("rb"))
            for name in [*new_files, MANIFEST]:
                (draft / name).replace(destination / name)
            for name in old_files.difference(new_files):
                (destination / name).unlink(missing_ok=True)
            Thread(target=held.pop_all().close).start()
    discard(draft)


def altered_files(folder: Path, manifest: Manifest) -> list[str]:
    """The parts that are gone, or no longer have the digest that the manifest gives."""

    def is_whole(part: Part) -> bool:
        path = folder / part.file
        with reading(path):
            return path.exists() and _sha256(path) == part.sha256

    parts = manifest.tables.parts
    whole = in_parallel(is_whole, parts)
    return [part.file for part, is_fine in zip(parts, whole, strict=True) if not is_fine]
