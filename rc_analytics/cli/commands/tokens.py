"""`rca tokens`."""

from datetime import timedelta

import click
import msgspec

from rc_analytics.cli.console import format_option, say, show
from rc_analytics.cli.sharing import expires_option


@click.group("tokens")
def command() -> None:
    """Make, list and revoke the tokens of this store's server. Run it on the server's machine.

    \b
    Example:
      rca tokens create ci --expires 90d
    """


@command.command("create")
@click.argument("name")
@expires_option
def create(name: str, expires_in: timedelta | None) -> None:
    """Print a new token. It is stored hashed, so it cannot be shown again.

    \b
    Example:
      rca tokens create ci --expires 90d
    """
    from rc_analytics.sharing.grants import Tokens

    token, secret = Tokens().create(name, expires_in)
    say(secret)
    say(f"This is token {token.id}, and it is shown only once.", to_stderr=True)


@command.command("list")
@format_option()
def list_tokens(style: str) -> None:
    """List the tokens in force, browsers' sessions included.

    \b
    Example:
      rca tokens list
    """
    from rc_analytics.render.sharing import tokens_report
    from rc_analytics.sharing.grants import Tokens

    tokens = Tokens().all()
    show(style, lambda: tokens_report(tokens), lambda: msgspec.to_builtins(tokens))


@command.command("revoke")
@click.argument("token")
def revoke(token: str) -> None:
    """End a token at once. TOKEN is its id, or the token itself.

    \b
    Example:
      rca tokens revoke 3f1c9a7be210
    """
    from rc_analytics.sharing.grants import Tokens, grant_id

    Tokens().revoke(token_id := grant_id(token))
    say(f"Token {token_id} is revoked.")


@command.command("sign-in")
def sign_in() -> None:
    """Print a link that signs one browser in, within a day.

    \b
    Example:
      rca tokens sign-in
    """
    from rc_analytics.sharing.grants import SignInCodes, required_served_url

    codes = SignInCodes()
    say(codes.address(required_served_url(codes.store)))
