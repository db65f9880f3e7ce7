import pytest

from rc_analytics import harness
from tests.journals import policy, row, write_run

pytestmark = pytest.mark.usefixtures("here")


def case(name, requirements, *verdicts):
    return pytest.param(requirements, list(verdicts), id=name)


# Of four cases, two pass, one fails and one is blocked: `saved` is ok in two of three measurements.
@pytest.mark.parametrize(
    ("requirements", "verdicts"),
    [
        case("exactly-enough-cases", {"minimum_cases": 4}, ("minimum_cases", "pass", 4)),
        case("too-few-cases", {"minimum_cases": 5}, ("minimum_cases", "fail", 4)),
        case(
            "each-status-is-a-rule-and-zero-is-a-limit",
            {"maximum_status_rate": {"FAIL": 0, "BLOCKED": 0.25}},
            ("maximum_status_rate.BLOCKED", "pass", 0.25),
            ("maximum_status_rate.FAIL", "fail", 0.25),
        ),
        case(
            "a-blocked-case-is-no-pass",
            {"minimum_pass_rate": {"threshold": 0.6}},
            ("minimum_pass_rate", "fail", 0.5),
        ),
        case(
            "a-check-that-was-never-measured-decides-nothing",
            {"required_checks": [{"names": ["saved"]}, {"names": ["absent"]}]},
            ("required_checks[0]", "fail", None),
            ("required_checks[1]", "indeterminate", None),
        ),
        case(
            "a-rate-is-over-its-measurements",
            {"check_minimum_rate": [{"name": "saved", "threshold": 0.6}]},
            ("check_minimum_rate[0]", "pass", pytest.approx(2 / 3)),
        ),
        case("a-regression-fails", {"no_regression": {}}, ("no_regression", "fail", None)),
    ],
)
def test_each_written_rule_gives_one_verdict(requirements, verdicts):
    write_run("base", *(row(name, saved="ok") for name in "abcd"))
    now = {"a": "ok", "b": "ok", "c": "fail", "d": "unmeasured"}
    write_run("head", *(row(name, saved=status) for name, status in now.items()))
    report = harness.report("head", runs="runs", policy=policy(**requirements), baseline="base")
    assert [(rule.id, rule.status, rule.observed) for rule in report.rules] == verdicts
