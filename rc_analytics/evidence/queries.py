"""SQL to run over evidence: a user's own, or a named query from `sql/`.

A query may open with comments. The first line says what it gives, and each line such as
`-- $limit = 20: the most rows` declares a parameter, with its default in JSON if it has one.
A line `-- include NAME` stands for the text of that other query.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from textwrap import indent
from typing import Any

from rc_analytics.errors import InputError, quoted

_DECLARATION = re.compile(r"^-- \$(\w+)(?: = (.+?))?: (.+)$", re.MULTILINE)
_INCLUSION = re.compile(r"^ *-- include (\w+)$", re.MULTILINE)


@dataclass(frozen=True)
class Query:
    text: str
    name: str = "query"
    summary: str = ""
    """Only a named query has one."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    """What each declared parameter means."""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: "str | Query") -> "Query":
        """The named query that one word stands for. Anything longer is SQL."""
        if isinstance(given, Query):
            return given
        if not re.fullmatch(r"[\w.-]+", given):
            return _declared("query", given)
        name = given.replace("-", "_")
        if name not in named_queries():
            fix = f"write a SELECT, or choose one of {', '.join(named_queries())}"
            raise InputError("query", f"there is no query called {quoted(given)}", fix)
        return named_queries()[name]

    def mentions(self, word: str) -> bool:
        return bool(re.search(rf"\b{word}\b", self.text, re.IGNORECASE))


def reusing(name: str) -> Query:
    """A named query that reads what it includes from a table, such as `confusion_rows`."""
    return Query(_INCLUSION.sub(r"from \1_rows", _texts()[name]), name)


@cache
def _texts() -> dict[str, str]:
    from importlib.resources import files

    return {
        file.name.removesuffix(".sql"): file.read_text("utf-8")
        for file in files("rc_analytics.sql").iterdir()
        if file.name.endswith(".sql")
    }


@cache
def named_queries() -> dict[str, Query]:
    texts = _texts()

    def whole(text: str) -> str:
        return _INCLUSION.sub(lambda found: indent(texts[found[1]].rstrip(), "    "), text)

    return {
        name: _declared(name, whole(text), summary=text.splitlines()[0].removeprefix("-- "))
        for name, text in sorted(texts.items())
    }


def _declared(name: str, text: str, summary: str = "") -> Query:
    declarations = _DECLARATION.findall(text)
    try:
        defaults = {parameter: json.loads(value) for parameter, value, _ in declarations if value}
    except ValueError as error:
        fix = 'write it as in `-- $label = "billing": what it means`'
        raise InputError(name, "a parameter's default is not JSON", fix, "invalid_sql") from error
    return Query(
        text,
        name,
        summary,
        parameters={parameter: meaning for parameter, _, meaning in declarations},
        defaults=defaults,
    )
