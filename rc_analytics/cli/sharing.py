"""The options that the commands for a server share."""

import re
from datetime import timedelta
from typing import Any

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _lifetime(_context: click.Context, _option: Any, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([1-9][0-9]{0,6})([smhdw])", text.strip()):
        return timedelta(**{_UNITS[match[2]]: int(match[1])})
    raise click.BadParameter("give a whole number and one of s, m, h, d or w, as in 30d")


expires_option = click.option(
    "--expires",
    "expires_in",
    metavar="TIME",
    callback=_lifetime,
    help="How long it lasts, as in 12h or 30d (default: until it is revoked).",
)
publish_anyway_option = click.option(
    "--publish-anyway", is_flag=True, help="Make the link even if the evidence has flaws."
)
