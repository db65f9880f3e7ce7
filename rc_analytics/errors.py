"""The errors that users see. Each names a place, a cause and a fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_NAMES_SHOWN = 12
_NAME_LENGTH = 80


class RcaError(Exception):
    """Base of every error that this package raises on purpose.

    `code` is a stable reason for scripts. A `{}` in it stands for the part that the file plays,
    such as `baseline`, which only the caller knows: see `playing`.
    """

    def __init__(self, place: object, problem: str, fix: str, code: str = "invalid_input") -> None:
        super().__init__(str(place), problem, fix, code)
        self.place, self.problem, self.fix = str(place), problem, fix
        self.role = "input"
        self._code = code

    @property
    def code(self) -> str:
        return self._code.format(self.role)

    def __str__(self) -> str:
        stop = "" if self.problem.endswith("?") else "."
        return f"{self.place}: {self.problem}{stop} Fix: {self.fix}."


class InputError(RcaError):
    """A file, frame or argument cannot be used as given."""


class WriteError(RcaError):
    """A result could not be written. What was on disk before is untouched."""


@contextmanager
def playing(role: str) -> Iterator[None]:
    """Give the errors raised inside the reason codes of a `candidate`, `baseline` or `policy`."""
    try:
        yield
    except RcaError as error:
        error.role = role
        raise


@contextmanager
def needing(extra: str, user: str, place: object) -> Iterator[None]:
    """Turn a failed import into the command that installs what `user` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        problem = f"{user} needs {error.name}, which is not installed"
        fix = f"run pip install 'rc-analytics[{extra}]'"
        raise InputError(place, problem, fix, "missing_extra") from None


def quoted(name: object) -> str:
    """An id or a column name, short and with control characters spelled out."""
    text = str(name)
    return repr(text if len(text) <= _NAME_LENGTH else text[:_NAME_LENGTH] + "…")


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted, and how many more there are."""
    everything = list(names)
    shown = ", ".join(map(quoted, everything[:_NAMES_SHOWN])) or "none"
    hidden = len(everything) - _NAMES_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def first_line(error: BaseException) -> str:
    """A library's own words for a failure, less the advice that follows them."""
    words = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return words.splitlines()[0].rstrip(".")
