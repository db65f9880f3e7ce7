import json
from pathlib import Path

import pytest

import rc_analytics as rc
from tests.support import policy

KEY = "fake-canary-123"


def result(ticket="refund", **fields):
    return {
        "provider": {"id": "acme:small", "label": ""},
        "prompt": {"raw": f"Route {ticket}", "label": "Route {{ticket}}"},
        "testCase": {
            "vars": {"ticket": ticket},
            "assert": [{"type": "equals", "value": "billing"}],
        },
        "response": {"output": "billing"},
        "success": True,
        **fields,
    }


def imported(results, stats=None, **config):
    document = {"results": {"results": results, "stats": stats or {}}, "config": config}
    Path("results.json").write_text(json.dumps(document))
    return rc.import_log("promptfoo", "results.json")


_FAILED = {"success": False, "error": "why"}


@pytest.mark.parametrize(
    ("fields", "status", "quality"),
    [
        pytest.param({}, "scored", 1, id="pass"),
        pytest.param(_FAILED | {"failureReason": 1}, "scored", 0, id="assertion-is-no-error"),
        pytest.param(_FAILED, "scored", 0, id="nor-in-older-versions"),
        pytest.param(_FAILED | {"failureReason": 2}, "error", None, id="error"),
        pytest.param(_FAILED | {"response": {"error": "429"}}, "error", None, id="older-error"),
        pytest.param(_FAILED | {"response": None}, "error", None, id="no-response"),
        pytest.param(
            _FAILED
            | {"gradingResult": {"componentResults": [{"metadata": {"graderError": True}}]}},
            "ungraded",
            None,
            id="a-broken-grader-is-no-zero",
        ),
    ],
)
def test_outcomes(here, fields, status, quality):
    receipts = imported([result(**fields)]).receipts.collect()
    assert receipts.select("status", "quality").rows() == [(status, quality)]


@pytest.mark.parametrize(
    ("response", "measures"),
    [
        pytest.param({"cost": 0.5, "tokenUsage": {"prompt": 9}}, (0.5, 40, 9), id="known"),
        pytest.param({}, (None, 40, None), id="a-default-cost-of-0-is-unknown"),
        pytest.param({"cached": True, "cost": 0}, (None, None, None), id="cached"),
    ],
)
def test_measures(here, response, measures):
    evidence = imported([result(response={"output": "x", **response}, cost=0, latencyMs=40)])
    columns = ["cost_usd", "latency_ms", "input_tokens"]
    assert evidence.receipts.select(columns).collect().rows() == [measures]


@pytest.mark.parametrize(
    ("tickets", "items", "passes"),
    [
        pytest.param("aabb", 2, 2, id="repeat"),
        pytest.param("aab", 3, 1, id="a-test-listed-twice"),
    ],
)
def test_repeats(here, tickets, items, passes):
    evidence = imported([result(ticket, testIdx=n) for n, ticket in enumerate(tickets)])
    assert (evidence.item_count, evidence.receipt_count) == (items, items * passes)


def test_reordered_tests_are_the_same_task(here):
    base = imported([result("a"), result("b")], description="first try")
    head = imported([result("b", success=False), result("a")])
    decision = rc.check(head, policy(quality={"maximum_regression": 0}), baseline=base)
    assert (decision.status, decision.evidence_issues) == ("fail", [])
    assert imported([result("c")]).experiment_id != base.experiment_id


def test_one_provider_twice_with_other_settings(here):
    providers = [{"id": "acme:small", "config": {"temperature": t}} for t in (0, 1)]
    roster = imported([result(promptIdx=1), result(promptIdx=0)], providers=providers).roster
    assert {name: c.configuration.params for name, c in roster.items()} == {
        "acme:small": {"temperature": 0},
        "acme:small-2": {"temperature": 1},
    }


def test_no_credential_or_address_reaches_the_evidence(here):
    address = f"https://user:{KEY}@inner.example/chat?key={KEY}"
    settings = {"headers": {"Authorization": f"Bearer {KEY}"}, "apiHost": "inner.example"}
    failed = result(
        provider={"id": address},
        testCase={"vars": {"apiKey": KEY}},
        response={"output": f"you sent {KEY}"},
        failureReason=2,
        error=f"401: {KEY} is wrong; ENOTFOUND inner.example",
    )
    evidence = imported([failed], providers=[{"id": address, "config": settings}])
    rc.write_evidence_json(evidence, "run.json")
    text = Path("run.json").read_text()
    assert "401: [hidden] is wrong" in text
    assert KEY not in text
    assert "inner.example" not in text


@pytest.mark.parametrize(
    ("fields", "detail"),
    [({"stats": {"successes": 3}}, "1 of 3 samples"), ({"tests": [{}, {}]}, "1 of 2 tests")],
)
def test_an_excerpt(here, fields, detail):
    (flaw,) = imported([result()], **fields).manifest.flaws
    assert flaw.code == "incomplete_run"
    assert detail in flaw.detail
