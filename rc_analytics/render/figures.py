"""Numbers and dates as people read them."""

import math
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal

UNKNOWN = "unknown"


def score(value: float | None) -> str:
    """Three places, or as many more as keep a near miss from reading as 1.000 or 0.000."""
    if value is None:
        return "n/a"
    places = next((n for n in range(3, 12) if (round(value, n) % 1 == 0) == (value % 1 == 0)), 12)
    return f"{value:.{places}f}"


def plain(value: float, digits: int = 6) -> str:
    """A number to some significant digits, never in exponent form and with no whole part lost."""
    digits = max(digits, len(str(int(abs(value)))))
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def dollars(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"${value:,.2f}" if value >= 1 else f"${plain(value, 3)}"


def milliseconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{plain(value, 3)} ms"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(rate: float | None) -> str:
    """One decimal, or as many more as keep a near miss from reading as 100.0% or 0.0%."""
    if rate is None:
        return "n/a"
    places = len(score(rate).partition(".")[2]) - 2
    return f"{100 * rate:.{places}f}%"


def signed(value: float | None) -> str:
    """Four places, or as many more as keep a small change from reading as none."""
    if value is None:
        return "n/a"
    return f"{value:+.{max(4, 1 - math.floor(math.log10(abs(value))))}f}" if value else "0"


def p_value(value: float | None, equals: str = "") -> str:
    if value is None:
        return "n/a"
    return "< 0.0001" if value < 0.0001 else equals + plain(value, 3)


def interval(
    bounds: tuple[float, float] | None, spell: Callable[[float], str] = "{:.3f}".format
) -> str:
    return " to ".join(map(spell, bounds)) if bounds else "n/a"


def date(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
