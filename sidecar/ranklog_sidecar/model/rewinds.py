"""Where a resumed job went back: for each key, the step from which an attempt supersedes all earlier ones. No I/O."""

import math
from collections.abc import Iterable


class Rewinds:
    """The lowest step of each series in each attempt."""

    def __init__(self, stored: Iterable[tuple[int, int, int]]) -> None:
        """Each is a series, an attempt, and the lowest step at which that attempt logged it."""
        self._steps: dict[int, dict[int, int]] = {}
        for series, attempt, step in stored:
            self.lower(series, attempt, step)

    def lower(self, series: int, attempt: int, step: int) -> bool:
        """Return whether the attempt had not gone back so far yet."""
        steps = self._steps.setdefault(series, {})
        if is_news := step < steps.get(attempt, math.inf):
            steps[attempt] = step
        return is_news

    def forget(self, series: int) -> None:
        self._steps.pop(series, None)

    def of(self, series: int) -> list[tuple[int, int]]:
        """Each attempt that went back, and how far."""
        return list(self._steps.get(series, {}).items())

    def start(self, series: int, attempt: int) -> int | None:
        return self._steps.get(series, {}).get(attempt)

    def end(self, series: int, attempt: int) -> float:
        """The step from which this attempt's values are superseded."""
        return min((step for later, step in self._steps.get(series, {}).items() if later > attempt), default=math.inf)
