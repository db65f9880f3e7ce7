-- The slowest calls, failed ones included.
-- $candidate = null: one candidate, or every one
-- $limit = 20: the most calls to list
select run, candidate_id, item_id, repeat, latency_ms, cost_usd, quality, error
from receipts
where candidate_id = coalesce($candidate, candidate_id) and latency_ms is not null
order by latency_ms desc, run, candidate_id, item_id, repeat
limit $limit::bigint
