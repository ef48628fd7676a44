"""`stalled`: alive, but with no progress for much longer than usual, and with every main thread standing still.

Validation and checkpoints log nothing either. They are told from a hang by a stack that keeps changing
or a thread that keeps reading and writing, and by the pauses that the job has come back from before.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ranklog._contract.views import Alert
from ranklog._contract.vitals import Stack

from ..pace import Pace
from ..ranks import name_ranks
from . import stacks
from .alerts import Finding, duration
from .collectives import Diagnosis, Evidence, diagnose

_USUAL_STEPS = 10
_LONGEST_PAUSES = 2
_EXTRA_PATIENCE = 15
"""How many times the floor a job gets before its second step, and while its stacks keep changing."""
_OF_THE_TIMEOUT = 0.75  # the alert must come before torch gives up, and ends the ranks that only waited
_MOST_PLACES = 6
_BUSY = 0.05  # of a core; a loop that sleeps and polls takes less


class Activity(NamedTuple):
    """One live rank. Its times run only while the daemon hears it."""

    rank: int
    step: int | None
    pace: Pace
    idle: float
    """Since it or a helper of it last logged, or ended a timed section."""
    going: float = math.inf
    """Since its last pause ended."""
    still: float = 0.0
    """Since its stack last moved."""
    stack: Stack | None = None
    computed: float = 0.0
    """The CPU time that it has used since then."""
    unstirred: float = math.inf
    """Since its main thread last read or wrote anything."""

    def is_busy(self, floor: float) -> bool:
        if self.stack is None:
            return False
        if self.stack.gpu_work is not None and self.still >= floor / 2:  # it spins in `loss.item()` or the like
            return False
        return (
            min(self.still, self.unstirred) < floor / 2
            or self.computed > _BUSY * self.still
            or stacks.is_compiling(self.stack.frames)
        )


def is_worth_a_look(idle: float, floor: float) -> bool:
    return idle > floor / 4


def has_moved(before: Stack | None, now: Stack | None) -> bool:
    """Whether a stack has changed. Lines do not count, or a loop that spins in one function would pass for work."""

    def mark(stack: Stack | None) -> object:
        return stack and (stack.traffic, stack.gpu_work, [(frame.file, frame.function) for frame in stack.frames])

    return mark(before) != mark(now)


def patience(pace: Pace, floor: float) -> float:
    return max(floor, _USUAL_STEPS * pace.usual, _LONGEST_PAUSES * pace.longest)


def stalled(
    ranks: Sequence[Activity], floor: float, gone: Mapping[int, Evidence]
) -> Iterator[tuple[Sequence[Activity], Finding]]:
    """Yield the stuck ranks with their finding, whose subject is for the caller to give.

    `gone` has the ranks that have finished or fallen silent.
    """
    if not ranks or any(rank.stack and rank.stack.resting for rank in ranks):
        return
    deadline = _OF_THE_TIMEOUT * _shortest_timeout(ranks)
    floor = min(floor, deadline)
    paced = [rank for rank in ranks if rank.pace.gaps]
    limit = max((patience(rank.pace, floor) for rank in paced), default=_EXTRA_PATIENCE * floor)
    idle = min(rank.idle for rank in ranks)
    is_still = all(rank.still >= floor / 2 for rank in ranks)
    is_overdue = idle > limit and bool(paced or len(ranks) > 1)  # a lone script that has not begun has no peer
    is_long_overdue = idle > max(_EXTRA_PATIENCE * floor, 3 * limit)
    is_due = idle > deadline or (is_overdue and (is_still or is_long_overdue))
    is_aborting = any(rank.stack and rank.stack.aborting for rank in ranks)
    is_abort_traced = is_aborting and all(rank.stack and rank.stack.trace for rank in ranks)
    # Silence alone may be an outage, in which the job goes on. So while a rank is silent, only a flight record counts.
    has_silent = any(evidence.state == "silent" for evidence in gone.values())
    if is_due or (is_still and idle > floor) or is_abort_traced:
        heard = {rank.rank: Evidence("heard", rank.stack or Stack(), rank.is_busy(floor)) for rank in ranks}
        diagnosis = diagnose({**gone, **heard}, idle)
        if (diagnosis and (is_due or diagnosis.is_certain)) or (is_due and not has_silent):
            finding = _describe(ranks, floor, diagnosis)
            is_holding_up = diagnosis or any(rank.stack and stacks.waits_for_peers(rank.stack.frames) for rank in ranks)
            if paced or is_holding_up or not finding.is_busy:  # otherwise the job is no training, and is at work
                yield ranks, finding
    if is_overdue or has_silent:
        return
    yield from _left_behind(ranks, floor)


def _left_behind(ranks: Sequence[Activity], floor: float) -> Iterator[tuple[Sequence[Activity], Finding]]:
    """Yield each rank that has stopped while the others go on, as can happen where no collective ties them together."""
    # After a common pause, some ranks are just heard sooner, so one that has only now resumed does not count.
    going = (rank for rank in ranks if rank.going > floor / 2 and not is_worth_a_look(rank.idle, floor))
    ahead = sorted(rank.step for rank in going if rank.step is not None)
    if 2 * len(ahead) >= len(ranks):
        for rank in (rank for rank in ranks if rank.pace.gaps):
            behind = rank.step is not None and rank.step < ahead[0]
            waits = rank.stack is not None and stacks.waits_for_peers(rank.stack.frames)
            if behind and not waits and rank.idle > patience(rank.pace, floor) and rank.still >= floor / 2:
                yield [rank], _describe([rank], floor, aside=", while the others go on")


def _shortest_timeout(ranks: Sequence[Activity]) -> float:
    timeouts = [math.inf]
    for stack in (rank.stack for rank in ranks if rank.stack):
        wait = stack.trace.wait if stack.trace else None
        timeouts += filter(None, (stack.set_up_timeout, wait.timeout if wait else None))
    return min(timeouts)


def _describe(ranks: Sequence[Activity], floor: float, diagnosis: Diagnosis | None = None, aside: str = "") -> Finding:
    groups = stacks.group({rank.rank: rank.stack.frames if rank.stack else () for rank in ranks})
    step = max((rank.step for rank in ranks if rank.step is not None), default=None)
    if diagnosis:
        alert = Alert("stalled", diagnosis.rank, step, diagnosis.message)
        return Finding("", alert, tuple(groups), is_busy=diagnosis.is_busy, ranks=diagnosis.ranks)
    places = [f"{name_ranks(group.ranks)} {group.place}" for group in groups]
    if len(places) > _MOST_PLACES:
        places[_MOST_PLACES // 2 : -_MOST_PLACES // 2] = [f"{len(places) - _MOST_PLACES} more places"]
    since = "before the first step" if step is None else f"after step {step}"
    message = f"no progress for {duration(min(rank.idle for rank in ranks))} {since}{aside}: {'; '.join(places)}"
    free = (rank for rank in ranks if not (rank.stack and stacks.waits_for_peers(rank.stack.frames)))
    is_busy = any(rank.is_busy(floor) for rank in free)
    return Finding("", Alert("stalled", stacks.suspect(groups), step, message), tuple(groups), is_busy=is_busy)
