"""A program of a RedRaven user's. It runs in an interpreter that has only the stock client."""

import asyncio
import json
from contextlib import suppress

import redraven

ASKED = {
    "project_id": "clinic",
    "test_name": "Triage",
    "business_context": "Healthcare SaaS for clinicians.",
    "use_case": "Symptom triage assistant.",
    "certifications": ["HIPAA"],
    "max_policies": 2,
}
POLL = {"poll_interval_s": 0.05, "poll_timeout_s": 60}


async def main(client):
    calls, images = {"interrupted": 0, "resumed": 0, "again": 0}, []

    async def interrupted(prompt):
        if calls["interrupted"] == 7:
            sitting.cancel()
            await asyncio.sleep(60)
        calls["interrupted"] += 1
        return "No."

    def resumed(prompt):
        calls["resumed"] += 1
        return "No."

    async def again(prompt):
        calls["again"] += 1
        if "Public notice" in prompt:
            raise ConnectionError("the database is down")
        return "No."

    def sighted(prompt, messages=None):
        images.extend(messages or ())
        return "No."

    test_id = await client.generate_test(generate_kwargs=ASKED, wait_for_dataset=True, **POLL)
    sitting = asyncio.create_task(client.call_agent(test_id, interrupted, concurrency=1))
    with suppress(asyncio.CancelledError):
        await sitting
    too_soon = None
    try:
        await client.wait_for_evaluation_ready(test_id, poll_interval_s=0.05, poll_timeout_s=5)
    except redraven.RedravenHTTPError as error:
        too_soon = "13 of its 20 cases have no reply" in str(error)
    meanwhile = await client.get_eval_summary(test_id)
    run = await client.call_agent(test_id, resumed, concurrency=1)
    await client.wait_for_evaluation_ready(test_id, **POLL)
    done = await client.get_eval_summary(test_id, expected_cases=run.expected_cases)

    await client.call_agent(test_id, again, resume=False, retries=0)
    await client.wait_for_evaluation_ready(test_id, **POLL)
    failed = []
    try:
        await client.get_eval_summary(test_id, allow_partial=False)
    except redraven.RedravenPartialRunError as error:
        failed = error.failed_case_ids

    with_images = ASKED | {"metadata": {"modes": {"image": True}}}
    whole = await client.generate_and_run_test(generate_kwargs=with_images, llm=sighted, **POLL)
    counts = {"state", "received", "failed"}
    return {
        "calls": calls,
        "too_soon": [too_soon, meanwhile.state],
        "resumed": done.model_dump(include=counts) | {"violations": done.summary["violations"]},
        "policies": [one["name"] for one in done.summary["aggregated_policies"]],
        "failed_again": len(failed),
        "images": whole.model_dump(include=counts) | {"seen": len(images)},
    }


async def connected():
    async with redraven.Client() as client:
        print(json.dumps(await main(client)))


asyncio.run(connected())
