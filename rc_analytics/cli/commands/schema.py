"""`rca schema`."""

import json

import click

from rc_analytics.cli.console import say


@click.command("schema")
@click.argument("document", type=click.Choice(["policy", "request"]))
def command(document: str) -> None:
    """Print the JSON Schema of a policy or a score request.

    An editor uses it to complete keys and to mark mistakes.

    \b
    Example:
      rca schema policy > policy.schema.json
    """
    from rc_analytics.gate.schemas import json_schema

    say(json.dumps(json_schema(document), indent=2))
