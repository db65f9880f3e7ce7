"""One candidate's receipts, a page at a time."""

from dataclasses import dataclass

import polars as pl

from rc_analytics.analysis.pairing import Run
from rc_analytics.errors import InputError
from rc_analytics.evidence.evidence import Evidence

MAX_PAGE = 10_000
MAX_OFFSET = 2_000_000_000

_WORST_FIRST = "order by quality nulls first, item_id, repeat"
# Only the page is joined, so that the items' text is read for few rows.
_PAGE = f"""
    with page as (
        from receipts where candidate_id = $candidate {_WORST_FIRST} limit $limit offset $offset
    )
    select item_id, input, reference, page.* exclude (item_id)
    from page join items using (item_id) {_WORST_FIRST}"""


@dataclass(frozen=True)
class Page:
    candidate_id: str
    rows: pl.DataFrame
    offset: int
    total: int


def receipts_page(evidence: Evidence, candidate: str, limit: int, offset: int = 0) -> Page:
    """Receipts with their items' input and reference: the unscored first, then the worst."""
    if not (0 < limit <= MAX_PAGE and 0 <= offset <= MAX_OFFSET):
        problem = f"a page has from 1 to {MAX_PAGE:,} receipts, and starts at 0 or later"
        raise InputError("--limit and --offset", problem, "use `rca export` for all of them")
    total = Run.select(evidence, candidate, "candidate").receipts.select(pl.len()).collect().item()
    rows = evidence.sql(_PAGE, {"candidate": candidate, "limit": limit, "offset": offset})
    return Page(candidate, rows, offset, total)
