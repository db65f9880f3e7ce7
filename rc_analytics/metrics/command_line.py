"""What `--metric` may name that no request or evidence may: Python code, and files of options."""

import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from rc_analytics.documents import parse_json, read_text
from rc_analytics.errors import InputError, quoted
from rc_analytics.files import PathLike, local_path, refuse_overlap
from rc_analytics.metrics import as_options
from rc_analytics.metrics.metric import Metric

_FILE_OPTIONS = {"json_schema": "schema", "term_recall": "terms"}


def resolve(flags: Sequence[str], written: Sequence[PathLike | None] = ()) -> list[dict[str, Any]]:
    """A choice for each `--metric`. What it reads must not be among the paths to be `written`."""
    choices = [as_options(flag) for flag in flags]
    for options in choices:
        name = str(options.get("name"))
        if ":" in name:
            home, _, attribute = name.rpartition(":")
            refuse_overlap(written, [home] if home.endswith(".py") else [])
            options["name"] = found = _imported(home, attribute)
            if not isinstance(found, Metric):
                options.setdefault("label", attribute.lower())
        elif name in _FILE_OPTIONS and isinstance(path := options.get(_FILE_OPTIONS[name]), str):
            refuse_overlap(written, [path])
            options[_FILE_OPTIONS[name]] = _content(local_path(path))
    return choices


def _imported(home: str, attribute: str) -> object:
    from rc_analytics.metrics.custom import failure

    place, is_file = f"metric {quoted(f'{home}:{attribute}')}", home.endswith(".py")
    sys.path.append(str((local_path(home).parent if is_file else Path()).resolve()))
    try:
        members = runpy.run_path(str(local_path(home))) if is_file else vars(import_module(home))
    except (Exception, SystemExit) as error:
        fix = "give FILE.py:NAME or MODULE:NAME, of code that Python can import"
        raise InputError(place, failure(error), fix) from error
    found = members.get(attribute)
    if not (isinstance(found, Metric | pl.Expr) or callable(found)):
        problem = f"{quoted(home)} has no function or expression called {quoted(attribute)}"
        raise InputError(place, problem, "check the name")
    return found


def _content(path: Path) -> object:
    """A JSON file's value, or the lines of any other file."""
    text = read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
        return parse_json(text, path)
    return [line.strip() for line in text.splitlines() if line.strip()]
