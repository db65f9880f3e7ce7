import json
import random

from tests.support import scored

VALUES = ["true", "false", "0", "1", "-0", "1.0", "10e-1", "0.99999999999999999999", "2", "2.0"]
VALUES += ["null", '"1"', '"a:b"', "[true]", "[1]", '{"k": false}', '{"k": 0}']


def tagged(value):
    """A JSON value in a form where Python's equality is JSON's."""
    if isinstance(value, dict):
        return {key: tagged(member) for key, member in value.items()}
    return [*map(tagged, value)] if isinstance(value, list) else (isinstance(value, bool), value)


def expected(output, reference):
    if not output.endswith("}") or output.count('"a":') > 1:
        return None
    got, wanted = tagged(json.loads(output)), tagged(json.loads(reference))
    return round(sum(got.get(key) == value for key, value in wanted.items()) / len(wanted), 4)


def test_thousands_of_awkward_pairs_score_as_they_would_one_by_one():
    rng = random.Random(1)

    def text(keys):
        return "{" + ", ".join(f'"{key}": {rng.choice(VALUES)}' for key in keys) + "}"

    references = [text(rng.choice(["a", "ab", "abc"])) for _ in range(3_000)]
    outputs = [
        text(rng.choice(["", "a", "ba", "cab", "aa"])) + rng.choice("   !").strip()
        for _ in references
    ]
    evidence = scored(references, {"m": outputs}, metric="json_field_accuracy")
    scores = evidence.receipts.collect()["quality"].to_list()
    assert scores == list(map(expected, outputs, references))
    assert {None, 0, 0.5, 1} <= set(scores)
