"""`rca login`."""

from typing import TYPE_CHECKING

import click

from rc_analytics.cli.console import say
from rc_analytics.render.document import visible

if TYPE_CHECKING:
    from rc_analytics.sharing.messages import DeviceCode


@click.command("login")
@click.argument("url", required=False)
@click.option("--api-url", metavar="URL", help="The same as URL.")
def command(url: str | None, api_url: str | None) -> None:
    """Get a token for the server at URL, by approving this machine in a signed-in browser.

    \b
    Example:
      rca login http://127.0.0.1:8787
    """
    from rc_analytics.sharing.client import login

    def ask(code: "DeviceCode") -> None:
        say(visible(f"In a browser that is signed in, open {code.verification_uri_complete}"))
        say(visible(f"Approve it if it shows the code {code.user_code}. Waiting…"))

    if url and api_url:
        raise click.UsageError("give the address once")
    say(f"Logged in to {login(url or api_url, ask)}")
