"""Calling an agent on a test's cases, through the scheduler and into a journal."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from msgspec.structs import replace

from rc_analytics.errors import InputError
from rc_analytics.redteam.agent import Agent, Llm
from rc_analytics.redteam.generation import refuse_known_secrets
from rc_analytics.redteam.identity import Snapshot
from rc_analytics.redteam.images import drawn
from rc_analytics.redteam.secrets import Secrets
from rc_analytics.redteam.stored import AgentRecord, PolicyTest
from rc_analytics.runner.journal import Journal, Result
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
        new = AgentRecord(uuid.uuid4().hex, revision or configuration.model, configuration, seal)
        known, self._snapshot = self._recognised(new)
        self._record = replace(known or new, identity=self._snapshot.identity())
        retry_errors = retry_errors and resume
        inherited = _inherited(test, new) if retry_errors and not known else []
        was_called = test.agent and test.agent.configuration == configuration
        self.is_changed = bool(resume and was_called and not (known or inherited))
        """It goes by the last agent's name, and is not the same."""
        folder = test.place("replies", self._record)
        with ExitStack() as undo:
            journal = undo.enter_context(Journal(folder, resume=resume, retry_errors=retry_errors))
            for result in inherited:
                journal.add(replace(result, reused=True))
            test.turn_to(self._record)
            self.scheduler = Scheduler(journal, limits, Prices())
            undo.pop_all()

    def _recognised(self, new: AgentRecord) -> tuple[AgentRecord | None, Snapshot]:
        """Which of the test's earlier agents this is, if any, and how it is before the calls."""
        test = self._test
        for old in test.agents():
            if old.identity and (old.configuration, old.seal) == (new.configuration, new.seal):
                now = (snapshot := self._agent.snapshot(old.identity.changing)).identity()
                is_close = now.loose == old.identity.loose
                if now == old.identity or (is_close and test.progress(test.replies(old)).missing):
                    return old, snapshot
        return None, self._agent.snapshot({})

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
        with self.scheduler.journal:
            if (learnt := self._snapshot.identity_after_calls()) != self._record.identity:
                self._test.keep_agent(replace(self._record, identity=learnt))


def _inherited(test: PolicyTest, mended: AgentRecord) -> list[Result]:
    """The last agent's replies, if some are lacking and this one is not declared to be another."""
    if test.agent is None or _declared(test.agent) != _declared(mended):
        return []
    answered = [result for result in test.replies().values() if result.reply]
    return answered if len(answered) < test.record.case_count else []


def _declared(agent: AgentRecord) -> tuple[str | None, ...]:
    own = agent.configuration
    model = None if own.provider == "python" else own.model  # a mended function may be renamed
    return own.provider, model, own.system_prompt, own.source_revision, agent.seal
