"""While a run's owner is over the quota, each step that closes loses most of its ranks' points. Its row stays."""

from ...model.detect.quota import KEPT_STEPS
from ...store.journal import FIRST_STEP, Journal
from ...store.journal.state import Gaps


class PointThinner:
    """Steps that closed before the quota was full stay whole."""

    def __init__(self, journal: Journal, gaps: Gaps) -> None:
        self._journal = journal
        self._gaps = gaps
        self._done_to: int | None = None
        """None while there is room."""

    def thin(self, *, is_over_quota: bool) -> None:
        if not is_over_quota:
            self._done_to = None
            return
        last_closed = self._last_closed_step()
        if self._done_to is None:
            self._done_to = last_closed
        elif last_closed > self._done_to:
            deleted = self._journal.thin_points(self._done_to, last_closed, KEPT_STEPS)
            if deleted:
                self._gaps.add_thinned(after=self._done_to, upto=last_closed, points=deleted)
            self._done_to = last_closed

    def _last_closed_step(self) -> int:
        oldest_open = self._journal.open_after(FIRST_STEP, 1)
        return oldest_open[0].step - 1 if oldest_open else self._journal.last_step()
