"""A digest of a user's code, so that two different functions are never taken for one metric.

It covers the compiled code and what that reaches: defaults, closed-over values, globals and the
user's other functions. It leaves out names of files, line numbers and comments. An installed
library is known only by name.
"""

import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

MAX_DEPTH = 24

_INSTALLED = re.compile(
    rf"[/\\](?:site|dist)-packages[/\\]|^{re.escape(sysconfig.get_path('stdlib'))}"
)


def fingerprint(subject: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(subject, {}, 0):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def _pieces(value: Any, seen: dict[int, object], depth: int) -> Iterator[str]:
    yield type(value).__name__
    if value is None or isinstance(value, str | bytes | int | float | complex | range | PurePath):
        yield repr(value)
    elif depth < MAX_DEPTH and id(value) not in seen:
        if not isinstance(value, tuple | frozenset):  # whether equal ones are shared is chance
            seen[id(value)] = value
        for part in _parts(value):
            yield from _pieces(part, seen, depth + 1)
        yield "end"


def _parts(value: Any) -> list[Any]:
    """What decides how a value behaves."""
    match value:
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case Mapping():
            return list(value.items())
        case re.Pattern():
            return [value.pattern, value.flags]
        case pl.Expr():
            return [value.meta.serialize()]
        case pl.DataFrame() | pl.Series():
            return [value.to_init_repr(len(value))]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case ModuleType():
            return [value.__name__]
        case FunctionType():
            return _function_parts(value)
        case type() if _is_own(sys.modules.get(value.__module__)):
            members = vars(value).items()
            return [value.__bases__, *(m for m in members if not _is_bookkeeping(m[0]))]
        case type():
            return [value.__module__, value.__qualname__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
    if hasattr(value, "tobytes"):  # an array
        return [value.tobytes()]
    state = getattr(value, "__dict__", None)
    return [type(value), state or re.sub(r" at 0x\w+", "", repr(value))]


def _function_parts(function: FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if _INSTALLED.search(function.__code__.co_filename):
        return [function.__module__, function.__qualname__, cells]
    names = list(dict.fromkeys(_names(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(one) for one in (*used, *cells) if isinstance(one, ModuleType) and _is_own(one)]
    used += [members[name] for members in modules for name in names if name in members]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_own(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return not _INSTALLED.search(file) if file else module is None or module.__name__ == "__main__"


def _is_bookkeeping(name: str) -> bool:
    return name.startswith(("__", "_abc")) and name not in ("__call__", "__init__")
