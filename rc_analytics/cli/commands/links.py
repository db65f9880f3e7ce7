"""`rca links`."""

from datetime import timedelta
from typing import TYPE_CHECKING

import click
import msgspec

from rc_analytics.cli.console import format_option, say, show
from rc_analytics.cli.sharing import expires_option, publish_anyway_option
from rc_analytics.render.document import visible

if TYPE_CHECKING:
    from rc_analytics.sharing.client import RemoteLinks
    from rc_analytics.sharing.grants import Links

_on_a_server = click.option("--api-url", metavar="URL", help="Ask this server, not the store here.")


@click.group("links")
def command() -> None:
    """Make, list and revoke proof links, each of which opens one run with no login.

    \b
    Example:
      rca links create latest --expires 30d
    """


@command.command("create")
@click.argument("run_id", metavar="ID")
@expires_option
@publish_anyway_option
@_on_a_server
def create(
    run_id: str, expires_in: timedelta | None, publish_anyway: bool, api_url: str | None
) -> None:
    """Print a new link to a run and its receipts. It cannot be shown again.

    \b
    Example:
      rca links create latest --expires 30d
    """
    from rc_analytics.evidence.store import Store
    from rc_analytics.sharing.grants import link_address, required_served_url
    from rc_analytics.sharing.remote import origin

    url = origin(api_url) if api_url else required_served_url(Store())
    link, secret = _links(api_url).create(run_id, expires_in, publish_anyway=publish_anyway)
    say(visible(link_address(url, secret)))
    say(visible(f"This is link {link.id}, to run {link.run_id}."), to_stderr=True)


@command.command("list")
@_on_a_server
@format_option()
def list_links(api_url: str | None, style: str) -> None:
    """List the links in force.

    \b
    Example:
      rca links list
    """
    from rc_analytics.render.sharing import links_report

    links = _links(api_url).all()
    show(style, lambda: links_report(links), lambda: msgspec.to_builtins(links))


@command.command("revoke")
@click.argument("link", metavar="LINK")
@_on_a_server
def revoke(link: str, api_url: str | None) -> None:
    """End a link at once. LINK is its id, or the link itself.

    \b
    Example:
      rca links revoke 3f1c9a7be210
    """
    from rc_analytics.sharing.grants import grant_id

    _links(api_url).revoke(link_id := grant_id(link))
    say(f"Link {link_id} is revoked.")


def _links(api_url: str | None) -> "Links | RemoteLinks":
    from rc_analytics.sharing.client import RemoteLinks
    from rc_analytics.sharing.grants import Links
    from rc_analytics.sharing.remote import Remote

    return RemoteLinks(Remote.signed_in(api_url)) if api_url else Links()
