-- A candidate against a baseline, over all items and for each value of some item columns.
-- $candidate: the candidate's id
-- $baseline: the baseline's id
-- $by = []: item columns, separated by commas
-- $cluster = null: the item column that groups related items, for `sums`
-- $sums = false: whether to give the sums from which `rca compare` takes its intervals
-- $run: the candidate's run, by default the last
-- $baseline_run: the baseline's run, by default the first
with graded as not materialized (
    -- An unparseable output is a miss. Any other missing score lies between these two.
    select
        run,
        candidate_id,
        item_id,
        quality_worst as worst,
        if(quality_reason = 'malformed_output', quality_worst, quality_best) as best,
        coalesce(quality_reason = 'malformed_output', true) as is_known,
        coalesce(quality_reason in ('no_reference', 'unusable_reference'), false) as is_left_out
    from scores
),

-- Working columns start with two underscores, which no item column does.
pairs as (
    select
        item_id,
        new.is_known and old.is_known as __is_paired,
        new.is_left_out or old.is_left_out as __is_left_out,
        new.is_known as __has_candidate,
        old.is_known as __has_baseline,
        old.best as __baseline,
        round(new.worst - old.best, 12) as __change  -- where a score is missing, the worst case
    from graded as new join graded as old using (item_id)
    where new.run = $run and new.candidate_id = $candidate
        and old.run = $baseline_run and old.candidate_id = $baseline
),

described as (
    select *, columns(lambda name: name = coalesce($cluster::text, '__all'))::text as __group
    from (select *, null::text as __all from items where run = $run)
),

-- Scores are added as integers, so that the order of the rows cannot change a result.
cells as (
    select
        columns(lambda name: name = '__all' or list_contains($by::text[], name))::text,
        -- An item with no cluster is one of its own.
        if($cluster::text is null, null, coalesce('in ' || nullif(__group, ''), 'item ' || item_id))
            as __cluster,
        __is_paired,
        __is_left_out,
        count(*) as __n,
        count_if(not __has_candidate) as __candidate_missing,
        count_if(not __has_baseline) as __baseline_missing,
        count_if(__change < 0) as __regressed,
        count_if(__change > 0) as __fixed,
        count_if(__change not in (-1, 0, 1)) as __fractions,
        sum((__baseline * 1e15)::bigint) as __baseline_total,
        sum((__change * 1e15)::bigint) as __total,
        sum((__change * __change * 1e15)::bigint) as __squares,
        sum((__change * __change * __change * 1e15)::bigint) as __cubes
    from pairs join described using (item_id)
    group by all
),

sliced as (
    select
        __column,
        __value,
        __cluster,
        __is_paired,
        __is_left_out,
        sum(columns(* exclude (__column, __value, __cluster, __is_paired, __is_left_out)))
    from cells unpivot include nulls (
        __value for __column
        in (columns(lambda name: name = '__all' or not starts_with(name, '__')))
    )
    group by all
)

select
    nullif(__column, '__all') as column,
    __value as value,
    sum(__n) as items,
    coalesce(sum(__n) filter (__is_paired), 0) as paired,
    coalesce(sum(__regressed) filter (__is_paired), 0) as regressed,
    coalesce(sum(__fixed) filter (__is_paired), 0) as fixed,
    round(sum(__baseline_total) filter (__is_paired) / 1e15 / paired, 12) as baseline_quality,
    round(sum(__baseline_total + __total) filter (__is_paired) / 1e15 / paired, 12)
        as candidate_quality,
    round(sum(__total) filter (__is_paired) / 1e15 / paired, 12) as difference,
    coalesce(sum(__candidate_missing) filter (not __is_left_out), 0) as candidate_missing,
    coalesce(sum(__baseline_missing) filter (not __is_left_out), 0) as baseline_missing,
    coalesce(sum(__n) filter (__is_left_out), 0) as ungradable,
    list({
        cluster: __cluster,
        is_paired: __is_paired,
        n: __n::bigint,
        total: __total / 1e15,
        squares: __squares / 1e15,
        cubes: __cubes / 1e15,
        fractions: __fractions::bigint
    } order by __cluster, __is_paired) filter ($sums::boolean and not __is_left_out) as sums
from sliced
group by __column, __value
order by "column" nulls first, difference, value
