"""Owner-only folders for work in progress, and the files in them."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rc_analytics.files import draft_prefix, writing

CLUTTER = re.compile(r"\.rca-.*|\.DS_Store|lost\+found")
"""What a folder may hold and still count as empty."""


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
    with private_file(path) as file:
        file.write(content)


def copy_private(source: Path, path: Path) -> None:
    with source.open("rb") as given, private_file(path) as file:
        shutil.copyfileobj(given, file)


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """An owner-only file, which is safely on disk once the block ends."""
    path.touch(0o600)
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
