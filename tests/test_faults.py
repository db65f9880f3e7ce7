"""Faults of RedCrown 0.1.23, by number, and faults that users of other tools have reported."""

import json
import math
from pathlib import Path

import polars as pl
import pytest

import rc_analytics as rc
from tests.runs import (
    TIMEOUT,
    codes,
    column,
    domain_digest,
    edited,
    outputs_for,
    redcrown_file,
    refusal,
    request,
    rule,
    standings,
    supplied,
    winner,
    write,
)
from tests.support import policy, scored

pytestmark = pytest.mark.usefixtures("here")

CAT = "the cat sat on the mat. " * 10
OBJECT = '{"a":1}'
ANY_RUN = policy(minimum_items=1)


@pytest.mark.parametrize(
    ("metric", "reference", "output", "quality"),
    [
        pytest.param("similarity", CAT, "A " + CAT, 0.9958, id="01-long-texts-still-match"),
        pytest.param("json_field_accuracy", '{"a":null}', "{}", 0, id="02-absent-is-not-null"),
        pytest.param("json_field_accuracy", OBJECT, '{"a":true}', 0, id="03-true-is-not-1"),
        pytest.param("f1", '{"a":10000000001}', '{"a":10000000002}', 0, id="04-ids-are-exact"),
        pytest.param("f1", '{"a":1e-7}', '{"a":9e-7}', 0, id="04-small-amounts-differ"),
        pytest.param("f1", '{"a":{"b":1}}', '{"a":{"b":1.0}}', 1, id="05-nested-1-is-1.0"),
        pytest.param("f1", "{}", "{}", 1, id="06-nothing-to-extract"),
        pytest.param("f1", OBJECT, '{"a":2,"a":1}', None, id="08-repeated-key-f1"),
        pytest.param("json_field_accuracy", OBJECT, '{"a":2,"a":1}', None, id="08-repeated-key"),
        pytest.param("exact_match", "caf\u00e9", "cafe\u0301", 1, id="09-unicode-form"),
        pytest.param("similarity", "caf\u00e9", "cafe\u0301", 1, id="09-unicode-form-similarity"),
        pytest.param("exact_match", "straße", "STRASSE", 1, id="10-case-folding"),
        pytest.param("exact_match", "y", {"output": "y", "error": ""}, 1, id="11-empty-error"),
    ],
)
def test_wrong_scores(metric, reference, output, quality):
    assert column(scored([reference], {"a": [output]}, metric=metric), "quality") == [quality]


@pytest.mark.parametrize("metric", ["f1", "json_field_accuracy"])
def test_07_a_fenced_reply_is_a_miss_with_a_hint(rca, metric):
    write("r.json", request([OBJECT], {"a": [f"```json\n{OBJECT}\n```"]}, quality_metric=metric))
    [candidate] = rca("score", "r.json", "--format", "json").json["candidates"]
    assert (candidate["mean_quality"], candidate["failure_breakdown"]) == (0, {"wrapped": 1})
    assert "--extract json" in rca("score", "r.json").out


def test_12_a_mean_on_the_bar_clears_it():
    evidence = supplied({"a": [0.7] * 3}, quality_bar=0.7)
    assert winner(evidence) == "a"
    assert rule(evidence, quality={"minimum": 0.7}) == ("pass", 0.7)


def test_13_a_drop_on_the_limit_passes():
    evidence = supplied({"base": [0.8] * 3, "head": [0.7] * 3})
    assert rule(evidence, quality={"maximum_regression": 0.1}) == ("pass", 0.1)


def test_14_a_run_against_itself_drops_by_plain_zero():
    evidence = supplied({"base": [0.1, 0.7], "head": [0.1, 0.7]})
    assert repr(rule(evidence, quality={"maximum_regression": 0})) == "('pass', 0.0)"


def test_15_unparseable_replies_are_misses():
    answers = {"a": [OBJECT] * 3 + ['{"a":2}'], "b": [OBJECT] + ["sorry"] * 3}
    evidence = scored([OBJECT] * 4, answers, metric="f1", quality_bar=0.9)
    assert standings(evidence, "mean_quality") == {"a": 0.75, "b": 0.25}
    assert winner(evidence) is None


@pytest.mark.parametrize(("objective", "last"), [("latency", "n"), ("quality", "y")])
def test_16_unknown_latency_is_not_zero(objective, last):
    answers = {"b": ["y", "y", "y", last], "a": [{"output": "y", "latency_ms": 50}] * 4}
    assert winner(scored(["y"] * 4, answers, objective=objective)) == "a"


def test_17_failed_calls_cost_money():
    right = {"output": "y", "cost_usd": 1}
    answers = {"b": [right, TIMEOUT | {"cost_usd": 5}], "a": [right, right]}
    evidence = scored(["y", "y"], answers, objective="cost")
    assert standings(evidence, "total_cost_usd") == {"a": 2, "b": 6}
    assert winner(evidence) == "a"


def test_19_no_outputs_never_pass():
    document = request(["y"] * 3, {"a": []})
    assert rc.check(rc.score(document), policy(minimum_items=3)).status == "indeterminate"


def test_20_the_best_possible_mean_is_shown(rca):
    scored(["y"] * 4, {"a": ["y", "n", "n", TIMEOUT]}, evidence="run")
    line = ["check", "run", "--policy", write("p.json", policy(quality={"minimum": 0.9}))]
    [verdict] = rca(*line, "--format", "json").json["rules"]
    assert (verdict["status"], verdict["observed"]) == ("indeterminate", None)
    assert verdict["bounds"] == [0.25, 0.5]
    assert "best case fails" in rca(*line).out


def raise_a_score(document):
    [candidate] = document["per_step"]["outputs"]
    candidate["items"][1]["quality"] = 1.0
    candidate["mean_quality"] = (candidate["items"][0]["quality"] + 1) / 2


@pytest.mark.parametrize("writer", ["ours", "redcrown"])
@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(raise_a_score, id="score"),
        pytest.param(
            lambda d: d["per_step"]["outputs"][0]["items"][1].update(output="?"), id="out"
        ),
        pytest.param(lambda d: d["item_prompts"].update(i0="an easier question"), id="input"),
    ],
)
def test_22_edited_evidence_does_not_pass(writer, edit):
    path = redcrown_file("similarity")
    if writer == "ours":
        rc.write_evidence_json(rc.load(path), path := "ours.json")
    assert rc.check(path, ANY_RUN).status == "pass"
    assert rc.check(edited(path, edit), ANY_RUN).status == "indeterminate"


def test_23_another_python_is_comparable():
    def restamp(document):
        evaluator = document["evaluation_identity"]["evaluator"]
        evaluator["manifest"]["runtime"]["python_version"] = "3.12"
        evaluator["digest"] = domain_digest("evaluator-manifest/v2", evaluator["manifest"])

    path = redcrown_file("exact_match")
    sides = {"candidate": "new", "baseline_candidate": "new"}
    assert rc.check(path, ANY_RUN, baseline=edited(path, restamp), **sides).status == "pass"


def test_24_incomparable_runs_list_no_changes():
    base = scored(["y"], {"a": ["y"]}, experiment_id="one")
    head = scored(["y"], {"a": ["n"]}, experiment_id="another")
    decision = rc.check(head, ANY_RUN, baseline=base, changed=True).to_dict()
    assert not decision.get("changed", {}).get("cases")
    assert decision["status"] == "indeterminate"


def test_25_percentiles_are_real():
    answers = [{"output": "y", "latency_ms": ms} for ms in range(1, 101)]
    [standing] = scored(["y"] * 100, {"a": answers}).ranking
    assert (standing.p50_latency_ms, standing.p95_latency_ms) == (50, 95)
    assert standing.p99_latency_ms == 99


def test_26_only_errors_leave_cost_and_latency_unknown():
    [standing] = scored(["y"], {"a": [TIMEOUT]}).ranking
    assert (standing.total_cost_usd, standing.cost_known) == (None, False)
    assert (standing.mean_latency_ms, standing.latency_known) == (None, False)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeffitem_id,input,reference\na,hi,y\n", id="27-byte-order-mark"),
        pytest.param("item_id;input;reference\na;hi;y\n", id="27-semicolons"),
        pytest.param("\ufeffreference,item_id\ny,a\n", id="28-mark-before-reference"),
        pytest.param("item_id, input, reference\na, hi, y\n", id="28-spaces-in-header"),
        pytest.param(f"item_id,input,reference\na,{'x' * 140_000},y\n", id="31-long-cell"),
    ],
)
def test_csv_as_people_save_it(text):
    evidence = rc.score(write("items.csv", text), outputs_for({"a": "y"}))
    assert column(evidence, "quality") == [1]


def test_27_a_request_may_start_with_a_byte_order_mark():
    path = write("r.json", "\ufeff" + json.dumps(request(["y"], {"a": ["y"]})))
    assert column(rc.score(path), "quality") == [1]


def test_29_an_unquoted_comma_is_refused_with_its_line():
    items = write("items.csv", "item_id,input,reference\na,hi, there,y\n")
    assert refusal(items, outputs_for({"a": "y"})).place == "items.csv, line 2"


def test_30_an_empty_cell_is_no_reference():
    evidence = rc.score(write("i.csv", "id,input,reference\n1,hi,\n"), outputs_for({"1": "y"}))
    assert column(evidence, "status") == ["ungraded"]
    assert standings(evidence, "ungraded_count") == {"m": 1}


def test_32_numeric_ids_further_fields_and_object_outputs_are_read():
    items = write("items.csv", 'item_id,reference\n1,"{""a"":1}"\n')
    row = {"candidate_id": "m", "item_id": 1, "output": {"a": 1}, "tokens": 7}
    evidence = rc.score(items, write("outputs.jsonl", row), metric="f1")
    assert (column(evidence, "quality"), column(evidence, "tokens")) == ([1], [7])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('{"candidate_id":"m","item_id":"a","output":"n","output":"y"}', "output"),
        ('{"candidate_id":null,"item_id":"a","output":"y"}', "candidate_id"),
    ],
)
def test_33_a_repeated_key_and_a_null_candidate_are_refused(line, named):
    error = refusal(write("items.csv", "item_id\na\n"), write("outputs.jsonl", line))
    assert error.place == "outputs.jsonl, line 1"
    assert named in error.problem


def test_34_there_are_no_small_limits():
    references = ["abc" * 1_500] + ["y"] * 1_000
    document = request(references, dict.fromkeys("abcde", references), quality_metric="similarity")
    assert standings(rc.score(document), "mean_quality") == dict.fromkeys("abcde", 1)


def test_35_large_evidence_can_be_checked():
    scored(["y"] * 12, {"a": ["x" * 900_000] * 12}, evidence_json="run.json")
    assert Path("run.json").stat().st_size > 10 << 20
    assert rc.check("run.json", policy(minimum_items=12)).status == "pass"


def test_36_errors_name_the_file_and_field(rca):
    write("r.json", request(["y", 7], {"a": []}))
    assert "r.json, items[1].reference" in rca("score", "r.json").err
    scored(["y"], {"a": ["y"]}, evidence="run")
    write("p.json", policy(quality={"minimum": 90}))
    assert "p.json, requirements.quality.minimum" in rca("check", "run", "--policy", "p.json").out


def test_37_flags_apply_to_a_request(rca):
    write("r.json", request(["abcd"], {"a": ["abcx"]}))
    flags = ["--metric", "similarity", "--quality-bar", 0.9, "--format", "json"]
    [candidate] = rca("score", "r.json", *flags).json["candidates"]
    assert (candidate["mean_quality"], candidate["clears_bar"]) == (0.75, False)


@pytest.mark.parametrize("flag", ["--report-json", "--evidence-json", "--evidence"])
def test_38_the_request_is_never_overwritten(rca, flag):
    before = write("r.json", request(["y"], {"a": ["y"]})).read_bytes()
    assert rca("score", "r.json", flag, "r.json").code == 1
    assert Path("r.json").read_bytes() == before


@pytest.mark.parametrize("form", ["evidence", "evidence_json"])
def test_39_evidence_is_read_through_a_symlink(form):
    scored(["y"], {"a": ["y"]}, **{form: "run"})
    Path("link").symlink_to("run")
    assert rc.check("link", ANY_RUN).status == "pass"


def test_40_a_missing_configuration_is_reported_once():
    decision = rc.check(scored(["y"], {"a": ["y"]}, configurations=None), ANY_RUN)
    assert codes(decision) == [("missing_or_invalid_config", "candidate")]


def test_cells_keep_their_exact_text():
    items = write("items.csv", "id,reference\n007,N/A\n7,None\n08,1.10\n")
    read = rc.score(items, outputs_for({"7": "y"})).items.select("item_id", "reference")
    assert read.collect().rows() == [("007", "N/A"), ("7", "None"), ("08", "1.10")]


@pytest.mark.parametrize("name", ["items.csv", "items.csv.gz", "items.tsv"])
def test_a_byte_order_mark_hides_no_column(name):
    items = write(name, b"\xef\xbb\xbfid,input\r\n1,hi\r\n")
    assert rc.score(items, outputs_for({"1": "y"})).items.collect().rows() == [("1", "hi", None)]


def test_errors_stay_in_the_denominator():
    evidence = scored(["y"] * 10, {"a": ["y"] * 6 + ["n"] + [TIMEOUT] * 3})
    [standing] = evidence.ranking
    assert (standing.mean_quality, standing.coverage) == (0.6, 0.7)
    assert standing.quality_bounds == (0.6, 0.9)
    assert not rc.check(evidence, policy(quality={"minimum": 0.8}))


def test_scores_that_are_no_fraction_are_counted_and_do_not_pass():
    evidence = supplied({"a": [1.0, math.nan, None, 7.0, math.inf]})
    assert column(evidence, "quality") == [1, None, None, None, None]
    reasons = [None, "missing_score", "missing_score", "invalid_score", "invalid_score"]
    assert column(evidence, "quality_reason") == reasons
    assert rule(evidence, quality={"minimum": 0.1}) == ("indeterminate", None)


def test_chinese_text_is_scored_by_character():
    evidence = scored(["今天下雨"] * 2, {"a": ["今天下雨", "今天下雪"]}, metric="similarity")
    assert evidence.scores.select(pl.col("quality")).collect().rows() == [(1,), (0.75,)]
