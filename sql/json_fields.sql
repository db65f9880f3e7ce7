-- Accuracy for each top-level field of JSON references, the worst first. An error misses them all.
-- $candidate = null: one candidate, or every one
with patterns as (
    select run, candidate_id, field_matches(answer, expected) as matches, count(*) as n
    from answers
    where candidate_id = coalesce($candidate, candidate_id) and contains(expected, ':')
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
