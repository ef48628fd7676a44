"""`straggler` with no timers: the rank that the others wait for is the one that waits least.

Each rank counts how often it is found waiting in a collective. Those shares are compared, and no clocks.
"""

import math
import operator
import statistics
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ranklog._contract.vitals import Frame, Pulse

from . import stacks

_LEAST_LOOKS = 12
_LEAST_CALLS = 2
_LEAST_SLICES = 4
_MOST_SLICES = 48
_QUARTERS = 4
_LEAST_SHARE = 0.15
_LEAST_SECONDS = 0.01
_SIGMAS = 6.0  # a thousand ranks are judged every second for weeks, and chance must never name one
_LOOKS_A_STEP = 4  # more than these within one step tell nothing new, since its work may be uneven
_MOST_NAMED = 8


class Slice(NamedTuple):
    """A stretch of a second or more. It spans two calls at least, so one long pause is one slice, however long."""

    share: float
    looks: int
    seconds: float
    calls: int


class WaitingShares:
    """One rank's recent slices."""

    def __init__(self, first: Pulse) -> None:
        self.slices: deque[Slice] = deque(maxlen=_MOST_SLICES)
        self.haunt: Frame | None = None
        self._start = first

    def add(self, pulse: Pulse, step: float) -> bool:
        """Take a pulse, and return whether it ended a slice. `step` is how long a training step takes."""
        start = self._start
        self.haunt = pulse.haunt
        looks = pulse.looks - start.looks
        seconds = pulse.time - start.time
        calls = abs(pulse.calls - start.calls)
        if looks < _LEAST_LOOKS or calls < _LEAST_CALLS or 0 <= seconds < step:
            return False
        waits = max(0, pulse.waits - start.waits)
        share = min(1.0, waits / looks)
        self.slices.append(Slice(share, looks, max(0.0, seconds), calls))
        self._start = pulse
        return True


class _Summary(NamedTuple):
    share: float
    quarters: list[float]
    looks: float
    """How many independent looks the share is worth."""
    step: float


def stragglers(ranks: Mapping[int, WaitingShares], step: float, known: Collection[int]) -> Iterator[tuple[int, str]]:
    """Yield each slow rank with what to say after its name. Those that are `known` to be slow clear at half the bar."""
    summaries = {rank: _summary(each.slices, step) for rank, each in ranks.items() if len(each.slices) >= _LEAST_SLICES}
    if len(summaries) < max(2, len(ranks) * 3 / 4):
        return
    least_waiting_first = sorted(summaries, key=lambda rank: summaries[rank].share)
    middle = len(summaries) // 2
    peer = summaries[least_waiting_first[middle]]
    for rank in least_waiting_first[: min(_MOST_NAMED, middle)]:
        own = summaries[rank]
        lost = peer.share - own.share
        mean = (peer.share + own.share) / 2
        noise = math.sqrt(max(0.05, mean * (1 - mean)) * (1 / own.looks + 1 / peer.looks))
        gaps = [theirs - ours for theirs, ours in zip(peer.quarters, own.quarters, strict=True)]
        is_significant = lost > max(_LEAST_SHARE, _SIGMAS * noise) and min(gaps) > _LEAST_SHARE / 2
        is_new = is_significant and lost * peer.step > _LEAST_SECONDS
        is_still_slow = rank in known and lost > _LEAST_SHARE / 2
        if is_new or is_still_slow:
            lately = statistics.fmean(gaps[_QUARTERS // 2 :])  # the first quarters may be from before the rank slowed
            percent = round(20 * lately) * 5
            haunt = ranks[rank].haunt
            where = f"; it is most often {stacks.place([haunt])}" if haunt else ""
            yield rank, f"is slow: the others lose about {percent}% of each step waiting for it{where}"


def _summary(recent: Collection[Slice], step: float) -> _Summary:
    shares, looks, seconds, calls = zip(*recent, strict=True)
    quarters = [shares[len(shares) * n // _QUARTERS : len(shares) * (n + 1) // _QUARTERS] for n in range(_QUARTERS)]
    # For a job that logs nothing, each call counts as a step.
    step = max(step, statistics.median(map(operator.truediv, seconds, calls)), 1e-6)
    looks_a_slice = min(statistics.median(looks), _LOOKS_A_STEP * statistics.median(seconds) / step)
    worth = len(shares) * max(1.0, looks_a_slice)
    return _Summary(sum(shares) / len(shares), [sum(quarter) / len(quarter) for quarter in quarters], worth, step)
