"""SQL to run over evidence: a user's own, or a named query from `sql/`.

A named query opens with comments. The first line says what it gives, and each line such as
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
    parameters: Mapping[str, str] = field(default_factory=dict)
    """What each declared parameter means."""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: "str | Query") -> "Query":
        """The named query that one word stands for. Anything longer is SQL."""
        if isinstance(given, Query):
            return given
        if not re.fullmatch(r"[\w.-]+", given):
            return cls(given)
        name = given.removesuffix(".sql").replace("-", "_")
        if name not in named_queries():
            fix = f"write a SELECT, or choose one of {', '.join(named_queries())}"
            raise InputError("query", f"there is no query called {quoted(given)}", fix)
        return named_queries()[name]

    def mentions(self, word: str) -> bool:
        return bool(re.search(rf"\b{word}\b", self.text, re.IGNORECASE))


@cache
def named_queries() -> dict[str, Query]:
    from importlib.resources import files

    texts = {
        file.name.removesuffix(".sql"): file.read_text("utf-8")
        for file in files("rc_analytics.sql").iterdir()
        if file.name.endswith(".sql")
    }
    return {name: _declared(name, texts) for name in sorted(texts)}


def _declared(name: str, texts: Mapping[str, str]) -> Query:
    text = texts[name]
    declarations = _DECLARATION.findall(text)
    return Query(
        _INCLUSION.sub(lambda found: indent(texts[found[1]].rstrip(), "    "), text),
        name,
        summary=text.splitlines()[0].removeprefix("-- "),
        parameters={parameter: meaning for parameter, _, meaning in declarations},
        defaults={parameter: json.loads(value) for parameter, value, _ in declarations if value},
    )
