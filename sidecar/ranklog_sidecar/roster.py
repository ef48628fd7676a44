"""Who writes to a run: its attempts, whom a cell waits for, and how the run ended. No I/O."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ranklog._protocol import Ending, Hello, Status
from ranklog._views import Failure

from .pace import Pace
from .reduce import Source

# What gloo, NCCL and the store raise in a healthy rank once another has gone.
_LOST_PEER = re.compile(
    r"Connection (closed|reset) by peer|remote process exited|ncclRemoteError|NCCL communicator was aborted"
    r"|DistNetworkError|Timed out waiting \d+ms for (recv|send)|Watchdog caught collective operation timeout"
    r"|gloo/transport/.*(Broken pipe|Socket closed|Connection refused)|monitoredBarrier"
)
_UNSEEN_DEATH = 1.0  # how long after its last sign of life a rank may still have lived


class Writer(Struct):
    number: int
    hello: Hello
    position: int = 0
    status: Status = Status()
    step: int | None = None
    last_time: float = 0.0
    """Of its last record, by its own clock."""
    refused: dict[str, int] = {}
    """What the daemon dropped, by reason."""
    console_bytes: int = 0
    lost: bool = False
    """Silent for so long that it counts as dead, until it speaks again."""
    heard: float = 0.0
    caught_up: float = 0.0
    progressed: float = 0.0
    """When its last value or lap arrived."""
    pace: Pace = Pace()
    timers: dict[str, float] = {}
    records: int | None = None
    """How many have arrived; None if it began under a daemon that did not count."""
    serials: int = 0
    """One more than the highest serial number among them."""

    @property
    def ending(self) -> Ending | None:
        if self.status.ending is None and self.lost:
            return Ending("vanished", max(self.last_time, self.heard), estimated=True)
        return self.status.ending


class Setting(NamedTuple):
    """One writer's last word on one config, summary or definition key."""

    key: str
    writer: int
    time: float
    value: bytes


class Verdict(NamedTuple):
    state: str
    failure: Failure | None


class Roster:
    """Derived from the set of writers alone, so the order of their arrival does not matter.

    A writer's new status or loss calls for a new roster.
    """

    def __init__(self, writers: Iterable[Writer]) -> None:
        self.writers = {w.number: w for w in sorted(writers, key=lambda w: (w.hello.started, w.hello.writer))}
        by_id = {w.hello.writer: w for w in self.writers.values()}
        parents = {w.hello.parent for w in self.writers.values() if w.hello.role == "rank"}
        ranks = [w for w in self.writers.values() if w.hello.role == "rank" and w.hello.writer not in parents]
        self.attempts = _group_attempts(ranks)
        self.current = self.attempts[-1] if self.attempts else {}
        self.parents = [by_id[p] for p in sorted({w.hello.parent or "" for w in self.current.values()}) if p in by_id]
        self._starts = [min(w.hello.started for w in attempt.values()) for attempt in self.attempts]

        attempt_of: dict[str | None, int] = {}
        for number, attempt in enumerate(self.attempts, 1):
            for writer in attempt.values():
                attempt_of[writer.hello.writer] = number
                attempt_of.setdefault(writer.hello.parent, number)
        self.bits = {w.number: 1 << w.hello.rank for w in ranks}
        self.sources = {
            w.number: Source(
                attempt_of.get(w.hello.writer) or self._attempt_at(w.hello.started),
                w.hello.rank,
                w.number not in self.bits,
                w.hello.writer,
            )
            for w in self.writers.values()
        }
        self._awaited = [_awaited(attempt) for attempt in self.attempts]
        self._told_size = _world_size(self.current)
        self.world_size = self._told_size or max(self.current, default=0) + 1
        self._live = [writer for writer in self.current.values() if writer.ending is None]
        self._cause = self._first_cause()

    def awaited(self, attempt: int) -> int | None:
        """A bit for each rank that a cell still waits for, or None while the world size is unknown."""
        return self._awaited[attempt - 1] if attempt <= len(self._awaited) else None

    def horizon(self, now: float, grace: float) -> float:
        """Cells opened by this time have waited out the grace while every live rank had nothing more to send."""
        return min([now, *[writer.caught_up for writer in self._live]]) - grace

    def is_over(self, now: float, grace: float) -> bool:
        """Whether all have ended. Ranks that have not joined yet get the grace to do so."""
        if self._live:
            return False
        deciding = [*self.current.values(), *self.parents] or list(self.writers.values())
        if any(writer.ending is None for writer in deciding):
            return False
        if size := self._told_size:
            all_joined = len(self.current) == size
        else:
            all_joined = bool(self.current) and all(w.hello.launcher == "script" for w in self.current.values())
        all_joined |= 0 in self.current and self.current[0].status.rank0_only
        return all_joined or bool(self.parents) or now >= max((w.heard for w in deciding), default=0) + grace

    def verdict(self, now: float, grace: float, job_exit: Ending | None = None) -> Verdict:
        over = self.is_over(now, grace)
        if (cause := self._cause or self._unseen_cause(job_exit)) is None:
            return Verdict("finished" if over else "running", None)
        writer, verdict = cause
        # Peers can hang in a collective for half an hour, and the run should not look healthy meanwhile.
        return verdict if over or now >= writer.heard + grace else verdict._replace(state="running")

    def winners(self, settings: Iterable[Setting]) -> dict[str, Any]:
        """For each key: the newest attempt, then the lowest rank, then the latest call."""
        chosen = {setting.key: setting.value for setting in sorted(settings, key=self._precedence)}
        return {key: msgspec.msgpack.decode(value) for key, value in sorted(chosen.items())}

    def conflicts(self, settings: Iterable[Setting]) -> dict[str, dict[int, Any]]:
        """The keys on which this attempt's ranks differ, with each rank's value."""
        values: dict[str, dict[int, bytes]] = {}
        current = {writer.number: rank for rank, writer in self.current.items()}
        for setting in settings:
            if setting.writer in current:
                values.setdefault(setting.key, {})[current[setting.writer]] = setting.value
        return {
            key: {rank: msgspec.msgpack.decode(value) for rank, value in sorted(ranks.items())}
            for key, ranks in sorted(values.items())
            if len(set(ranks.values())) > 1
        }

    def _precedence(self, setting: Setting) -> tuple[int, int, float, str]:
        source = self.sources[setting.writer]
        # A parent or a guest outlives attempts, so its calls count for the one that they fall in.
        attempt = max(source.attempt, self._attempt_at(setting.time)) if source.is_helper else source.attempt
        return attempt, -source.rank, setting.time, source.writer

    def _attempt_at(self, time: float) -> int:
        return max(1, bisect.bisect_right(self._starts, time))

    def _unseen_cause(self, job_exit: Ending | None) -> tuple[Writer, Verdict] | None:
        """No rank saw a failure, but the job's exit code tells of one. Runs that were finished by a call stay so."""
        if job_exit is None:
            return None
        exited = [(e.time, w.number) for w in (*self.current.values(), *self.parents) if (e := w.ending) and e.at_exit]
        if not exited:
            return None
        writer = self.writers[min(exited)[1]]
        failure = Failure(writer.hello.rank, writer.hello.host, writer.step, job_exit.message, job_exit.exit_code)
        return writer, Verdict("failed", failure)

    def _first_cause(self) -> tuple[Writer, Verdict] | None:
        ended = [(w, e) for w in self.current.values() if (e := w.ending) and e.kind != "finished"]
        ended.sort(key=lambda pair: (pair[1].time, pair[0].hello.rank))
        vanished = next(((w, e) for w, e in ended if e.kind == "vanished"), None)
        raised = next(((w, e) for w, e in ended if e.kind == "failed" and not _lost_its_peer(e)), None)
        parent = next(((w, e) for w in self.parents if (e := w.ending) and e.kind != "finished"), None)

        if parent and parent[1].blames is not None and raised is None:
            # The parent saw which child ended first, even one that died before it could join.
            child = self.current.get(parent[1].blames)
            if child is None or (child.ending and child.ending.kind == "vanished"):
                killed = "ProcessExitedException" in parent[1].message and (child or "with signal" in parent[1].message)
                step = child.step if child else None
                failure = Failure(parent[1].blames, parent[0].hello.host, step, parent[1].message)
                return parent[0], Verdict("crashed" if killed else "failed", failure)
        first = raised or vanished or next(iter(ended), None)
        if vanished and raised and vanished[1].time + _UNSEEN_DEATH * vanished[1].estimated < raised[1].time:
            first = vanished
        if parent and parent[1].blames is None and parent[1].time < (first[1].time if first else math.inf):
            first = parent
        if (first := first or parent) is None:
            return None
        writer, ending = first
        state = "crashed" if ending.kind == "vanished" else "failed"
        failure = Failure(writer.hello.rank, writer.hello.host, writer.step, last_words(writer), ending.exit_code or 1)
        return writer, Verdict(state, failure)


def last_words(writer: Writer) -> str:
    ending = writer.status.ending
    if ending is None:
        return f"the process (pid {writer.hello.pid}) has not been heard from, and is presumed dead"
    if ending.kind == "vanished":
        return f"the process (pid {writer.hello.pid}) vanished: a signal, the out-of-memory killer or os._exit"
    return ending.message


def _lost_its_peer(ending: Ending) -> bool:
    # Only the first exception counts: cleanup after a real error often trips over a peer that has left.
    first = re.split("\nDuring handling of the above exception|\nThe above exception was the direct", ending.message)[0]
    said = "\n".join(line for line in first.splitlines() if not line.startswith(" "))
    return _LOST_PEER.search(said) is not None


def _group_attempts(ranks: Iterable[Writer]) -> list[dict[int, Writer]]:
    """Split ranks, in the order of their start, wherever one is claimed again or its launcher restarted."""
    attempts: list[dict[int, Writer]] = []
    generations: dict[str, str] = {}
    for writer in ranks:
        hello = writer.hello
        restarted = generations.get(hello.node, hello.generation) != hello.generation
        if not attempts or hello.rank in attempts[-1] or restarted:
            attempts.append({})
            generations = {}
        attempts[-1][hello.rank] = writer
        generations[hello.node] = hello.generation
    return attempts


def _world_size(attempt: dict[int, Writer]) -> int | None:
    told = max((writer.status.world_size or 0 for writer in attempt.values()), default=0)
    return max(told, max(attempt) + 1) if told else None


def _awaited(attempt: dict[int, Writer]) -> int | None:
    if 0 in attempt and attempt[0].status.rank0_only:
        return int(attempt[0].ending is None)
    if (size := _world_size(attempt)) is None:
        return None
    return (1 << size) - 1 - sum(1 << rank for rank, writer in attempt.items() if writer.ending)
