-- Cost against quality, cheapest first. On the frontier, nothing else is as cheap and better.
with quality as (
    select
        run,
        candidate_id,
        -- As in the ranking, errors and unparseable outputs are misses.
        round(favg(quality_worst) filter (
            coalesce(quality_reason in ('error', 'malformed_output'), true)
        ), 12) as quality,
        round(favg(quality_worst) filter (
            coalesce(quality_reason not in ('no_reference', 'unusable_reference'), true)
        ), 12) as quality_worst,
        count(scores.quality) / count(*) as coverage
    from scores
    group by all
),

-- Failed calls are paid for too. One answer with no price makes the cost unknown.
spend as (
    select
        run,
        candidate_id,
        count_if(error is null) as answers,
        if(bool_or(error is null and cost_usd is null), null, fsum(cost_usd)) as total
    from receipts
    group by run, candidate_id
),

points as (
    select
        run,
        candidate_id,
        quality,
        quality_worst,
        coverage,
        printf('%.11g', total)::double as total_cost_usd,
        printf('%.11g', total / nullif(answers, 0))::double as cost_per_answer_usd
    from quality join spend using (run, candidate_id)
)

-- A place on the frontier rests on the worst case, so that missing scores cannot win one.
select
    *,
    if(cost_per_answer_usd is null or quality_worst is null, null, not exists (
        from points as rival
        where rival.cost_per_answer_usd <= points.cost_per_answer_usd
            and rival.quality_worst >= points.quality_worst
            and (rival.cost_per_answer_usd < points.cost_per_answer_usd
                or rival.quality_worst > points.quality_worst)
    )) as on_frontier
from points
order by cost_per_answer_usd, quality desc, run, candidate_id
