"""What a metric is, and the signature that says when two scores can be compared."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from rc_analytics.documents import convert

# Why an answered item has no score. The reason decides who bears the loss.
NO_REFERENCE = "no_reference"
UNUSABLE_REFERENCE = "unusable_reference"
MALFORMED_OUTPUT = "malformed_output"
MISSING_SCORE = "missing_score"
INVALID_SCORE = "invalid_score"

LEFT_OUT = (NO_REFERENCE, UNUSABLE_REFERENCE)
"""The item cannot be graded for anyone, so it is no part of a ranking mean."""
MISSED = (MALFORMED_OUTPUT,)
"""The candidate's own fault, so a miss. Any other reason leaves the score unknown."""


class Signature(msgspec.Struct, frozen=True):
    name: str
    options: dict[str, Any] = {}
    version: int = 1

    def __str__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return f"{self.name}({options})" if options else self.name


@dataclass(frozen=True)
class ReferenceRule:
    """References that a metric refuses outright, where it would otherwise leave them ungraded."""

    accepts: Callable[[pl.Expr], pl.Expr]
    problem: str
    fix: str


@dataclass(frozen=True)
class Metric:
    """A named way to score one output, from 0 to 1, higher being better.

    `function` takes an expression for each column that its positional parameters name, and its
    options as annotated keywords. It returns an elementwise expression: the score, or a struct of
    `score`, `reason` (why there is none) and any counts to keep. Null means no score.

    Raise `version` whenever a score would change: older evidence is then scored again.
    """

    name: str
    function: Callable[..., pl.Expr]
    version: int = 1
    references: ReferenceRule | None = None
    zero_kind: Callable[[pl.Expr, pl.Expr], pl.Expr] | None = None
    """Names the failure kind of a zero from the output and reference; by default `scored_zero`."""

    def configure(self, options: Mapping[str, Any]) -> "Scorer":
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        columns = [pl.col(p.name) for p in parameters if p.kind is not p.KEYWORD_ONLY]
        declared = msgspec.defstruct(
            "Options", map(_field, keywords), kw_only=True, forbid_unknown_fields=True
        )
        names = ", ".join(p.name for p in keywords)
        fix = f"its options are {names}" if names else "it takes no options"
        place = f"metric {self.name}"
        chosen = convert(options, declared, place, fix=fix, code="invalid_input")
        signature = Signature(self.name, msgspec.to_builtins(chosen), self.version)
        return Scorer(signature, self.function(*columns, **msgspec.structs.asdict(chosen)), self)


@dataclass(frozen=True, eq=False)
class Scorer:
    """A metric with its options settled."""

    signature: Signature
    expression: pl.Expr
    metric: Metric | None = None
    """None where the expression only repeats stored scores."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.expression.meta.root_names()))


def _field(parameter: inspect.Parameter) -> tuple[str, Any, Any]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
    return parameter.name, kind, default
