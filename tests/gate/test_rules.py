import pytest

from tests.runs import TIMEOUT, decide, rule, supplied
from tests.support import scored

UNSETTLED = ("indeterminate", None)


def calls(field, values):
    """A number is an answer's measurement. One in a list is an error's. None is unmeasured."""
    return [
        TIMEOUT | {field: value[0]} if isinstance(value, list) else {"output": "y", field: value}
        for value in values
    ]


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ({"minimum_items": 5}, ("pass", 5, 5, 5)),
        ({"minimum_items": 6}, ("fail", 5, 5, 5)),
        ({"maximum_error_rate": 0.4}, ("pass", 0.4, 2, 5)),
        ({"maximum_error_rate": 0.39}, ("fail", 0.4, 2, 5)),
        ({"maximum_error_rate": 0}, ("fail", 0.4, 2, 5)),
        ({"maximum_ungraded_rate": 0.2}, ("pass", 0.2, 1, 5)),
        ({"maximum_ungraded_rate": 0}, ("fail", 0.2, 1, 5)),
        ({"require_known_config": True}, ("pass", True, 1, 1)),
        ({"quality": {"minimum": 0}}, ("indeterminate", None, 2, 5)),
    ],
    ids=str,
)
def test_rules_count_all_items(requirement, expected):
    evidence = scored(["y", "y", None, "y", None], {"a": ["y", "n", "y", TIMEOUT, TIMEOUT]})
    [verdict] = decide(evidence, requirement).rules
    assert (verdict.status, verdict.observed, verdict.count, verdict.denominator) == expected


@pytest.mark.parametrize(
    ("base", "head", "limit", "expected"),
    [
        pytest.param([1.0, 0.5], [0.5, 0.5], 0.25, ("pass", 0.25), id="on-the-limit"),
        pytest.param([1.0, 0.5], [0.5, 0.5], 0.24, ("fail", 0.25), id="over-the-limit"),
        pytest.param([0.5, 0.5], [1.0, 0.5], 0, ("pass", -0.25), id="better-is-negative"),
        pytest.param([0.1, 0.2], [0.3, 0.0], 0, ("pass", 0), id="float-noise-is-no-drop"),
        pytest.param([1.0, 1.0], [1.0, None], 1, UNSETTLED, id="candidate-score-missing"),
        pytest.param([0.0, None], [1.0, 1.0], 1, UNSETTLED, id="baseline-score-missing"),
    ],
)
def test_maximum_regression(base, head, limit, expected):
    evidence = supplied({"base": base, "head": head})
    assert rule(evidence, quality={"maximum_regression": limit}) == expected


@pytest.mark.parametrize(
    ("base", "head", "limit", "expected"),
    [
        pytest.param([0.1, 0.1], [0.11, 0.11], 10, ("pass", 10), id="on-the-limit"),
        pytest.param([0.1, 0.1], [0.11, 0.11], 9.99, ("fail", 10), id="over-the-limit"),
        pytest.param([2, 2], [1, 1], 0, ("pass", -50), id="cheaper-is-negative"),
        pytest.param([0, 0], [0, 0], 0, ("pass", 0), id="both-free"),
        pytest.param([0, 0], [0, 1], 1_000, ("fail", None), id="no-longer-free"),
        pytest.param([1, 1], [1, None], 1_000, UNSETTLED, id="an-answer-with-no-price"),
        pytest.param([1, None], [1, 1], 1_000, UNSETTLED, id="a-baseline-answer-with-no-price"),
        pytest.param([1, 1], [1, [5]], 100, ("fail", 500), id="failed-calls-are-paid-for"),
        pytest.param([1, 1], [1, [None]], 10, UNSETTLED, id="an-unpriced-error-is-not-free"),
        pytest.param([1, 1], [3, [None]], 10, ("fail", 200), id="too-dear-even-if-it-were"),
        pytest.param([1, 1], [[1], [1]], 1_000, UNSETTLED, id="no-answers"),
    ],
)
def test_cost_increase(base, head, limit, expected):
    evidence = scored(["y"] * 2, {"base": calls("cost_usd", base), "head": calls("cost_usd", head)})
    assert rule(evidence, cost={"maximum_increase_percent": limit}) == expected


@pytest.mark.parametrize(
    ("latencies", "expected"),
    [
        pytest.param([100] * 19 + [9_000], ("pass", 100), id="one-in-twenty-may-be-slow"),
        pytest.param([100] * 18 + [101] * 2, ("fail", 101), id="two-may-not"),
        pytest.param([1] * 19 + [None], UNSETTLED, id="an-untimed-answer"),
        pytest.param([1] * 18 + [[30_000]] * 2, ("fail", 30_000), id="timeouts-took-time"),
        pytest.param([1] * 19 + [[None]], ("pass", 1), id="an-untimed-error-is-the-slowest-call"),
        pytest.param([1] * 18 + [[None]] * 2, UNSETTLED, id="untimed-errors-hide-the-figure"),
        pytest.param([[1]] * 20, UNSETTLED, id="failing-fast-is-no-pass"),
        pytest.param([900] + [[1]] * 19, ("fail", 900), id="fast-errors-do-not-hide-slow-answers"),
    ],
)
def test_p95_latency(latencies, expected):
    evidence = scored(["y"] * 20, {"a": calls("latency_ms", latencies)})
    assert rule(evidence, latency={"p95_max_ms": 100}) == expected
