-- Why answers earned nothing: each candidate's receipts by failure kind and reason.
-- $candidate = null: one candidate, or every one
select
    run,
    candidate_id,
    failure_kind,
    quality_reason,
    count(*) as count,
    count(*) / sum(count(*)) over (partition by run, candidate_id) as share
from receipts
where candidate_id = coalesce($candidate, candidate_id)
group by run, candidate_id, failure_kind, quality_reason
qualify failure_kind is not null
order by run, candidate_id, count desc, failure_kind, quality_reason
