"""`memory`: a host, a control group or a GPU whose memory climbs steadily towards its limit."""

import itertools
from collections import deque
from typing import NamedTuple

from .alerts import duration

_SPACINGS = 2.0, 10.0, 60.0, 900.0
"""A leak may take a minute to kill, or days. Each spacing keeps the last samples that lie so far apart."""
_SAMPLES = 16
_QUARTER = 4
_FULL_ENOUGH = 0.7
_LOOK_AHEAD = 4
"""A climb is projected at most this many times as far ahead as it has been watched."""


class Sample(NamedTuple):
    """How full a memory was, from 0 to 1."""

    time: float
    share: float


class Climb(NamedTuple):
    """A steady rise that would end at the limit."""

    share: float
    seconds_left: float

    def describe(self) -> str:
        return f"is {self.share:.0%} full and climbs steadily, so it may run out in {duration(self.seconds_left)}"


class Gauge:
    """The recent past of one memory."""

    def __init__(self) -> None:
        self._kept = {spacing: deque[Sample](maxlen=_SAMPLES) for spacing in _SPACINGS}
        self._last = Sample(0.0, 0.0)

    def add(self, sample: Sample) -> None:
        self._last = sample
        for spacing, kept in self._kept.items():
            if not kept or sample.time - kept[-1].time >= 0.95 * spacing:
                kept.append(sample)

    def climb(self) -> Climb | None:
        if self._last.share < _FULL_ENOUGH:
            return None
        for kept in self._kept.values():
            if len(kept) == _SAMPLES and (rate := _steady_rate(list(kept))) and self._last.share >= kept[-2].share:
                left = max(0.0, 1 - self._last.share) / rate
                if left < _LOOK_AHEAD * (kept[-1].time - kept[0].time):
                    return Climb(self._last.share, left)
        return None


def _steady_rate(samples: list[Sample]) -> float | None:
    """The share gained each second, or None if the climb is not steady, as with a saw's teeth or a plateau.

    The lowest sample of each quarter must lie above that of the quarter before, each time by about as much.
    """
    lows = [min(samples[n : n + _QUARTER], key=lambda each: each.share) for n in range(0, _SAMPLES, _QUARTER)]
    rises = [after.share - before.share for before, after in itertools.pairwise(lows)]
    has_levelled = samples[-1].share - samples[-_QUARTER].share < min(rises) / 4
    if min(rises) <= 0 or max(rises) > 3 * min(rises) or has_levelled:
        return None
    return (lows[-1].share - lows[0].share) / (lows[-1].time - lows[0].time)
