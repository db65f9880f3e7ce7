"""Whisper's English normaliser, a column at a time.

whisper-normalizer says what the result is, and takes some sixty passes in Python over each text.
Here its tables are applied by polars, and it is asked only about each distinct character and each
distinct phrase that could be a number. A text in which the two regular expression engines could see
other words or spaces goes to it whole.
"""

from functools import cache
from typing import Any

import polars as pl

from rc_analytics.metrics.processes import rewritten
from rc_analytics.metrics.tokens import replaced

_UNUSUAL = r"[^\t\n\r -~¢£€°\u00C0-\u012F\u0131-\u017F\u2010-\u2027]"
_ASIDES = (r"[<\[][^>\]]*[>\]]", r"\([^)]+\)")
_OF_AMOUNTS = ".%$¢€£"
_BESIDE_NUMBERS = ("a", "half", "st", "nd", "rd", "th", "s")


def english(texts: pl.Series) -> pl.Series:
    """The words of each text, as the library gives them."""
    distinct = texts.unique()
    is_unusual = distinct.str.contains(_UNUSUAL)
    usual, unusual = distinct.filter(~is_unusual), distinct.filter(is_unusual)
    whole = rewritten(_each_whole, unusual)
    words = _respelled(_in_figures(_without_symbols(_written_out(usual))))
    return texts.replace(pl.concat([usual, unusual]), pl.concat([words, whole]))


@cache
def _library() -> Any:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def _each_whole(texts: list[str]) -> list[str]:
    return list(map(_library(), texts))


def _written_out(texts: pl.Series) -> pl.Series:
    """Lower case, with no aside, filler, contraction, title or full stop."""
    rules = {
        **dict.fromkeys([*_ASIDES, _library().ignore_patterns], ""),
        r"\s+'": "'",
        **_library().replacers,
        r"(\d),(\d)": "${1}${2}",
        r"\.([^0-9]|$)": " ${1}",
    }
    return replaced(texts.str.to_lowercase(), rules)


def _without_symbols(texts: pl.Series) -> pl.Series:
    from whisper_normalizer.basic import remove_symbols_and_diacritics

    marks = texts.str.extract_all("[^a-z0-9 ]").explode().drop_nulls().unique()
    plain = {mark: remove_symbols_and_diacritics(mark, keep=_OF_AMOUNTS) for mark in marks}
    return texts.str.replace_many(plain) if plain else texts


def _in_figures(texts: pl.Series) -> pl.Series:
    """Numbers as digits. Any other word ends a number, so each run of such words is read alone."""
    numbers = _library().standardize_numbers
    word = "|".join([*sorted(numbers.words), *_BESIDE_NUMBERS, r"\S*[^a-z ]\S*"])

    def read(pieces: pl.Series) -> pl.Series:
        runs = pieces.filter(pieces.str.starts_with("\t")).unique()
        figures = [numbers(f"x {run}").removeprefix("x") for run in runs]
        return pieces.replace(runs, _padded(pl.Series(figures, dtype=pl.String)))

    texts = texts.str.replace(r"^(\s*\band\s+a\s+half\b)+", "")  # dropped, where no word leads
    pieces = _padded(texts).str.replace_all(f"(?: +(?:{word}) )+", "\n\t${0}\n").str.split("\n")
    each = pl.element().map_batches(read, pl.String, is_elementwise=True)
    return pieces.list.eval(each).list.join("")


def _respelled(texts: pl.Series) -> pl.Series:
    """Padded words in American spelling, with no sign of an amount that stands beside no digit."""
    spellings = {
        f" {old} ": f" {new} "
        for old, new in _library().standardize_spellings.mapping.items()
        if " " not in old
    }
    words = texts.str.replace_many(spellings).str.strip_chars()
    bare = words.str.replace_all("[.$¢€£]([^0-9])", " ${1}")
    return bare.str.replace_all("([^0-9])%", "${1} ")


def _padded(texts: pl.Series) -> pl.Series:
    """Each word between spaces of its own, so that the matches of neighbours do not overlap."""
    return " " + texts.str.replace_many([" ", "\t", "\n", "\r"], ["  "]) + " "
