from xml.etree import ElementTree

import pytest
from polars.exceptions import PanicException

from rc_analytics import harness
from tests.journals import row, write_run

pytestmark = pytest.mark.usefixtures("here")


def skipped(result):
    tests = ElementTree.fromstring(result.out).iter("testcase")
    return [test.get("name") for test in tests if test.find("skipped") is not None]


def test_cases_that_the_head_lacks_are_in_the_title_and_in_junit(rca):
    write_run("base", row("c", a="ok"), row("d", a="ok"))
    write_run("head", row("c", a="ok"))
    command = ("harness", "compare", "base", "head", "--runs", "runs")
    assert "no regression seen, but 1 case missing (exit 0)" in rca(*command).out
    assert skipped(rca(*command, "--format", "junit")) == ["missing cases"]


def test_a_check_with_gaps_is_no_junit_pass(rca):
    write_run("r", row("c", a="ok", b="ok"), row("d", a="unmeasured", b="ok"))
    result = rca("harness", "report", "r", "--runs", "runs", "--format", "junit")
    assert skipped(result) == ["cases", "check a"]


def test_a_panic_in_polars_is_not_read_as_a_regression(rca, monkeypatch):
    def panic(**_):
        raise PanicException("index out of bounds")

    monkeypatch.delenv("RCA_DEBUG")
    monkeypatch.setattr(harness, "compare", panic)
    assert rca("harness", "compare", "base", "head", "--runs", "runs").code == 2
