"""Finding the answer in a longer text. Each rule gives null where there is none."""

import json
import re
from functools import cache, partial, reduce

import polars as pl

from rc_analytics.errors import InputError, quoted
from rc_analytics.metrics.metric import Extractor
from rc_analytics.metrics.numbers import GROUPED, canonical, respelled

MAX_BRACE_DEPTH = 12
MAX_FALSE_STARTS = 1_000

_MARK = "\ufdd0"  # a noncharacter, which Unicode keeps for such uses


@cache
def extractor(rule: str) -> Extractor:
    if rule in RULES:
        return RULES[rule]
    if re.fullmatch(r"\w*", rule):
        fix = f"choose one of {', '.join(RULES)}, or write a regular expression with a group"
        raise InputError("extract", f"there is no rule called {quoted(rule)}", fix)
    refuse_bad_pattern(rule, "extract")
    return partial(last_match, pattern=rule)


@cache
def implied_extractor(rule: str) -> Extractor | None:
    """How to read a reference that has no rule of its own, given the outputs' rule.

    It stays whole unless it is plainly written as a reply is: `2x + 1` is not the number 1.
    """

    def read(text: pl.Expr) -> pl.Expr:
        if rule == "number":
            return text.map_batches(canonical, pl.String, is_elementwise=True).fill_null(text)
        found = extractor(rule)(text)
        if rule not in RULES:  # only where the words round the group are there too
            found = pl.when(found != last_match(text, rule, whole=True)).then(found)
        return found.fill_null(text)

    return None if rule == "json" else read


def refuse_bad_pattern(pattern: str, place: str) -> None:
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"(?m)^error: (.*)", str(error))
        problem = f"{quoted(pattern)} is no regular expression ({cause[1] if cause else 'too big'})"
        fix = "correct it; in place of look-around, put a group round the part that you want"
        raise InputError(place, problem, fix) from None


def last_match(text: pl.Expr, pattern: str, *, whole: bool = False) -> pl.Expr:
    """The first group of the last match, or all of it if there is no group."""
    has_group = not whole and pl.Series([""]).str.extract_groups(pattern).struct.fields
    marked = text.str.replace_all(_MARK, "", literal=True).str.replace_all(
        pattern, f"{_MARK}${{{1 if has_group else 0}}}{_MARK}"
    )
    found = marked.str.split(_MARK).list.get(-2, null_on_oob=True)
    return found.str.strip_chars().replace("", None)


# Digits with all that joins them, so that no part of `1,5`, `3:30`, `2 1/2` or `10^3` is taken for
# the whole.
_JOINED = r"[.,:/][0-9]+| [0-9]+/[0-9]+|\^\{?-?[0-9]+"
_DIGITS = rf"[0-9]+(?:{_JOINED})*(?:[eE][-+]?[0-9]+)?"
_UNIT_POWER = r"(\p{L}\}?)\^\{?-?[0-9]+\}?"
_LAST_RUN = r"[\w)\]]?(?:[-+.,:/\\\p{Sc}0-9eE'^{]|[0-9] )*[0-9][^0-9]*$"
# After a letter, digit or bracket, as in `16-3`, a hyphen is no sign.
_LAST_NUMBER = rf"(?:[0-9A-Za-z)\]]-|\p{{L}}\.+|\.\.+|^|[^0-9])??(-?\\?\p{{Sc}}?-?\.?{_DIGITS})$"
_LAST_GROUPED = rf"(?:^|[^0-9.,:/])(-?\p{{Sc}}?{GROUPED}(?:[.,][0-9]+)?)$"


def number(text: pl.Expr) -> pl.Expr:
    """The last number, spelled plainly if it has only one reading."""

    def last(texts: pl.Series) -> pl.Series:
        # Searching backwards from the end, and only then for the number's start, is far quicker.
        spelled = respelled(texts).str.replace_all(_UNIT_POWER, "${1}")
        run = spelled.str.extract(_LAST_RUN, 0).str.replace(r"[^0-9]+$", "")
        found = run.str.extract(_LAST_GROUPED).fill_null(run.str.extract(_LAST_NUMBER))
        return canonical(found).fill_null(found)

    return text.map_batches(last, pl.String, is_elementwise=True)


_OPEN, _CLOSE = r"(?:[\s*_`$\"'(\[{\uff08]|\\(?:boxed|text|textbf|mathrm))*", r"[*_`$\"')\]}\uff09]"
_SUBJECT = r"answer|(?:correct|best|right) (?:option|choice)"
_VERB = r" is| would be|[\s*_]*[:=>\uff1a-]"
_CUE = rf"(?i:(?:{_SUBJECT})[*_\"]*(?:{_VERB})|\bI (?:choose|pick|select)|答案[是为]?|答えは)"
_ANNOUNCED = (
    rf"{_CUE}[\s*_]*[:\uff1a-]?{_OPEN}(?i:option |choice )?{_OPEN}("
    # A hedge, which is thrown out below.
    rf"[A-J]{_CLOSE}*(?:,| or| and|/) ?{_OPEN}(?:[A-HJ]\b|I(?:[^\w\s'\u2019]|$))"
    rf"|[B-HJ](?:[_\p{{Han}}\p{{Hiragana}}]|[^\w'\u2019-]|['-]\B|$)"
    rf"|[AI](?: (?:because|since|as) |[_\p{{Han}}\p{{Hiragana}}]|[^\w\s'\u2019]|[ \t\r]*(?:\n|$))"
    rf"|[a-j](?:{_CLOSE}|\.?[ \t\r]*(?:\n|$)))"
)
_ALONE = rf"^{_OPEN}(?i:(?:answer|option|choice) )?{_OPEN}([A-Ja-j])(?:{_CLOSE}|[.:\s])*$"
_LEADING = rf"^{_OPEN}(?:Option )?([A-J])(?:{_CLOSE}|[.:]\s|\r?\n| is (?:the )?correct)"


def choice(text: pl.Expr) -> pl.Expr:
    """The letter, A to J, that the text settles on. Naming several is no answer."""
    bracketed = text.str.extract_all(r"\([A-J]\)").list.unique()
    is_listing = text.str.count_matches(rf"(?m)^{_OPEN}[A-J][).:]") > 1
    found = pl.coalesce(
        text.str.extract(_ALONE),
        last_match(text, _ANNOUNCED),
        last_match(text, rf"\\boxed{_OPEN}([A-J]){_CLOSE}"),
        pl.when(~is_listing & (bracketed.list.len() < 2)).then(
            pl.coalesce(
                text.str.extract(_LEADING),
                bracketed.list.first().str.slice(1, 1),
            )
        ),
    )
    return found.str.extract(r"^([A-Za-z])[^A-J]*$").str.to_uppercase()


def boxed(text: pl.Expr) -> pl.Expr:
    r"""What the last `\boxed{…}` holds."""
    flat = r"[^{}\\]|\\(?s:.)"
    nested = reduce(
        lambda inner, _: rf"(?:{flat}|\{{{inner}\}})*", range(MAX_BRACE_DEPTH), f"(?:{flat})*"
    )
    return last_match(text, rf"\\(?:boxed|fbox)\s*\{{({nested})\}}")


def json_value(text: pl.Expr) -> pl.Expr:
    """The JSON that the text is, or else that in its last code fence, or else in its prose."""
    return text.map_elements(_json_in, pl.String)


_FENCE = re.compile(r"```(?i:json)?(.*?)```", re.DOTALL)
_START = re.compile(r"""\{\s*(?:["'}]|\w+:)|\[\s*[-\d"\[\]{tfn]""")
_scan = json.JSONDecoder(parse_int=str, parse_constant=int).raw_decode  # `int` refuses NaN


def _json_in(text: str) -> str | None:
    for whole in map(str.strip, [text, *reversed(_FENCE.findall(text))]):
        if _end_of_value(whole, 0) == len(whole):
            return whole
    values, position, false_starts = [], 0, 0
    while false_starts < MAX_FALSE_STARTS and (found := _START.search(text, position)):
        start = found.start()
        if end := _end_of_value(text, start):
            values.append(text[start:end])
        false_starts += not end
        position = end or _end_of_brackets(text, start)  # a part of a broken value is no answer
    # An object is preferred, since prose has brackets of its own, such as the citation [1].
    return max(reversed(values), key=lambda value: "{" in value, default=None)


def _end_of_value(text: str, start: int) -> int | None:
    try:
        return _scan(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for bracket in re.compile(r"[\[\]{}]").finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if not depth:
            return bracket.end()
    return len(text)


RULES: dict[str, Extractor] = {
    "json": json_value,
    "number": number,
    "choice": choice,
    "boxed": boxed,
}
