"""Asks the idle ranks of one run for their stacks, and gives those to the stall detector."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from ranklog._contract.vitals import Stack

from ...model.detect import stall
from ...model.detect.alerts import Finding, RaisedAlert
from ...model.detect.collectives import Evidence
from ...model.roster import Roster
from ...model.writer import Writer


class _Seen(NamedTuple):
    """An idle rank's stack, since when it has not moved, and its CPU time at that moment."""

    stack: Stack | None
    since: float
    cpu: float = 0.0
    stirred: float = -math.inf
    """When it last read or wrote anything."""


class Stalls:
    """Finds the stalls of one run. It keeps nothing that a restart of the daemon could not gather again."""

    def __init__(self) -> None:
        self._stacks: dict[int, _Seen] = {}
        self._resumed: dict[int, float] = {}
        self._progressed = 0.0
        """When any rank last logged, which stands for the ranks that never do."""
        self._aborting: Writer | None = None

    def wants_stack(self, writer: Writer) -> bool:
        return writer.number in self._stacks

    def receive(self, writer: Writer, stack: Stack | None, now: float, floor: float) -> None:
        if not writer.status.quiet:
            self._progressed = max(self._progressed, writer.progressed)
        if stack and stack.aborting:
            self._aborting = writer
        idle = now - max(writer.progressed, self._progressed if writer.status.quiet else 0)
        is_urgent = self._aborting is not None and self._aborting.ending is None
        is_live_rank = writer.hello.role == "rank" and writer.ending is None
        needs_stack = is_live_rank and (is_urgent or stall.is_worth_a_look(idle, floor))
        if not needs_stack:
            if self._stacks.pop(writer.number, None):
                self._resumed[writer.number] = now
        elif (seen := self._stacks.get(writer.number)) is None or (stack and stall.has_moved(seen.stack, stack)):
            self._stacks[writer.number] = _Seen(stack, now, stack.cpu if stack else 0.0)
        elif stack:
            has_stirred = seen.stack is not None and stack.traffic_bytes != seen.stack.traffic_bytes
            self._stacks[writer.number] = seen._replace(stack=stack, stirred=now if has_stirred else seen.stirred)

    def findings(
        self, roster: Roster, active: Sequence[RaisedAlert], silent: set[int], floor: float, *, may_begin: bool
    ) -> Iterator[Finding]:
        """Yield the old stalls and the new. One stands until there is progress, even if the job is killed meanwhile."""
        if not (self._stacks or active):
            return
        progressed = self._progress_by_rank(roster)
        stuck: set[int] = set()
        for raised in active:
            ranks = [rank for view in raised.finding.stacks for rank in view.ranks]
            if all(progressed.get(rank, 0) <= raised.time for rank in ranks):
                stuck.update(ranks)
                yield raised.finding
        if not may_begin:
            return
        gone = {rank: Evidence("silent") for rank in silent}
        gone |= {rank: Evidence("finished") for rank, writer in roster.current.items() if writer.ending}
        # A rank's end is the job's progress too. Its last steps may have come after its last heartbeat.
        ended = max((writer.heard for writer in roster.current.values() if writer.ending), default=0)
        live = (writer for rank, writer in roster.current.items() if rank not in gone)
        activities = [self._activity(writer, max(ended, progressed[writer.hello.rank])) for writer in live]
        # Of a job that is only watched, some ranks may be under another `ranklog run`, or under none.
        sees_some = len(roster.current) < roster.world_size and all(
            w.hello.run.only_watches for w in roster.current.values()
        )
        for group, finding in stall.stalled(activities, floor, gone):
            if sees_some and finding.alert.rank not in roster.current:
                continue
            if stuck.isdisjoint(each.rank for each in group):
                first = roster.current[group[0].rank]
                began = max(progressed[each.rank] for each in group)
                yield structs.replace(finding, subject=f"{first.hello.writer}/{began}")

    def _progress_by_rank(self, roster: Roster) -> dict[int, float]:
        progressed: dict[int, float] = {}
        for writer in roster.writers.values():
            if writer.hello.role != "guest":
                progressed[writer.hello.rank] = max(progressed.get(writer.hello.rank, 0), writer.progressed)
        for rank in (rank for rank, writer in roster.current.items() if writer.status.quiet):
            progressed[rank] = max(progressed[rank], self._progressed)
        return progressed

    def _activity(self, writer: Writer, progressed: float) -> stall.Activity:
        stack, since, cpu, stirred = self._stacks.get(writer.number, _Seen(None, writer.caught_up))
        idle = writer.caught_up - progressed
        still = writer.caught_up - since
        going = writer.caught_up - self._resumed.get(writer.number, -math.inf)
        computed = stack.cpu - cpu if stack else 0.0
        return stall.Activity(
            writer.hello.rank, writer.step, writer.pace, idle, going, still, stack, computed, writer.caught_up - stirred
        )
