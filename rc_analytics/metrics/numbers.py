"""Numbers as people write them."""

import sys
from typing import Annotated

import msgspec
import polars as pl

from rc_analytics.metrics.metric import Metric, batched, why_ungraded

Tolerance = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]

# Signs, spacing and markup that say nothing about the value.
_DRESSING = r"^[\s*`]*([-+]?)(?:\\?\p{Sc} ?)?|[\s*`]*(?:\\?[%\p{Sc}])?[*`]*[.\u3002]?[\s*`]*$"
GROUPED = r"[1-9][0-9]{0,2}(?:[ '][0-9]{3})+"
_LAKHS = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_WHOLE = rf"[0-9]+|{GROUPED}|[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+|{_LAKHS}"
_NUMBER = rf"^[-+]?(?:(?:(?:{_WHOLE})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+/[0-9]+)$"
_CANONICAL = r"^(?:0|-?[1-9][0-9]*|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9])$"
_SPELLINGS = (
    dict.fromkeys(["\N{MINUS SIGN}", "\N{EN DASH}", "\N{FULLWIDTH HYPHEN-MINUS}"], "-")
    | dict.fromkeys(["{,}", r"\,", r",\!", "\N{NARROW NO-BREAK SPACE}", "\N{THIN SPACE}"], ",")
    | {chr(0xFF10 + digit): str(digit) for digit in range(10)}
    | {"\N{FULLWIDTH FULL STOP}": ".", "\N{NO-BREAK SPACE}": " "}
)
_FRACTION = r"\\[dt]?frac\{(-?[0-9]+)\}\{([0-9]+)\}"


def numeric(
    output: pl.Expr,
    reference: pl.Expr,
    *,
    tolerance: Tolerance = 0.0,
    relative_tolerance: Tolerance = 0.0,
) -> pl.Expr:
    """1 if both texts are the same number, or within either tolerance. `$1,000.00` is 1000."""
    got, wanted = pl.col("got"), pl.col("wanted")
    a, b = pl.col("a"), pl.col("b")
    # A float cannot tell long integers apart, and puts 1.1 a little more than 0.1 away from 1.
    whole_gap = (got.cast(pl.Int128, strict=False) - wanted.cast(pl.Int128, strict=False)).abs()
    noise = 2 * sys.float_info.epsilon * pl.max_horizontal(a.abs(), b.abs())
    gap = pl.coalesce(whole_gap.cast(pl.Float64), (a - b).abs() - noise)
    is_near = gap <= pl.max_horizontal(tolerance, relative_tolerance * b.abs())
    if not tolerance and not relative_tolerance:
        is_near &= (got + wanted).str.contains("[e/]")

    def grade(outputs: pl.Series, references: pl.Series) -> pl.DataFrame:
        numbers = pl.DataFrame({"got": canonical(outputs), "wanted": canonical(references)})
        return numbers.with_columns(a=_value(got), b=_value(wanted)).select(
            score=(got == wanted) | is_near.fill_null(False), reason=why_ungraded(got, wanted)
        )

    return batched(grade, output, reference, reason=pl.String)


def respelled(texts: pl.Series) -> pl.Series:
    """The texts with typographic and LaTeX numbers in ASCII."""
    plain = texts.str.replace_many(_SPELLINGS)
    apart = plain.str.replace_all(r"([0-9])(\\[dt]?frac)", "${1} ${2}")  # 2 1/2 is not 21/2
    return apart.str.replace_all(_FRACTION, "${1}/${2}")


def canonical(texts: pl.Series) -> pl.Series:
    """Each number in one spelling. Null for any other text, `1,5` and `1.000,50` among them."""
    rows = (~texts.str.contains(_CANONICAL)).arg_true()
    bare = respelled(texts[rows]).str.replace_all(_DRESSING, "${1}")
    plain = (
        bare.set(~bare.str.contains(_NUMBER), None)
        .str.to_lowercase()
        .str.replace_all("[, ']", "")
        .str.strip_prefix("+")
        .str.replace(r"^(-?)0+([0-9])", "${1}${2}")
        .str.replace(r"^(-?)\.", "${1}0.")
        .str.replace(r"\.0+$|(\.[0-9]*[1-9])0+$", "${1}")
        .str.replace(r"^-0$", "0")
    )
    return texts.clone().scatter(rows, plain)


def _value(number: pl.Expr) -> pl.Expr:
    parts = number.str.split_exact("/", 1).struct
    above, below = (parts[side].cast(pl.Float64) for side in (0, 1))
    value = above / below.fill_null(1)
    return pl.when(value.is_finite()).then(value)


NUMERIC = Metric("numeric", numeric)
