"""Figures that other people published, from their own files."""

import pytest

import rc_analytics as rc

BBH_RULE = r"(?s)^(?:.*the answer is )?(.*?)\.?\s*$"


def by_candidate(done, figure):
    assert done.code == 0, done.err
    return {c["id"]: c["metrics"][figure] for c in done.json["candidates"]}


def test_gsm8k(rca, outside):
    right = {
        "6b_finetuning": 286,
        "6b_verification": 515,
        "175b_finetuning": 458,
        "175b_verification": 742,
    }
    columns = [word for model in right for word in ("--output-col", f"{model}.solution")]
    table = outside / "real/gsm8k/example_model_solutions.jsonl"
    rules = ("--extract", "A: *(.*)", "--extract-reference", "A: *(.*)", "--metric", "numeric")
    done = rca(
        "score", table, "--reference-col", "ground_truth", *columns, *rules, "--format", "json"
    )
    means = by_candidate(done, "numeric")
    assert {name.split(".")[0]: round(mean * 1319) for name, mean in means.items()} == right


def test_big_bench_hard_from_whole_replies(rca, outside):
    folder = outside / "real/bbh"
    tables = ("--items", folder / "items.csv", "--outputs", folder / "outputs.jsonl")
    rules = ("--output-col", "raw", "--extract", BBH_RULE, "--metric", "exact_match")
    done = rca("score", *tables, *rules, "--format", "json")
    assert by_candidate(done, "exact_match") == {"direct": 0.5528, "cot": 0.7312}


def test_wmt22(rca, outside):
    folder = outside / "real/wmt22/de-en"
    files = ("--reference-file", folder / "reference.txt", "--output-file", folder / "wmt-best.txt")
    done = rca("score", *files, "--metric", "bleu", "--metric", "chrf", "--format", "json")
    assert by_candidate(done, "corpus_bleu") == pytest.approx({"wmt-best": 33.448836}, abs=1e-6)
    assert by_candidate(done, "corpus_chrf") == pytest.approx({"wmt-best": 58.482925}, abs=1e-6)


def test_primock57(rca, outside):
    published = {
        "deepgram-nova-3-medical": (7_311, 0.0904533),
        "openai-whisper-1": (10_077, 0.1319946),
    }
    columns = [word for model in published for word in ("--output-col", model)]
    table = outside / "real/primock57/normalised.jsonl"
    metric = ("--metric", '{"name": "wer", "normalize": "none"}', "--evidence", "run")
    done = rca(
        "score", table, "--reference-col", "reference", *columns, *metric, "--format", "json"
    )
    for model, (edits, mean_rate) in published.items():
        assert by_candidate(done, "corpus_wer")[model] == pytest.approx(edits / 80_709)
        own = rc.load("run").receipts.filter(candidate_id=model).collect()
        rates = own["quality_edits"] / own["quality_length"]  # unlike a score, a rate may pass 1
        assert rates.mean() == pytest.approx(mean_rate, abs=1e-7)
