-- Precision, recall and F1 for each label. An error or a missing answer counts against recall.
-- $candidate = null: one candidate, or every one
with confusion as materialized (
    -- include confusion
),

expected as (
    select
        run,
        candidate_id,
        reference as label,
        sum(count) as support,
        sum(count * is_right::int) as hits
    from confusion
    group by all
),

given as (
    select run, candidate_id, output as label, sum(count) as n from confusion group by all
)

select
    run,
    candidate_id,
    label,
    support,
    coalesce(n, 0) as predicted,
    hits / n as precision,
    hits / support as recall,
    2 * hits / (support + predicted) as f1
from expected left join given using (run, candidate_id, label)
order by run, candidate_id, label
