import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import pytest
from fastapi import FastAPI

from rc_analytics.evidence.store import Store
from rc_analytics.server.app import create_app
from rc_analytics.server.serving import server_of
from rc_analytics.sharing.grants import Tokens


@dataclass
class Live:
    url: str
    store: Store
    app: FastAPI
    token: str
    client: httpx2.Client
    """Sends the token."""
    stranger: httpx2.Client
    """Sends none."""


@contextmanager
def _serving(store, **options):
    app, token = create_app(store, **options), Tokens(store).create("tests")[1]
    server = server_of(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        plain = {"base_url": url, "timeout": 60, "trust_env": False}
        try:
            with (
                httpx2.Client(headers={"Authorization": f"Bearer {token}"}, **plain) as client,
                httpx2.Client(**plain) as stranger,
            ):
                yield Live(url, store, app, token, client, stranger)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def serving():
    """`with serving(store, **options) as live`: a loopback server in a thread."""
    return _serving


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A loopback server over a store that starts empty, shared by a module's tests."""
    with _serving(Store(tmp_path_factory.mktemp("store"))) as server:
        yield server
