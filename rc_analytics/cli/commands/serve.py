"""`rca serve`."""

import click
from click import option

from rc_analytics.cli.console import say

_MIB = click.IntRange(1, 1 << 30)
_GB = click.FloatRange(0, 1e6, min_open=True)


@click.command("serve")
@option("--host", default="127.0.0.1", help="The address to listen on (default 127.0.0.1).")
@option("--port", type=click.IntRange(0, 65_535), default=8787, help="Default 8787; 0 is any.")
@option("--url", metavar="URL", help="The address that others use, as through a proxy.")
@option("--max-upload", type=_MIB, metavar="MIB", help="The largest upload (default 4096).")
@option("--max-unpacked", type=_MIB, metavar="MIB", help="The most it may hold (default 16384).")
@option("--memory", type=_GB, default=8.0, metavar="GB", help="To check an upload (default 8).")
def command(
    host: str,
    port: int,
    url: str | None,
    max_upload: int | None,
    max_unpacked: int | None,
    memory: float,
) -> None:
    """Serve the run store to browsers and to `rca push`, and print a link that signs you in.

    The store is RCA_HOME, or else .rca in this folder. All but proof links needs a token.

    \b
    Example:
      rca serve --port 8787
    """
    from rc_analytics.evidence.store import Store
    from rc_analytics.server.serving import serve
    from rc_analytics.sharing.messages import Limits

    def announce(address: str, sign_in: str) -> None:
        say(f"Serving {store.folder} at {address}\nSign in, once, at {sign_in}")

    store, given = Store(), {"upload_bytes": max_upload, "unpacked_bytes": max_unpacked}
    limits = Limits(**{name: mib << 20 for name, mib in given.items() if mib}, memory_gb=memory)
    serve(store, host=host, port=port, url=url, limits=limits, announce=announce)
