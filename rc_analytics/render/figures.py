"""Numbers as people read them."""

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
