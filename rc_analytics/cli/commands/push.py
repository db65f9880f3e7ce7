"""`rca push`."""

from typing import Any

import click
from click import option

from rc_analytics.cli.console import say, working
from rc_analytics.cli.sharing import expires_option, publish_anyway_option
from rc_analytics.render.document import to_json, visible


@click.command("push")
@click.argument("source", metavar="EVIDENCE")
@option("--api-url", "url", metavar="URL", help="Default: RCA_API_URL, or the last login's server.")
@option("--no-receipts", is_flag=True, help="Send figures alone, and no case text, id or prompt.")
@option("--proof-link", is_flag=True, help="Also make a link that opens the run with no login.")
@expires_option
@publish_anyway_option
@option("--experiment", "--experiment-id", "experiment_id", metavar="ID", help="File it under ID.")
@option("--app-url", metavar="URL", help="Start the printed addresses with this.")
@option("--org", metavar="ID", help="RedCrown's flag. It has no effect: a server is one workspace.")
@option(
    "--format",
    "style",
    type=click.Choice(["text", "json"]),
    default="text",
    help="How to print it.",
)
def command(no_receipts: bool, org: str | None, style: str, **options: Any) -> None:
    """Send a run to your `rca serve`. Sending it again adds no run.

    EVIDENCE is a folder, a kept run's id, JSON evidence or an upload file.

    \b
    Example:
      rca push latest --proof-link --expires 30d
    """
    import msgspec

    from rc_analytics.render.sharing import pushed_lines
    from rc_analytics.sharing.client import push

    if org:
        say("--org has no effect: everyone with a token sees every run.", to_stderr=True)
    with working("Pushing"):
        pushed = push(receipts=not no_receipts, **options)
    if style == "json":
        return say(to_json(msgspec.to_builtins(pushed)))
    return say("\n".join(map(visible, pushed_lines(pushed))))
