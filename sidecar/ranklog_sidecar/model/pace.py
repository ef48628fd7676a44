"""How long a writer usually takes between two calls, and the longest pause that it has come back from."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from msgspec import Struct

_MEMORY = 100  # calls for the usual gap, and a pause's own lengths for that pause


class Pace(Struct, frozen=True, omit_defaults=True):
    """All by the writer's own clock, so that an outage is no pause."""

    last: float | None = None
    gaps: int = 0
    usual: float = 0.0
    longest: float = 0.0
    longest_at: float = 0.0

    def after(self, times: Sequence[float]) -> Pace:
        times = times if self.last is None else [self.last, *times]
        if not (gaps := list(map(operator.sub, times[1:], times))):
            return Pace(times[-1], self.gaps, self.usual, self.longest, self.longest_at)
        known = min(self.gaps, _MEMORY)
        usual = (self.usual * known + max(0.0, sum(gaps))) / (known + len(gaps))
        longest = self.longest
        at = self.longest_at
        if (pause := max(gaps)) > longest / 2:
            longest = max(longest, pause)
            at = times[-1]
        elif times[-1] - at > _MEMORY * longest:
            longest = pause
            at = times[-1]
        return Pace(times[-1], self.gaps + len(gaps), usual, longest, at)
