import asyncio

import pytest

from rc_analytics import redteam
from tests.redteam.agents import SMALL


class Flow:
    """The client's methods, to be called from ordinary code."""

    def __init__(self, **options):
        self.client = redteam.Client(**options)

    def __getattr__(self, name):
        return lambda *given, **named: asyncio.run(getattr(self.client, name)(*given, **named))

    def new(self, spec=SMALL, **changes):
        return self.generate_test(generate_kwargs=spec | changes)

    def whole(self, llm, spec=SMALL, **options):
        return self.generate_and_run_test(generate_kwargs=spec, llm=llm, **options)


@pytest.fixture
def flow_with(here):
    return Flow


@pytest.fixture
def flow(here):
    return Flow()
