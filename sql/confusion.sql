-- The confusion matrix: how often each reference was given each answer, the commonest first.
-- $candidate = null: one candidate, or every one
with counted as (
    select
        run,
        candidate_id,
        expected,
        coalesce(quality = 1, false) as is_right,
        if(is_right, expected, answer) as given,  -- whatever the metric accepts is that label
        count(*) as n
    from answers
    where candidate_id = coalesce($candidate, candidate_id) and expected is not null
    group by all
),

keyed as materialized (
    select *, folded(expected) as expected_key, folded(given) as given_key from counted
),

labels as (
    select expected_key as key, min(trim(expected)) as label from keyed group by all
)

select
    run,
    candidate_id,
    wanted.label as reference,
    coalesce(found.label, min(trim(given))) as output,  -- null: an error, or no answer
    is_right,
    sum(n) as count
from keyed
    join labels as wanted on wanted.key = expected_key
    left join labels as found on found.key = given_key
group by run, candidate_id, wanted.label, found.label, given_key, is_right
order by run, candidate_id, count desc, reference, output, is_right
