-- Accuracy for each top-level field of JSON references, the worst first. An error misses them all.
-- $candidate = null: one candidate, or every one
with patterns as (
    select
        run,
        candidate_id,
        field_matches(
            output_answer(run, if(error is null, output, null)), reference_answer(run, reference)
        ) as matches,
        count(*) as n
    from receipts
        join (select run, item_id, reference from items where contains(reference, ':'))
            using (run, item_id)
    where candidate_id = coalesce($candidate, candidate_id)
    group by all
)

select
    run,
    candidate_id,
    member.key as field,
    sum(n) as expected,
    sum(n * member.value::boolean::int) as matched,
    matched / expected as accuracy
from patterns, json_each(matches) as member
group by run, candidate_id, field
order by run, candidate_id, accuracy, field
