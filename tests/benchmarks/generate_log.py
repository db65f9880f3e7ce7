"""Write another tool's log, given as JSON, into the working directory. One answer in five is wrong.

The records have only the fields that an import reads, so real logs are larger for each sample.
"""

import json
import sys
import zipfile
from pathlib import Path

TIME = "2026-01-01T00-00-00.000000"


def samples(count):
    for number in range(count):
        wrong = number % 5 == 0
        yield number, f"What is {number} + 1?", str(number + 1), str(number + 1 + wrong), not wrong


def write_lines(name, records):
    with Path(name).open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def inspect(count):
    header = {"status": "success", "eval": {"task": "sums", "model": "bench/model"}}
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(header | {"results": {"total_samples": count}}))
        for number, question, answer, reply, right in samples(count):
            sample = {"id": number, "input": question, "target": answer}
            sample["output"] = {"completion": reply}
            sample["scores"] = {"match": {"value": "C" if right else "I"}}
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(sample))


def promptfoo(count):
    results = [
        {
            "provider": {"id": "bench:model"},
            "prompt": {"raw": question, "label": "{{question}}"},
            "promptIdx": 0,
            "testIdx": number,
            "testCase": {"assert": [{"type": "equals", "value": answer}]},
            "vars": {"question": question},
            "response": {"output": reply},
            "gradingResult": {"pass": right},
            "success": right,
            "score": float(right),
        }
        for number, question, answer, reply, right in samples(count)
    ]
    write_lines("log.json", [{"results": {"version": 3, "results": results}}])


def lm_eval(count):
    results = {"config": {"model": "bench"}, "n-samples": {"sums": {"effective": count}}}
    write_lines(f"results_{TIME}.json", [results])
    lines = (
        {"doc_id": number, "doc": {"question": question}, "target": answer, "resps": [[reply]]}
        | {"metrics": ["exact_match"], "exact_match": float(right)}
        for number, question, answer, reply, right in samples(count)
    )
    write_lines(f"samples_sums_{TIME}.jsonl", lines)


def openai_batch(count):
    def result(reply):
        return {"body": {"model": "bench", "choices": [{"message": {"content": reply}}]}}

    rows = list(samples(count))
    write_lines("items.jsonl", ({"id": n, "input": q, "reference": a} for n, q, a, _, _ in rows))
    write_lines("log.jsonl", ({"custom_id": str(n), "response": result(r)} for n, *_, r, _ in rows))


if __name__ == "__main__":
    log = json.loads(sys.argv[1])
    globals()[log["task"].replace("-", "_")](log["items"])
