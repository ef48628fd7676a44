"""Keeps one run's recent laps and waiting times, and gives them to the two straggler detectors."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ranklog._contract.views import Alert
from ranklog._contract.vitals import MOST_SECTIONS, Laps, Pulse

from ...model.detect import straggler, waiting
from ...model.detect.alerts import Finding, RaisedAlert
from ...model.detect.straggler import Timing
from ...model.roster import Roster
from ...model.timeline import Timeline
from ...model.writer import Writer

_UNTIMED = ""  # no section has this name
_BEGUN = 16  # calls; setting a job up takes fewer
_JUDGED_EVERY = 1.0
_SECONDS_PER_RANK = 0.01


class Stragglers:
    """Finds the slow ranks of one run. It also counts each lap and collective as its writer's progress."""

    def __init__(self) -> None:
        self._timings: defaultdict[str, dict[int, tuple[Writer, Timing]]] = defaultdict(dict)
        self._timed: set[str] = set()
        """The sections with new laps."""
        self._pulses: dict[int, Pulse] = {}
        self._shares: dict[int, waiting.WaitingShares] = {}
        self._has_new_slices = False
        self._judged = -math.inf
        self._step = 0.0

    def receive_laps(self, writer: Writer, news: Laps, now: float) -> None:
        for section, laps in news.items():
            if laps and (section in self._timings or len(self._timings) < MOST_SECTIONS):
                timing = straggler.timing(laps)
                self._timings[section][writer.hello.rank] = writer, timing
                self._timed.add(section)
                writer.timers[section] = timing.mean
                writer.progressed = now

    def receive_pulse(self, writer: Writer, pulse: Pulse, now: float) -> None:
        before = self._pulses.get(writer.number)
        self._pulses[writer.number] = pulse
        has_new_calls = before is None or pulse.calls != before.calls
        if before and has_new_calls:
            writer.progressed = now
        if writer.step is None and pulse.calls >= _BEGUN and has_new_calls:
            times = [pulse.time] if writer.pace.gaps else [pulse.time, pulse.time]  # a first gap needs two
            writer.pace = writer.pace.after(times)
        if before is None:
            self._shares[writer.number] = waiting.WaitingShares(pulse)
        elif pulse.looks > before.looks:
            writer.waiting = writer.waiting or Timeline(int(now) // 2)
            writer.waiting.add(now, pulse.looks - before.looks, max(0, pulse.waits - before.waits))
            self._has_new_slices |= self._shares[writer.number].add(pulse, self._step)

    def findings(self, roster: Roster, active: Sequence[tuple[Writer, RaisedAlert]], now: float) -> Iterator[Finding]:
        """Yield the slow ranks. A section is judged again only when it has news, and until then its alerts stand."""
        pause = max(_JUDGED_EVERY, _SECONDS_PER_RANK * len(roster.current))
        judged = self._timed
        self._timed = set()
        if self._has_new_slices and abs(now - self._judged) >= pause:
            judged.add(_UNTIMED)
        known = defaultdict[str, set[int]](set)
        for writer, raised in active:
            section = raised.finding.section
            known[section].add(writer.hello.rank)
            if section not in judged:
                yield raised.finding
        for section in sorted(judged):
            if section == _UNTIMED:
                self._judged = now
                self._has_new_slices = False
            slow = self._by_laps(roster, section, known) if section else self._by_waiting(roster, known)
            for rank, message in slow:
                writer = roster.current[rank]
                yield Finding(f"{writer.hello.writer}/{section}", Alert("straggler", rank, writer.step, message))

    def _by_laps(self, roster: Roster, section: str, known: dict[str, set[int]]) -> Iterator[tuple[int, str]]:
        timings = {
            rank: timing
            for rank, (writer, timing) in self._timings[section].items()
            if rank in roster.current and roster.sources[writer.number].attempt == max(1, len(roster.attempts))
        }
        for rank, message in straggler.stragglers(section, timings, known[section]):
            yield rank, f"{message} (host {roster.current[rank].hello.host})"

    def _by_waiting(self, roster: Roster, known: dict[str, set[int]]) -> Iterator[tuple[int, str]]:
        """Yield the ranks that the others wait for, except those that a timer has named, since a timer says more."""
        ranks = roster.current
        self._step = max((writer.pace.usual for writer in ranks.values() if writer.step is not None), default=0.0)
        shares = {rank: self._shares[writer.number] for rank, writer in ranks.items() if writer.number in self._shares}
        timed = {rank for section, named in known.items() if section for rank in named} - known[_UNTIMED]
        for rank, message in waiting.stragglers(shares, self._step, known[_UNTIMED]):
            if rank not in timed:
                yield rank, f"rank {rank} on {ranks[rank].hello.host} {message}"
