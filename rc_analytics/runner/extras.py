"""Libraries that come with an extra, and so may be absent."""

from collections.abc import Iterator
from contextlib import contextmanager

from rc_analytics.errors import InputError


@contextmanager
def needing(extra: str, user: str, place: object) -> Iterator[None]:
    """Turn a failed import into the command that installs what `user` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        problem = f"{user} needs {error.name}, which is not installed"
        fix = f"run pip install 'rc-analytics[{extra}]'"
        raise InputError(place, problem, fix, "missing_extra") from None
