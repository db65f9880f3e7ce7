"""Opening and writing files: clear errors, atomic writes, and never onto an input."""

import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rc_analytics.errors import InputError, WriteError, first_line

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        # The address is not repeated, since it may hold a credential.
        fix = "download the file and give its path"
        raise InputError("path", "this is a URL, and only files are read", fix, "invalid_{}_path")
    return Path(path).expanduser()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into an error that names it."""
    try:
        if path.exists() and not path.is_file():
            fix = "give the path of a file"
            raise InputError(path, "this is not a regular file", fix, "non_regular_{}_file")
        yield
    except (OSError, EOFError, zlib.error) as error:
        problem = f"cannot be read ({first_line(error)})"
        fix = "check the path, and that the file is whole and readable"
        raise InputError(path, problem, fix, "unreadable_{}_file") from error


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Turn a failure to write at `place` into an error that names it."""
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({first_line(error)}); earlier files are untouched"
        fix = "free some disk space, or choose a folder that you can write to"
        raise WriteError(place, problem, fix, "write_failed") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield an owner-only draft, which takes the place of `path` once it is whole."""
    target = local_path(path).resolve()
    with writing(Path(path)):
        if target.exists() and not target.is_file():
            raise WriteError(path, "this is not a regular file", "give the path of a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=".rca-", suffix=target.suffix)
        try:
            yield Path(name)
            os.fsync(handle)
            Path(name).replace(target)
        finally:
            os.close(handle)
            Path(name).unlink(missing_ok=True)


def write_file(path: PathLike, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def refuse_overlap(targets: Iterable[PathLike | None], inputs: Iterable[PathLike]) -> None:
    """Stop before any work if a result would land on an input or on another result."""
    taken = [(Path(path), "an input") for path in inputs]
    for target in [local_path(path) for path in targets if path is not None]:
        for other, what in taken:
            if _overlap(target, other):
                problem = f"writing here would overlap {other}, which is {what}"
                raise InputError(target, problem, "choose another path")
        taken.append((target, "another result"))


def _overlap(one: Path, other: Path) -> bool:
    one, other = one.resolve(), other.resolve()
    if one.is_relative_to(other) or other.is_relative_to(one):
        return True
    return one.exists() and other.exists() and one.samefile(other)
