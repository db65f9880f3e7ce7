"""`rca logout`."""

import click

from rc_analytics.cli.console import say


@click.command("logout")
@click.argument("url", required=False)
def command(url: str | None) -> None:
    """Revoke and forget the token for URL, or for the server that `rca push` would use.

    \b
    Example:
      rca logout
    """
    from rc_analytics.sharing.client import logout

    address = logout(url)
    say(f"Logged out of {address}" if address else "There is no login to end.")
