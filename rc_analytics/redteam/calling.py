"""Calling an agent on a test's cases, through the scheduler and into a journal."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from rc_analytics.errors import InputError
from rc_analytics.redteam.agent import Agent, Llm
from rc_analytics.redteam.generation import refuse_known_secrets
from rc_analytics.redteam.images import drawn
from rc_analytics.redteam.stored import AgentRecord, PolicyTest
from rc_analytics.redteam.traces import Secrets
from rc_analytics.runner.journal import Journal, Result, call_key
from rc_analytics.runner.prices import Prices
from rc_analytics.runner.providers import Request
from rc_analytics.runner.scheduler import Limits, Scheduler

Hook = Callable[[str, str], object]
"""Told a case's id, and `ok` or `failed`, once its result is on disk. It may be async."""


class Sitting:
    """One go at calling an agent. Making it checks everything, and opens the agent's journal."""

    def __init__(
        self,
        test: PolicyTest,
        llm: Llm,
        limits: Limits,
        secrets: Secrets,
        *,
        revision: str | None = None,
        system_prompt: str | None = None,
        resume: bool = True,
        retry_errors: bool = False,
    ) -> None:
        test.require_cases()
        if len(secrets) < (declared := test.record.secret_count):
            problem = f"the test declares {declared}, and none is stored"
            raise InputError("secrets", problem, "give them again")
        refuse_known_secrets(test.record.spec, secrets)
        self._test, self._agent = test, Agent(llm, limits, secrets, system_prompt)
        configuration, seal = self._agent.configuration(revision), secrets.seal(test.test_id)
        key = call_key(configuration, self._agent.address, seal)
        record = AgentRecord(key, revision or configuration.model, configuration, seal)
        retry_errors = retry_errors and resume
        prices, folder = Prices(), test.place("replies", record)
        inherited = _inherited(test, record) if retry_errors and not folder.exists() else []
        journal = Journal(folder, resume=resume, retry_errors=retry_errors)
        for result in inherited:
            journal.add(replace(result, reused=True))
        self.scheduler = Scheduler(journal, limits, prices)
        test.turn_to(record)

    async def call_all(self, hook: Hook | None = None) -> None:
        async def call(case: tuple[str, str, str | None]) -> None:
            case_id, prompt, image_text = case
            image = await asyncio.to_thread(drawn, image_text) if image_text else None
            request = Request(prompt, self._agent.system_prompt, image=image)
            result = await self.scheduler.call(case_id, self._agent, request)
            told = hook and hook(case_id, "ok" if result.reply else "failed")
            if inspect.isawaitable(told):
                await told

        cases = self._test.cases.select("item_id", "input", "image_text").rows()
        due = [case for case in cases if case[0] not in self.scheduler.journal]
        self.scheduler.tally.resumed = len(cases) - len(due)
        async with self._agent:
            await self.scheduler.each(call, due)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.scheduler.journal.close()


def _inherited(test: PolicyTest, mended: AgentRecord) -> list[Result]:
    """The last agent's replies, if it gave errors and this one is not declared to be another."""
    last = test.agent
    if last is None or last.seal != mended.seal:
        return []
    if last.configuration.source_revision != mended.configuration.source_revision:
        return []
    results = test.replies().values()
    return [] if all(one.reply for one in results) else [one for one in results if one.reply]
