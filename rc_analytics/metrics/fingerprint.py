"""A digest of a user's code, so that two different functions are never taken for one metric.

It covers the code and what that reaches: defaults, closed-over values, globals and the
user's other functions. It leaves out names of files, line numbers and comments. An installed
library is known only by name, unless the metric itself is part of it.
"""

import ast
import hashlib
import linecache
import logging
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

MAX_DEPTH = 48
PLAIN = (type(None), str, bytes, int, float, range, PurePath)

_Function = ast.FunctionDef | ast.Lambda
_STANDARD = re.escape(sysconfig.get_path("stdlib"))
_INSTALLED = re.compile(rf"[/\\](?:site|dist)-packages[/\\]|^{_STANDARD}")


def fingerprint(subject: object) -> str:
    digest = hashlib.sha256()
    for piece in Walk(subject).pieces(subject, 0):
        digest.update(piece.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


class Walk:
    def __init__(self, subject: object) -> None:
        home = getattr(getattr(subject, "func", subject), "__module__", None) or ""
        self._packages = {"__main__", home.partition(".")[0]}
        self._seen: dict[int, tuple[int, object]] = {}  # holding a value keeps its id its own

    def pieces(self, value: Any, depth: int) -> Iterator[str]:
        yield type(value).__name__
        if isinstance(value, PLAIN):
            yield repr(value)
        elif id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}"
        elif depth < MAX_DEPTH:
            self._meet(value)
            for part in self._parts(value):
                yield from self.pieces(part, depth + 1)
            yield "end"

    def _meet(self, value: object) -> None:
        if not isinstance(value, tuple | frozenset):  # whether equal ones are shared is chance
            self._seen[id(value)] = len(self._seen), value

    def _parts(self, value: Any) -> list[Any]:
        """What decides how a value behaves."""
        match value:
            case list() | tuple():
                return list(value)
            case set() | frozenset():
                return sorted(value, key=repr)
            case Mapping():
                return list(value.items())
            case re.Pattern():
                return [value.pattern, value.flags]
            case pl.Expr():
                return [value.meta.serialize()]
            case pl.DataFrame() | pl.Series():
                return [value.to_init_repr(len(value))]
            case CodeType():
                compiled = [value.co_code, value.co_consts, value.co_names, value.co_varnames]
                return _syntax(value) or compiled
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case logging.Logger():
                return []
            case ModuleType():
                return [value.__name__]
            case FunctionType():
                return self._function_parts(value)
            case type() if not self._is_own(value.__module__):
                return [value.__module__, value.__qualname__]
            case type():
                return [value.__bases__, *(m for m in vars(value).items() if _is_behaviour(m[0]))]
        return self._state(value)

    def _state(self, value: Any) -> list[Any]:
        if hasattr(value, "tobytes"):  # an array
            return [value.tobytes()]
        with suppress(TypeError):  # an object of an extension module has no state to give
            if state := object.__getstate__(value):
                return [type(value), state]
        return [
            type(value),
            getattr(value, "__dict__", None),
            re.sub(r" at 0x\w+", "", repr(value)),
        ]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        cells = _closed_over(function)
        if not self._is_own(function.__globals__.get("__name__")):
            return [function.__module__, function.__qualname__, cells]
        names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [one for one in (*used, *cells) if isinstance(one, ModuleType)]
        own = [vars(module) for module in modules if self._is_own(module.__name__)]
        used += [members[name] for members in own for name in names if name in members]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, used]

    def _is_own(self, module: str | None) -> bool:
        if module not in sys.modules or module.partition(".")[0] in self._packages:
            return True
        file = getattr(sys.modules[module], "__file__", None)
        return file is not None and not _INSTALLED.search(file)


def _closed_over(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def _syntax(code: CodeType) -> list[str] | None:
    """The function as it is written, which unlike its bytecode is the same in every Python."""
    source = "".join(linecache.getlines(code.co_filename))
    try:
        functions, codes = _parsed(source, code.co_filename)
    except (SyntaxError, ValueError):
        return None
    found = [
        node
        for node in functions
        if [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    if len(found) != 1 or code not in codes:  # the file may have changed since it was run
        return None
    return [repr(_outline([found[0].args, found[0].body]))]


@lru_cache(16)
def _parsed(source: str, name: str) -> tuple[list[_Function], list[CodeType]]:
    tree = ast.parse(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, _Function)]
    return functions, list(_codes(compile(tree, name, "exec", dont_inherit=True)))


def _outline(node: Any) -> Any:
    """A tree as plain values, less the empty fields that later versions of Python add."""
    if isinstance(node, list):
        return list(map(_outline, node))
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _outline(own) for name, own in ast.iter_fields(node) if own not in (None, [])}
    return type(node).__name__, fields


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_behaviour(member: str) -> bool:
    return member in ("__call__", "__init__") or not member.startswith(("__", "_abc"))
