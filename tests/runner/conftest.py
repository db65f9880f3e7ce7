from contextlib import ExitStack

import pytest

from tests.runner.experiments import echo
from tests.runner.servers import serving


@pytest.fixture
def serve(here, monkeypatch):
    """Starts a server with a script, as OpenAI and Groq, in an empty folder with its own store."""
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setenv("RCA_HOME", str(here / ".rca"))
    with ExitStack() as servers:

        def start(script=echo, providers=("openai", "groq")):
            server = servers.enter_context(serving(script))
            server.stand_in(monkeypatch, providers)
            return server

        yield start
