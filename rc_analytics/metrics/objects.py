"""Metrics over JSON objects.

polars decodes JSON only to one known shape, and fails a whole column on one bad value. Replies
have any shape and are often broken, so each is parsed by msgspec, a batch at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec
import polars as pl

from rc_analytics.metrics.metric import MALFORMED_OUTPUT, Metric, ReferenceRule, why_ungraded

Object = dict[str, Any]

_COUNTS = pl.Schema(dict.fromkeys(["matched", "output_keys", "reference_keys"], pl.Int32))
_decode = msgspec.json.Decoder(dict).decode
_encode = msgspec.json.Encoder().encode


def json_field_accuracy(output: pl.Expr, reference: pl.Expr) -> pl.Expr:
    """The share of the reference's top-level keys whose value the output has, to 4 places."""
    wanted = pl.col("reference_keys")
    return _graded(output, reference, (pl.col("matched") / wanted).round(4), usable=wanted > 0)


def f1(output: pl.Expr, reference: pl.Expr) -> pl.Expr:
    """F1 over top-level keys and their values, so that invented keys cost as missing ones do."""
    keys = pl.col("output_keys") + pl.col("reference_keys")
    score = pl.when(keys == 0).then(1.0).otherwise(2 * pl.col("matched") / keys)
    return _graded(output, reference, score, usable=pl.col("reference_keys") >= 0)


def parse_object(text: str | None, colons: int | None = None) -> Object | None:
    """The object that `text` is, or None if it is anything else or repeats a key.

    `colons` is how many the text has, which polars counts faster than Python does.
    """
    if text is None:
        return None
    try:
        members: Object = _decode(text)
        is_flat = (colons or text.count(":")) <= len(members)
        return members if is_flat or not repeats_a_key(text, members) else None
    except (msgspec.DecodeError, RecursionError):
        return None


def repeats_a_key(text: str, parsed: Any) -> bool:
    """A repeated key is dropped in parsing, and its colon with it."""
    return text.count(":") > _encode(parsed).count(b":")


def same_value(one: Any, other: Any) -> bool:
    """JSON equality: 5 is 5.0 and key order is free, but true is not 1."""
    if one != other:
        return False
    if type(one) is dict:
        return all(same_value(value, other[key]) for key, value in one.items())
    if type(one) is list:
        return all(map(same_value, one, other))
    return (type(one) is bool) is (type(other) is bool)


def _graded(output: pl.Expr, reference: pl.Expr, score: pl.Expr, usable: pl.Expr) -> pl.Expr:
    reason = why_ungraded(pl.col("output_keys"), pl.when(usable).then(True), MALFORMED_OUTPUT)

    def grade(texts: Sequence[pl.Series]) -> pl.Series:
        return _count_keys(*texts).select(score=score, reason=reason).to_struct()

    graded = pl.Struct({"score": pl.Float64, "reason": pl.String})
    return pl.map_batches([output, reference], grade, graded, is_elementwise=True)


def _count_keys(outputs: pl.Series, references: pl.Series) -> pl.DataFrame:
    def parsed(texts: pl.Series) -> Iterator[Object | None]:
        colons = texts.str.count_matches(":", literal=True)
        return map(parse_object, texts.to_list(), colons.to_list())

    # Sorted, so that a reference is parsed once for all of its candidates.
    order = references.hash().arg_sort()
    lengths, distinct = references[order].rle().struct.unnest()
    wanted_each = chain.from_iterable(map(repeat, parsed(distinct), lengths.to_list()))
    counts: list[int | None] = []
    for got, wanted in zip(parsed(outputs[order]), wanted_each, strict=True):
        counts += (
            _matches(got, wanted) if got and wanted else 0,
            None if got is None else len(got),
            None if wanted is None else len(wanted),
        )
    columns = [counts[start :: len(_COUNTS)] for start in range(len(_COUNTS))]
    return pl.DataFrame(columns, _COUNTS, orient="col")[order.arg_sort()]


def _matches(got: Object, wanted: Object) -> int:
    count = 0
    try:
        for key, value in wanted.items():
            if key in got and (given := got[key]) == value:
                # Python's `==` is JSON's, unless it has let true stand for 1 somewhere.
                count += (
                    type(value) is str
                    or given is value
                    or type(given) is type(value) is float
                    or same_value(given, value)
                )
    except RecursionError:
        return 0
    return count


def _each(test: Callable[[str], bool]) -> Callable[[pl.Expr], pl.Expr]:
    return lambda texts: texts.map_elements(test, pl.Boolean)


_OBJECT_REFERENCES = ReferenceRule(
    accepts=_each(lambda text: text == "" or parse_object(text) is not None),
    problem="the reference is not a JSON object, which f1 needs",
    fix="write it as an object, or use exact_match or similarity for plain text",
)

JSON_FIELD_ACCURACY = Metric("json_field_accuracy", json_field_accuracy, wants_answer=False)
F1 = Metric("f1", f1, wants_answer=False, references=_OBJECT_REFERENCES)
