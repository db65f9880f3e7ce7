"""Each call's result, on disk as soon as it arrives, so that none is paid for twice.

A journal is a folder. `open.jsonl` holds the run that has not finished, and each finished run keeps
a file of its own. Memory holds only where each result is.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from rc_analytics.errors import InputError
from rc_analytics.files import reading, replacing, writing
from rc_analytics.runner.providers import Reply

LOCK_WAIT_SECONDS = 3.0

_OPEN, _FINISHED = "open.jsonl", "finished-{}.jsonl"
_OFFSET_BITS = 48
_SETTLED = "settled"
"""The key of a line that says: what stands above counts against no later run's cap."""


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a call ended: with a reply, or with an error once its retries were used up."""

    key: str
    reply: Reply | None = None
    error: str | None = None
    error_kind: str | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    """Of the successful attempt alone."""
    attempts: int = 1
    reused: bool = False
    """Taken from a run that had finished."""
    supplements: bool = False
    """Made to fill a gap in finished runs, and not as part of a new measurement."""


_canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder(Result).decode


def call_key(*parts: object) -> str:
    """The name of a call, from everything that could change its answer."""
    return hashlib.blake2b(_canonical(parts), digest_size=16).hexdigest()


def read_results(folder: Path) -> dict[str, Result]:
    """The unfinished run's last result for each key. It needs no lock."""
    path = folder / _OPEN
    with reading(path):
        return {result.key: result for _, result in _results(path)} if path.exists() else {}


def results_digest(folder: Path) -> str:
    """Changes whenever `read_results` would."""
    with reading(folder / _OPEN), (folder / _OPEN).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Journal:
    """One experiment's calls. Only one process at a time can have it open.

    resume: take up the run that did not finish. Otherwise that run is set aside as finished.
    reuse: also take the replies of finished runs, marked as reused.
    retry_errors: call again where the last run failed. If that run finished, this implies `reuse`.
    """

    def __init__(
        self, folder: Path, *, resume: bool = True, reuse: bool = False, retry_errors: bool = False
    ) -> None:
        self.folder = folder
        self.spent_usd = 0.0
        """The known cost of the unfinished run, over all of its sittings."""
        self._paths: list[Path] = []
        self._places: dict[str, int] = {}
        self._unclaimed: set[str] = set()
        with writing(folder), ExitStack() as files:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock(files.enter_context(_appending(folder / "lock")))
            if not resume:
                self._set_aside()
            self._reuses = reuse or (retry_errors and not _is_measuring(folder / _OPEN))
            if self._reuses:
                for path in sorted(folder.glob(_FINISHED.format("*"))):
                    self._index(path, with_errors=False)
            self._file = files.enter_context(_appending(folder / _OPEN))
            self._index(folder / _OPEN, with_errors=not retry_errors)
            self._files = files.pop_all()

    def get(self, key: str) -> Result | None:
        return self[key] if key in self._places else None

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def forget(self, key: str) -> None:
        """Have a call made again, because its reply is of no use."""
        del self._places[key]

    def __getitem__(self, key: str) -> Result:
        self._unclaimed.discard(key)
        number, offset = divmod(self._places[key], 1 << _OFFSET_BITS)
        result = _decode(_line(self._paths[number], offset))
        is_old = self._paths[number].name != _OPEN
        return msgspec.structs.replace(result, reused=True) if is_old else result

    def add(self, result: Result) -> None:
        """Hand the result to the operating system, which keeps it if this process is killed."""
        offset = self._file.tell()
        result = msgspec.structs.replace(result, supplements=self._reuses)
        with writing(self.folder):
            self._file.write(msgspec.json.encode(result) + b"\n")
            self._file.flush()
        self._places[result.key] = self._place(offset)
        self.spent_usd += result.cost_usd or 0

    def finish(self) -> None:
        """End the run, once its results are safe elsewhere. The next one calls afresh.

        Results that this run never asked for are another's, which can still be resumed.
        """
        others = [self._places[key] % (1 << _OFFSET_BITS) for key in self._unclaimed]
        with writing(self.folder):
            finished = self._set_aside()
        if finished and others:
            with replacing(self.folder / _OPEN) as draft, draft.open("wb") as kept:
                kept.writelines(_line(finished, offset) for offset in sorted(others))
                kept.write(msgspec.json.encode(Result(_SETTLED)) + b"\n")

    def close(self) -> None:
        with writing(self.folder), self._files:
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _lock(self, file: BinaryIO) -> None:
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):  # a killed process lets go of its lock
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.05)
        problem = "another run of this experiment is using its journal"
        fix = "wait for that run to end, or give this one another id"
        raise InputError(self.folder, problem, fix, "journal_in_use")

    def _index(self, path: Path, *, with_errors: bool) -> None:
        self._paths.append(path)
        is_open = path.name == _OPEN
        for offset, result in _results(path):
            if result.key == _SETTLED:
                self.spent_usd = 0.0
            elif result.reply or with_errors:
                self._places[result.key] = self._place(offset)
                if is_open:
                    self._unclaimed.add(result.key)
                    self.spent_usd += result.cost_usd or 0
            else:
                self._places.pop(result.key, None)  # an older reply does not mend a later failure

    def _place(self, offset: int) -> int:
        return (len(self._paths) - 1) << _OFFSET_BITS | offset

    def _set_aside(self) -> Path | None:
        path = self.folder / _OPEN
        if not (path.exists() and path.stat().st_size):
            return None
        return path.rename(self.folder / _FINISHED.format(f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"))


def _is_measuring(path: Path) -> bool:
    """Whether a new measurement was left unfinished. Old replies must not complete it unasked."""
    is_measuring = False
    for _, result in _results(path) if path.exists() else ():
        is_measuring = result.key != _SETTLED and not result.supplements
    return is_measuring


def _line(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.readline()


def _results(path: Path) -> Iterator[tuple[int, Result]]:
    offset = 0
    with path.open("rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeError):  # torn: that call is made again
                yield offset, _decode(line)
            offset += len(line)


def _appending(path: Path) -> BinaryIO:
    """An owner-only file, at the start of a new line even if its last one was torn."""
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "ab")
    if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
        file.write(b"\n")
    return file
