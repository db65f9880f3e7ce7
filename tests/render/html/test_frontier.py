import random

import pytest

from rc_analytics.render.html.findings import Field
from tests.support import scored


@pytest.mark.parametrize("seed", range(3))
def test_the_frontier_of_the_standings_is_that_of_the_receipts(seed):
    rng = random.Random(seed)
    replies = [{"output": "a"}, {"output": "a"}, {"output": "b"}, {"error": "failed"}]
    candidates = {
        f"m{n}": [rng.choice(replies) | {"cost_usd": cost} for _ in range(5)]
        for n, cost in enumerate([None, *rng.choices([0.0, 0.1, 0.2, 0.3], k=9)])
    }
    evidence = scored(["a"] * 4 + [None], candidates)
    expected = set(evidence.sql("cost").filter("on_frontier")["candidate_id"])
    assert Field.of(evidence).frontier == expected != set()
