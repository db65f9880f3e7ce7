"""The report of `rca verify`."""

from rc_analytics.render import figures
from rc_analytics.render.document import Block, Bullets, Heading, Line, Verbatim
from rc_analytics.render.sentences import flaw_line
from rc_analytics.scoring.verify import Verification


def verification_report(verification: Verification) -> list[Block]:
    receipts = figures.counted(verification.receipts, "receipt")
    notes: list[Line] = [*map(flaw_line, verification.flaws)]
    if verification.rescored and verification.verified:
        metrics = Verbatim(", ".join(verification.rescored))
        notes.append(
            [f"The digests agree, and {receipts} score the same again with ", metrics, "."]
        )
    if verification.not_rescored:
        metrics = Verbatim(", ".join(verification.not_rescored))
        notes.append([metrics, " cannot be computed here, so those scores were not checked."])
    status = "verified" if verification.verified else "failed"
    return [Heading(f"Verify: {status} (exit {verification.exit_code})"), Bullets(notes)]
