"""A decision as test results: a test for each rule, and a failed one for each evidence issue."""

from rc_analytics.gate.decision import Decision, Verdict
from rc_analytics.render.decision import explanation, issue_note, item_notes, measured, subject
from rc_analytics.render.document import Pieces, Verbatim
from rc_analytics.render.junit import MAX_TEXT, Case, to_junit
from rc_analytics.render.sentences import agreement_note, explained

_SUITE = "rca check"


def decision_junit(decision: Decision) -> str:
    agreement = agreement_note(decision.reference_source)
    cases = [_case(verdict, agreement) for verdict in decision.rules]
    cases += [
        Case(f"evidence.{issue.side}.{issue.code}", "indeterminate", issue_note(issue))
        for issue in decision.evidence_issues
    ]
    properties = {
        "status": decision.status,
        "measures": decision.measures,
        "policy_sha256": decision.policy_sha256,
    }
    suite = [_SUITE, " ", *subject(decision), " (agreement, not accuracy)" * bool(agreement)]
    return to_junit(suite, cases, properties, notes=list(item_notes(decision)))


def _case(verdict: Verdict, agreement: Pieces) -> Case:
    message = [f"{verdict.status}: ", measured(verdict), "; ", *explained(verdict.reason)]
    details = [line for line in (explanation(verdict), agreement) if line]
    return Case(Verbatim(verdict.id, MAX_TEXT), verdict.status, message, details)
