"""The score request: items, candidates and their outputs in one JSON document."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl

from rc_analytics.configuration import Configuration, NonBlank
from rc_analytics.documents import convert, parse_object, read_bytes, refuse_excess
from rc_analytics.errors import InputError, listing, quoted
from rc_analytics.evidence.evidence import Candidate
from rc_analytics.evidence.manifest import Fraction, Objective, Settings
from rc_analytics.files import PathLike, local_path
from rc_analytics.formats.source import Source

_NOT_EMPTY = msgspec.Meta(min_length=1)


class RequestItem(msgspec.Struct, forbid_unknown_fields=True):
    """One case. Without a reference, a metric that needs one leaves it ungraded."""

    item_id: NonBlank
    input: str = ""
    reference: str | None = None


class RequestOutput(msgspec.Struct, forbid_unknown_fields=True):
    """A candidate's output for one item, or the error that it gave instead."""

    item_id: NonBlank
    output: str | None = None
    error: str | None = None
    cost_usd: float | str | None = None
    latency_ms: float | str | None = None


class RequestCandidate(msgspec.Struct, forbid_unknown_fields=True):
    """One model or revision. `rca check` needs its configuration."""

    id: NonBlank
    label: str | None = None
    configuration: Configuration | None = None
    outputs: list[RequestOutput] = []


class Request(msgspec.Struct, forbid_unknown_fields=True):
    """Items, and each candidate's outputs for them, for `rca score`."""

    items: Annotated[list[RequestItem], _NOT_EMPTY]
    candidates: Annotated[list[RequestCandidate], _NOT_EMPTY]
    experiment_id: NonBlank | None = None
    name: str = ""
    quality_metric: str | dict[str, Any] = "similarity"
    quality_bar: Fraction | str = 0.0
    objective: Objective = "quality"


@dataclass(frozen=True)
class Submission:
    """Everything that the scorer needs, from a request or from any other source."""

    items: Sequence[Source]
    outputs: Sequence[Source]
    candidates: Sequence[Candidate] = ()
    """Declared ahead of their outputs. Others are taken from the outputs as they appear."""
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)
    metric: str | dict[str, Any] = "similarity"

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in (*self.items, *self.outputs) if source.path]


def read_request(given: PathLike | Mapping[str, Any]) -> Submission:
    if isinstance(given, Mapping):
        path, name, document = None, "request", given
        refuse_excess(document, name)
    else:
        path = local_path(given)
        name, document = str(path), parse_object(read_bytes(path), path)
    fix = "correct that field; a request has " + ", ".join(Request.__struct_fields__)
    request = convert(document, Request, name, fix=fix, code="invalid_input")
    ids = Counter(candidate.id for candidate in request.candidates)
    if repeated := [candidate_id for candidate_id, count in ids.items() if count > 1]:
        problem = f"the id {listing(repeated)} is repeated"
        raise InputError(f"{name}, candidates", problem, "give each candidate its own id")

    def source(field: str, rows: Sequence[msgspec.Struct], **fixed: str) -> Source:
        def batches() -> Iterator[pl.DataFrame]:
            if rows:
                yield _frame(rows).with_columns(**{key: pl.lit(v) for key, v in fixed.items()})

        return Source(name, batches, lambda row: f"{name}, {field}[{row}]", path, exact_ids=True)

    return Submission(
        items=[source("items", request.items)],
        outputs=[
            source(f"candidates[{number}].outputs", candidate.outputs, candidate_id=candidate.id)
            for number, candidate in enumerate(request.candidates)
        ],
        candidates=[Candidate(c.id, c.label, c.configuration) for c in request.candidates],
        settings=Settings(
            experiment_id=request.experiment_id,
            name=request.name,
            objective=request.objective,
            quality_bar=_bar(request.quality_bar, name),
        ),
        metric=request.quality_metric,
    )


def _bar(given: float | str, name: str) -> float:
    try:
        return float(msgspec.convert(given, Fraction, strict=False))
    except msgspec.ValidationError:
        problem = f"the bar cannot be {quoted(given)}"
        raise InputError(f"{name}, quality_bar", problem, "write a number from 0 to 1") from None


def _frame(rows: Sequence[msgspec.Struct]) -> pl.DataFrame:
    columns = zip(*map(msgspec.structs.astuple, rows), strict=True)
    # Not strict, because a number may be given as text in one row and as a number in the next.
    return pl.DataFrame(dict(zip(rows[0].__struct_fields__, columns, strict=True)), strict=False)
