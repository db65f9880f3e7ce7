from pathlib import Path

import polars as pl
import pytest

import rc_analytics as rc


def test_agreement_is_measured_and_said(rca):
    Path("t.csv").write_text("new,old,team\nA: 1,so A: 1,x\nA: 2,A: 3,y\nA: 4,,z\n")
    line = """score t.csv --output-col new --output-col old --reference-candidate old
        --metric exact_match --extract number --evidence run"""
    flags = line.split()
    assert rca(*flags, "--format=json").json["reference_source"] == "incumbent"
    assert "agreement, not accuracy" in rca(*flags).out.lower()
    evidence = rc.load("run")
    assert list(evidence.roster) == ["old", "new"]
    assert evidence.items.select("reference", "team").collect().rows() == [
        ("so A: 1", "x"),
        ("A: 3", "y"),
        (None, "z"),
    ]
    new = evidence.receipts.filter(candidate_id="new").collect()
    assert new.select("quality", "status").rows() == [
        (1, "scored"),
        (0, "scored"),
        (None, "ungraded"),
    ]
    assert rc.verify("run").flaws == []


def test_the_reference_is_the_first_pass_that_answered():
    outputs = pl.DataFrame(
        {
            "candidate_id": "old",
            "item_id": "1",
            "repeat": [2, 1, 0],
            "output": ["third", "second", "partial"],
            "error": [None, None, "timeout"],
            "cost_usd": 0.5,
            "judge": [1, 2, 3],
        }
    )
    evidence = rc.score(pl.DataFrame({"id": ["1"]}), outputs, reference_candidate="old")
    assert evidence.items.collect()["reference"].to_list() == ["second"]
    assert evidence.receipts.select("cost_usd", "judge").sum().collect().row(0) == (1.5, 6)


@pytest.mark.parametrize(
    ("content", "incumbent", "words"),
    [
        pytest.param("reference,a\n,x\nyes,y\n", "a", "t.csv: the item '2' has a ref", id="labels"),
        pytest.param("a\nx\n", "b", "'b' is not among the candidates, 'a'", id="unknown"),
        pytest.param("id,a\n1,x\n1,y\n", "a", "t.csv, line 3", id="the-users-own-line"),
    ],
)
def test_refusals(here, content, incumbent, words):
    Path("t.csv").write_text(content)
    with pytest.raises(rc.InputError, match=words):
        rc.score_table("t.csv", "a", reference_candidate=incumbent)
