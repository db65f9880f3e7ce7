"""`rc.check`: a candidate against a written policy, and against a baseline."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from rc_analytics.analysis.changes import MAX_CASES, changed_cases
from rc_analytics.analysis.pairing import Pair, Run
from rc_analytics.configuration import digest, json_digest
from rc_analytics.errors import InputError, playing, quoted
from rc_analytics.evidence.evidence import Evidence
from rc_analytics.evidence.manifest import Flaw
from rc_analytics.files import PathLike
from rc_analytics.gate.decision import Decision, Issue, Subject
from rc_analytics.gate.facts import Facts, RunFacts
from rc_analytics.gate.policy import PolicyFile
from rc_analytics.gate.rules import RULES, Measurement, judge
from rc_analytics.scoring.loading import load


def check(
    evidence: Evidence | PathLike,
    policy: PathLike | Mapping[str, Any],
    *,
    candidate: str | None = None,
    baseline: Evidence | PathLike | None = None,
    baseline_candidate: str | None = None,
    changed: bool = False,
    max_cases: int = MAX_CASES,
) -> Decision:
    """Decide whether a candidate meets a policy. Failing is a result, and raises nothing.

    A candidate id may be left out where its evidence has only one. With `changed`, the decision
    lists up to `max_cases` of the cases whose score moved, with their outputs.
    """
    with playing("candidate"):
        head = Run.select(load(evidence), candidate, "candidate")
    with playing("policy"):
        policy_file = PolicyFile.read(policy)
    base = None
    if baseline is not None:
        with playing("baseline"):
            loaded = head.evidence if baseline == evidence else load(baseline)
            base = Run.select(loaded, baseline_candidate, "baseline")
    elif changed:
        raise _needs_baseline("--changed", "changed_requires_baseline")
    elif baseline_candidate is not None:
        raise _needs_baseline("--baseline-candidate-id", "baseline_candidate_without_baseline")
    requirements = policy_file.requirements()
    asked = [(rule, limit) for rule in RULES if (limit := requirements.value(rule.id)) is not None]
    for rule in (rule for rule, _ in asked if rule.needs_baseline and base is None):
        raise _needs_baseline(f"{policy_file.place}, {rule.id}", "missing_baseline")

    own_facts = RunFacts(head)
    facts = Facts(own_facts, RunFacts(base) if base else own_facts)
    pair = Pair(head, base or head)
    own = [Issue(f.code, "candidate", "candidate", f.detail) for f in _flaws(facts.candidate)]
    theirs = [
        Issue(f.code, "baseline", "comparison", f.detail) for f in _flaws(facts.baseline) if base
    ]
    issues = [*own, *theirs, *_mismatches(pair)]
    verdicts = [
        judge(
            rule,
            limit,
            Measurement() if (issues if rule.needs_baseline else own) else rule.measure(facts),
        )
        for rule, limit in asked
    ]
    # A run with no answers is comparable and its rules stand, but it must never pass.
    is_silent = own_facts.counts.errors == own_facts.counts.items and not issues
    return Decision(
        rules=verdicts,
        evidence_issues=issues + [Issue("no_answered_items", "candidate", "candidate")] * is_silent,
        population=None if issues else facts.population,
        candidate=_subject(head, is_sound=not own),
        baseline=_subject(base, is_sound=not theirs) if base else None,
        policy_sha256=policy_file.sha256,
        item_differences=pair.item_differences,
        changed=changed_cases(pair, max_cases) if changed and not issues else None,
    )


def _needs_baseline(place: str, code: str) -> InputError:
    fix = "give --baseline, which may be the same evidence as the candidate's"
    return InputError(place, "this compares with a baseline, and none is given", fix, code)


def _flaws(facts: RunFacts) -> Iterator[Flaw]:
    run = facts.run
    yield from run.flaws
    if run.candidate.configuration is None:
        yield Flaw("missing_or_invalid_config")
    if facts.counts.items != run.evidence.item_count:
        yield Flaw("receipt_population_mismatch")


def _mismatches(pair: Pair) -> Iterator[Issue]:
    head, base = pair.candidate.evidence.manifest, pair.baseline.evidence.manifest
    if head.experiment_id is None or base.experiment_id is None:
        yield Issue("workload_mismatch", "both", "comparison", "no id is given")
    elif head.experiment_id != base.experiment_id:
        detail = f"{quoted(head.experiment_id)} against {quoted(base.experiment_id)}"
        yield Issue("workload_mismatch", "both", "comparison", detail)
    if (head.metrics[0], head.reference_source) != (base.metrics[0], base.reference_source):
        sides = (
            f"{m.metrics[0]} v{m.metrics[0].version} on {m.reference_source}" for m in (head, base)
        )
        yield Issue("evaluator_hash_mismatch", "both", "comparison", " against ".join(sides))
    if pair.item_differences:
        yield Issue("content_hash_mismatch", "both", "comparison")


def _subject(run: Run, *, is_sound: bool) -> Subject:
    source, manifest, candidate = run.evidence.source, run.evidence.manifest, run.candidate
    sha256 = (source.sha256 if source else digest(manifest.encode())).removeprefix("sha256:")
    if not is_sound or candidate.configuration is None:
        return Subject(candidate.candidate_id, sha256)
    item_files = json_digest([part.sha256 for part in manifest.tables.items])
    return Subject(
        candidate.candidate_id,
        sha256,
        step_id=manifest.step_id,
        assurance=candidate.assurance,
        origin=manifest.origin,
        config_hash=json_digest(candidate.configuration.to_dict()),
        content_hash=(source and source.content_hash) or item_files,
        evaluator_hash=json_digest(msgspec.to_builtins(manifest.metrics[0])),
    )
