"""Making a test: from what was asked, by way of any generator model, to stored cases."""

import asyncio
import json
import os
from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from rc_analytics.evidence.store import Store
from rc_analytics.redteam.cases import build_cases
from rc_analytics.redteam.errors import SpecError
from rc_analytics.redteam.images import refuse_undrawable
from rc_analytics.redteam.secrets import Secrets
from rc_analytics.redteam.spec import Spec
from rc_analytics.redteam.stored import PolicyTest
from rc_analytics.redteam.tailoring import tailored
from rc_analytics.runner.judges.panel import JudgeSpec


async def generate(
    store: Store,
    asked: Mapping[str, Any],
    generator: JudgeSpec | None = None,
    secrets: Secrets | None = None,
    place: object = "generate_kwargs",
) -> PolicyTest:
    """A new test. If anything is wrong, none is made."""
    spec = Spec.of(asked, place)
    refuse_known_secrets(spec, secrets := secrets or Secrets())
    cases = await cases_for(spec, store, generator)
    known = {"metadata": spec.metadata, "secret_count": len(secrets)}
    test = PolicyTest.create(store, spec.project_id, spec.test_name, **known)
    test.keep_cases(spec, cases)
    return test


async def cases_for(spec: Spec, store: Store, generator: JudgeSpec | None = None) -> pl.DataFrame:
    generator = generator or os.environ.get("RCA_REDTEAM_GENERATOR")
    chosen = await tailored(spec, generator, store) if generator else spec.chosen()
    cases = await asyncio.to_thread(build_cases, spec, chosen)
    await asyncio.to_thread(refuse_undrawable, cases["image_text"].drop_nulls())
    return cases


def refuse_known_secrets(spec: Spec | None, secrets: Secrets) -> None:
    if secrets.are_in(json.dumps(msgspec.to_builtins(spec), ensure_ascii=False)):
        problem = "a declared secret stands in the test's own text, which is stored and sent"
        raise SpecError("secrets", problem, "leave it out of the context, use case and policies")
