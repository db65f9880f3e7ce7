import json
from pathlib import Path

import pytest

import rc_analytics as rc

TIME = "2026-01-02T03-04-05.678"


def line(doc_id, **fields):
    own = {"doc": {"q": doc_id}, "target": "4", "resps": [["It is 4"]], "metrics": ["acc"]}
    return {"doc_id": doc_id, **own, "acc": 1.0, **fields}


def run(lines, effective=None):
    results = {
        "config": {"model": "hf", "model_args": "pretrained=acme/small,dtype=bf16,token=hush-hush"},
        "configs": {"sums": {"num_fewshot": 5, "doc_to_text": "Q: {{q}}"}},
        "n-samples": {"sums": {"effective": effective or len({one["doc_id"] for one in lines})}},
        "model_name": "acme/small",
    }
    Path(f"samples_sums_{TIME}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path(f"results_{TIME}.json").write_text(json.dumps(results))
    return f"samples_sums_{TIME}.jsonl"


def test_filters_are_scores_and_not_repeats(here):
    strict = [line(n, filter="strict", acc=n) for n in (0, 1)]
    path = run([*strict, *(line(n, filter="loose") for n in (0, 1))])
    evidence = rc.import_log("lm-eval", "*.json*")
    assert (evidence.receipt_count, evidence.ranking[0].mean_quality) == (2, 0.5)
    assert (evidence.experiment_id, evidence.manifest.flaws) == ("sums", ())
    assert rc.import_log("lm-eval", path, score="acc,loose").ranking[0].mean_quality == 1
    configuration = evidence.roster["acme/small"].configuration
    assert configuration.params == {"num_fewshot": 5, "model_args": {"dtype": "bf16"}}
    assert configuration.prompt == "Q: {{q}}"


@pytest.mark.parametrize("target", ["1", "no"])
def test_ranked_choices_are_read_as_indexes(here, target):
    arguments = {f"gen_args_{n}": {"arg_1": text} for n, text in enumerate([" yes", " no"])}
    replies = [[["-10.5", "False"]], [["-9.5", "False"]]]
    path = run([line(0, target=target, arguments=arguments, resps=replies)])
    receipts = rc.import_log("lm-eval", path, metric="exact_match").receipts
    assert receipts.select("output", "quality").collect().rows() == [("1", 1)]


def test_a_run_of_unknown_or_larger_size_is_incomplete(here):
    path = run([line(0)], effective=100)
    assert "1 of 100" in rc.import_log("lm-eval", path).manifest.flaws[0].detail
    Path(f"results_{TIME}.json").unlink()
    assert "no results file" in rc.import_log("lm-eval", path).manifest.flaws[0].detail


def test_two_runs_in_one_file_are_refused(here):
    with pytest.raises(rc.InputError, match="line 2: the document 0 is repeated"):
        rc.import_log("lm-eval", run([line(0), line(0, acc=0.0)]))


def test_the_results_file_is_never_written_over(here):
    with pytest.raises(rc.InputError, match="which is an input"):
        rc.import_log("lm-eval", run([line(0)]), report_json=f"results_{TIME}.json")


def test_a_folder_stands_for_its_logs(here):
    with pytest.raises(rc.InputError, match="no file here is called samples_"):
        rc.import_log("lm_eval", ".")
    run([line(0)])
    assert rc.import_log("lm_eval", ".").ranking[0].mean_quality == 1
