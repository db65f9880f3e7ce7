"""Whether a callable is the one that gave some replies: by its code, and the values it reads.

A setting cannot be told from a counter or a log by looking. So a callable is looked at before and
after it is called, and what the calls changed is no part of it from then on.
"""

import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

import msgspec

from rc_analytics.metrics.fingerprint import MAX_DEPTH, PLAIN, Walk, fingerprint
from rc_analytics.runner.journal import call_key

MAX_MEMBERS = 1_000
"""Of a longer collection, the rest is only counted."""


class Identity(msgspec.Struct, frozen=True):
    exact: str
    loose: str
    """Less whole numbers, such as a port or a limit, which may change while a run is mended."""
    changing: dict[str, int]
    """The paths that calls change, and how many members each had before. Those still count."""


class Snapshot:
    """A subject as it is now. A path such as `/2/0` is the first member of its third."""

    def __init__(self, subject: object, changing: dict[str, int]) -> None:
        self._subject, self._changing = subject, changing
        self._traits = dict(_Look(subject, changing).traits(subject, ""))

    def identity(self) -> Identity:
        return self._without(self._changing)

    def identity_after_calls(self) -> Identity:
        sizes = {path: trait.members for path, trait in self._traits.items()} | self._changing
        now = Snapshot(self._subject, sizes)._traits
        changed = {path: sizes[path] for path, old in self._traits.items() if now.get(path) != old}
        return self._without(changed | self._changing)

    def _without(self, changing: dict[str, int]) -> Identity:
        kept = {path: trait for path, trait in self._traits.items() if path not in changing}
        loose = {path: one for path, one in kept.items() if one.kind not in ("int", "NoneType")}
        return Identity(call_key(kept), call_key(loose), changing)


class _Trait(NamedTuple):
    kind: str
    value: str = ""
    members: int = 0


@cache
def _digest(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)  # its module may have been edited and loaded again
    return fingerprint(code)


class _Look(Walk):
    def __init__(self, subject: object, sizes: dict[str, int]) -> None:
        super().__init__(subject)
        self._sizes = sizes

    def traits(self, value: Any, path: str) -> Iterator[tuple[str, _Trait]]:
        kind = type(value).__name__
        if issubclass(type(value), PLAIN):
            yield path, _Trait(kind, ascii(value))
        elif type(value) is CodeType:
            yield path, _Trait(kind, _digest(value))
        elif id(value) in self._seen or path.count("/") > MAX_DEPTH:
            yield path, _Trait(kind, "again")
        else:
            parts, most = self._parts(value), min(self._sizes.get(path, MAX_MEMBERS), MAX_MEMBERS)
            yield path, _Trait(kind, members=len(parts))
            if most and parts:
                self._meet(value)
            for number, part in enumerate(parts[:most]):
                yield from self.traits(part, f"{path}/{number}")

    def _parts(self, value: Any) -> list[Any]:
        with suppress(Exception):  # an object that cannot be looked into must not stop a run
            is_proxy = value.__class__ is not type(value)
            is_lazy = isinstance(value, Mapping) and not isinstance(value, dict)  # a database, say
            return [] if is_proxy or is_lazy else super()._parts(value)
        return []

    def _state(self, value: Any) -> list[Any]:
        """A library's object, such as a client, has insides that differ in every process."""
        members = dict(getattr(value, "__dict__", {}))
        if self._is_own(type(value).__module__):
            slots = getattr(value, "__slots__", ())
            return [type(value), members, [getattr(value, name, None) for name in slots]]
        texts = {name: own for name, own in members.items() if isinstance(own, str)}
        return [type(value), {name: own for name, own in texts.items() if name[:1] != "_"}]
