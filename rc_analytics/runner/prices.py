"""What a call costs."""

from rc_analytics.files import PathLike
from rc_analytics.runner.providers.calls import Usage


class Prices:
    def __init__(self, table: PathLike | None = None) -> None:
        pass

    def price(self, provider: str, model: str, usage: Usage) -> float | None:
        """US dollars, or None where that is not known."""
        return usage.billed_usd
