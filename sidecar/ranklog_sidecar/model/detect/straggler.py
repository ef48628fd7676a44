"""`straggler`: a rank that keeps taking longer than its peers in one timed section.

Whole steps tell nothing, since DDP makes every rank wait for the slowest.
"""

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ranklog._contract.vitals import Lap

from .alerts import duration

_LEAST_LAPS = 8
_QUARTERS = 4
_TIMES_PEERS = 1.5
_SHARE_OF_STEP = 0.1
_LEAST_SECONDS = 0.02


class Timing(NamedTuple):
    """One rank's recent laps in one section."""

    laps: Sequence[Lap]
    mean: float
    steady: float
    """The mean of its best quarter, which no single pause can raise."""
    period: float
    """From one lap to the next."""


def timing(laps: Sequence[Lap]) -> Timing:
    seconds = [lap.seconds for lap in laps]
    quarters = [seconds[len(laps) * n // _QUARTERS : len(laps) * (n + 1) // _QUARTERS] for n in range(_QUARTERS)]
    steady = min(sum(quarter) / len(quarter) for quarter in quarters) if len(laps) >= _LEAST_LAPS else 0.0
    period = (laps[-1].ended - laps[0].ended) / max(1, len(laps) - 1)
    return Timing(laps, sum(seconds) / len(laps), steady, period)


def stragglers(section: str, timings: Mapping[int, Timing], known: Collection[int]) -> Iterator[tuple[int, str]]:
    """Yield each slow rank with a message. Those that are `known` to be slow clear at half the bar."""
    ranks = {rank: each for rank, each in timings.items() if len(each.laps) >= _LEAST_LAPS}
    if len(ranks) < 2:
        return
    fastest_first = sorted(ranks.values(), key=lambda each: each.mean)
    peer = fastest_first[(len(ranks) - 1) // 2]
    bar = max(_LEAST_SECONDS, (_TIMES_PEERS - 1) * peer.mean, _SHARE_OF_STEP * peer.period)
    for rank, own in sorted(ranks.items()):
        if own.steady - peer.mean > (bar / 2 if rank in known else bar) and not _only_waits(own, peer):
            recent = own.laps[len(own.laps) // 2 :]  # the earlier laps may be from before the rank slowed
            lately = statistics.fmean(lap.seconds for lap in recent)
            typical = f"{duration(lately)} in {section!r}, against {duration(peer.mean)} on a typical rank"
            yield rank, f"rank {rank} takes {typical}"


def _only_waits(own: Timing, peer: Timing) -> bool:
    """Whether a rank takes longer only because it waits for its peer.

    In a section that holds a collective, the punctual ranks take longest, and all leave it together.
    """
    ends = {lap.number: lap.ended for lap in peer.laps}
    lags = [lap.ended - ends[lap.number] for lap in own.laps if lap.number in ends]
    return bool(lags) and abs(statistics.fmean(lags)) < (own.mean - peer.mean) / 4
