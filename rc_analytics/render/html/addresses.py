"""Where the server's pages are, and how a long list is cut into pages."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlencode

from rc_analytics.evidence.store import RunRecord
from rc_analytics.render import figures
from rc_analytics.render.document import Pieces, Verbatim


def address(path: str, **query: str | int | None) -> str:
    """Users' text goes in the query, where any character survives."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


@dataclass(frozen=True)
class RunPages:
    """A run and the addresses of its pages. Under a proof link, none of them leads off the link."""

    run: RunRecord
    secret: str | None = None

    @property
    def title(self) -> str:
        names = dict.fromkeys(filter(None, [self.run.experiment_id, self.run.name]))
        return " · ".join(str(Verbatim(name, 80)) for name in names) or "Unnamed experiment"

    @property
    def marks(self) -> Pieces:
        """What must be seen wherever the run is named."""
        marks = {"no case evidence": not self.run.has_cases, "not fit to publish": self.run.caveats}
        return [piece for mark, applies in marks.items() if applies for piece in (" ", mark)]

    @property
    def report(self) -> str:
        return f"/proof/{self.secret}" if self.secret else f"/runs/{self.run.run_id}"

    @property
    def trend(self) -> str | None:
        experiment = None if self.secret else self.run.experiment_id
        return experiment and address("/trend", experiment=experiment)

    def receipts(self, candidate: str, **filters: str | int | None) -> str:
        return address(f"{self.report}/receipts", candidate=candidate, **filters)

    def receipt(self, candidate: str, item: str) -> str:
        return address(f"{self.report}/receipt", candidate=candidate, item=item)

    def comparison(self, candidate: str, baseline: str, baseline_run: str | None = None) -> str:
        path = f"{self.report}/against" if baseline_run else f"{self.report}/compare"
        return address(path, candidate=candidate, baseline_run=baseline_run, baseline=baseline)


@dataclass(frozen=True)
class Pager:
    number: int
    """From 1."""
    size: int
    total: int
    noun: str
    href: Callable[[int], str]

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, self.number * self.size)

    @property
    def span(self) -> str:
        start, end = self.rows.start + 1, min(self.rows.stop, self.total)
        whole = figures.counted(self.total, self.noun)
        if self.number == 1 and self.total <= self.size:
            return whole
        return f"{start:,} to {end:,} of {whole}" if start <= end else f"Past the last of {whole}"

    @property
    def steps(self) -> dict[str, str | None]:
        """Each step's address, or None where it leads nowhere. Empty if there is one page."""
        last = max(-(-self.total // self.size), 1)
        back = min(self.number - 1, last)
        steps = {"First": 1, "Previous": back, "Next": self.number + 1, "Last": last}
        leads = {name: 1 <= n <= last and n != self.number for name, n in steps.items()}
        if not any(leads.values()):
            return {}
        return {name: self.href(n) if leads[name] else None for name, n in steps.items()}
