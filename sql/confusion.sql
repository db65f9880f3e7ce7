-- The confusion matrix: how often each reference was given each answer, the commonest first.
-- $candidate = null: one candidate, or every one
with counted as (
    select
        run,
        candidate_id,
        reference,
        if(error is null, output, null) as output,
        quality = 1 as is_right,
        count(*) as n
    from receipts join (select run, item_id, reference from items) using (run, item_id)
    where candidate_id = coalesce($candidate, candidate_id) and reference is not null
    group by all
),

-- Answers are read as the metric read them. One that it found right is its reference's label.
answers as materialized (
    select
        run,
        candidate_id,
        reference_answer(run, reference) as expected,
        if(is_right, expected, output_answer(run, output)) as given,
        folded(expected) as expected_key,
        folded(given) as given_key,
        coalesce(is_right, false) as is_right,
        n
    from counted
),

spellings as (
    select expected_key as key, min(trim(expected)) as label from answers group by all
)

select
    run,
    candidate_id,
    expected.label as reference,
    coalesce(given.label, min(trim(answers.given))) as output,  -- null: an error, or no answer
    is_right,
    sum(n) as count
from answers
    join spellings as expected on expected.key = expected_key
    left join spellings as given on given.key = given_key
group by run, candidate_id, expected.label, given.label, given_key, is_right
order by run, candidate_id, count desc, reference, output, is_right
