"""`quota`: the account's disk is full, or will be within a day."""

from collections.abc import Iterator
from typing import NamedTuple

from ranklog._contract.views import Alert

from .alerts import Finding

WARNING = 86400.0
KEPT_STEPS = 97
"""At the quota, one step in so many keeps its ranks' own values. It is prime, so that no logging interval avoids it."""


class Outlook(NamedTuple):
    """How long an account's quota lasts at its current rate."""

    quota: str
    seconds: float

    @property
    def is_full(self) -> bool:
        return self.seconds <= 0


def findings(outlook: Outlook | None) -> Iterator[Finding]:
    if outlook is None or outlook.seconds >= WARNING:
        return
    quota = f"the account's disk quota of {outlook.quota}"
    advice = "Ask the admin for more, or to run `ranklog gc`"
    if outlook.is_full:
        kept = f"The reduced rows are kept, but each rank's own values at one step in {KEPT_STEPS} only, and files wait"
        yield Finding("full", Alert("quota", None, None, f"{quota} is full. {kept}. {advice}"))
    else:
        when = f"in about {outlook.seconds / 3600:.0f} h" if outlook.seconds >= 3600 else "within an hour"
        yield Finding("soon", Alert("quota", None, None, f"at this rate, {quota} will be full {when}. {advice}"))
