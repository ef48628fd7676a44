"""Who writes to a run: its attempts, whom a cell waits for, and how the run ended. No I/O."""

import bisect
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from ranklog._contract.protocol import Ending, Hello
from ranklog._contract.views import Failure

from .blame import Cause, Verdict, first_cause, hang_failure, has_actors
from .reduce import Origin
from .writer import Writer

LOWER_RANK_WAIT = 30.0
"""How long an attempt's backends wait for a rank under the lowest that has called the tracker."""


class StoredSetting(NamedTuple):
    """One writer's last word on one config, summary or definition key."""

    key: str
    writer: int
    time: float
    value: bytes


class JobExit(NamedTuple):
    """How `ranklog run` saw an attempt end. It is stored."""

    attempt: int
    ending: Ending


def exit_of(attempt: int, latest: JobExit | None) -> Ending | None:
    return latest.ending if latest and latest.attempt == attempt else None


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
            w.number: self._origin(w, attempt_of.get(w.hello.writer) or self.attempt_at(w.hello.started))
            for w in self.writers.values()
        }
        self.has_stages = any(source.stage for source in self.sources.values())
        pairs = enumerate(itertools.pairwise(self.attempts), 2)
        self._next_stages = {number for number, (before, attempt) in pairs if _is_next_stage(before, attempt)}
        self._awaited = [_awaited(attempt) for attempt in self.attempts]
        self._told_size = _world_size(self.current)
        self.world_size = self._told_size or max(self.current, default=0) + 1
        self._live = [writer for writer in self.current.values() if writer.ending is None]
        self.was_ended_by_scheduler = any(w.ending and w.ending.imposed for w in self.current.values())
        self._cause = first_cause(self.current, self.parents, self.world_size)

    @property
    def is_superseded(self) -> bool:
        """It only watched a launch that now has a run of its own."""
        return any(writer.status.is_superseded for writer in self.current.values())

    def awaited(self, attempt: int) -> int | None:
        """A bit for each rank that a cell still waits for, or None while the world size is unknown."""
        return self._awaited[attempt - 1] if attempt <= len(self._awaited) else None

    def may_go_back(self, number: int) -> bool:
        """Whether a writer is part of a resumed job. A guest is not, nor is the next stage that one parent spawns."""
        attempt = self.sources[number].attempt
        return attempt > 1 and self.writers[number].hello.role != "guest" and attempt not in self._next_stages

    def horizon(self, now: float, grace: float) -> float:
        """Cells opened by this time have waited out the grace while every live rank had nothing more to send."""
        return min([now, *[writer.caught_up for writer in self._live]]) - grace

    @property
    def has_ended(self) -> bool:
        """Whether all that have joined have ended."""
        return not self._live and all(writer.ending for writer in self._deciding)

    @property
    def _deciding(self) -> list[Writer]:
        return [*self.current.values(), *self.parents] or list(self.writers.values())

    def is_over(self, now: float, grace: float) -> bool:
        """Whether all have ended. Ranks that have not joined yet get the grace to do so."""
        if not self.has_ended:
            return False
        if size := self._told_size:
            all_joined = len(self.current) == size
        else:
            all_joined = bool(self.current) and all(w.hello.launcher == "script" for w in self.current.values())
        all_joined |= 0 in self.current and self.current[0].status.rank0_only
        return all_joined or bool(self.parents) or now >= max((w.heard for w in self._deciding), default=0) + grace

    def verdict(self, now: float, grace: float, job_exit: Ending | None = None) -> Verdict:
        over = self.is_over(now, grace)
        failed_exit = job_exit if job_exit and job_exit.kind != "finished" else None
        own_cause = None if self._was_only_put_away(job_exit) else self._cause
        if (cause := self._killed_as_hung(failed_exit) or own_cause or self._unseen_cause(failed_exit)) is None:
            return Verdict("finished" if over else "running", None)
        writer, verdict = cause
        # Peers can hang in a collective for half an hour, and the run should not look healthy meanwhile.
        shows = over or self.has_ended or now >= writer.heard + grace
        return verdict if shows else verdict._replace(state="running")

    def past_verdict(self, attempt: int, job_exit: JobExit | None) -> Verdict:
        """How an attempt before the newest ended."""
        ranks = self.attempts[attempt - 1].values()
        parents = {writer.hello.parent for writer in ranks} - {w.hello.parent for w in self.attempts[attempt].values()}
        alone = Roster([*ranks, *(writer for writer in self.writers.values() if writer.hello.writer in parents)])
        verdict = alone.verdict(math.inf, 0, exit_of(attempt, job_exit))
        return verdict._replace(state="crashed") if verdict.state == "running" else verdict

    def attempt_of(self, setting: StoredSetting) -> int:
        source = self.sources[setting.writer]
        # A parent or a guest outlives attempts, so its calls count for the one that they fall in.
        return max(source.attempt, self.attempt_at(setting.time)) if source.is_helper else source.attempt

    def attempt_at(self, time: float) -> int:
        return max(1, bisect.bisect_right(self._starts, time))

    def had_ended(self, attempt: int, time: float) -> bool:
        ranks = self.attempts[attempt - 1].values() if attempt <= len(self.attempts) else ()
        return all(writer.ending and writer.ending.time < time for writer in ranks)

    def expected(self, attempt: int) -> int:
        """A bit for each rank that is known to be there and may still log."""
        if (awaited := self.awaited(attempt)) is not None:
            return awaited
        logging = (writer for writer in self._live if not writer.status.quiet)
        return sum(1 << writer.hello.rank for writer in logging) if attempt == len(self.attempts) else 0

    def winners(self, settings: Iterable[StoredSetting]) -> dict[str, Any]:
        """For each key: the newest attempt, then the lowest rank, then the latest call."""
        chosen = {setting.key: setting.value for setting in sorted(settings, key=self._precedence)}
        return {key: msgspec.msgpack.decode(value) for key, value in sorted(chosen.items())}

    def conflicts(self, settings: Iterable[StoredSetting]) -> dict[str, dict[int, Any]]:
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

    def _origin(self, writer: Writer, attempt: int) -> Origin:
        """A helper holds the stage of its rank."""
        rank = writer.hello.rank
        holder = self.attempts[attempt - 1].get(rank, writer) if attempt <= len(self.attempts) else writer
        is_helper = writer.number not in self.bits
        return Origin(attempt, rank, is_helper, writer.hello.writer, stage=holder.status.stage or 0)

    def _precedence(self, setting: StoredSetting) -> tuple[int, int, float, str]:
        source = self.sources[setting.writer]
        return self.attempt_of(setting), -source.rank, setting.time, source.writer

    def _was_only_put_away(self, job_exit: Ending | None) -> bool:
        """Ray kills its actors when the work is done, and a forked rank leaves by `os._exit`. Neither says goodbye."""
        may_be_well = job_exit.kind == "finished" if job_exit else has_actors(self.current)
        if not may_be_well:
            return False
        endings = [writer.ending for writer in (*self.current.values(), *self.parents) if writer.ending]
        has_parent_vanished = any(w.ending and w.ending.kind == "vanished" for w in self.parents)
        return not has_parent_vanished and not any(each.message or each.kind == "failed" for each in endings)

    def _killed_as_hung(self, job_exit: Ending | None) -> Cause | None:
        """`ranklog run` says so before it kills. How the ranks then take the signal changes nothing."""
        if not (job_exit and job_exit.imposed and self.current):
            return None
        failure = hang_failure(self.current, job_exit.blames, job_exit.message, job_exit.exit_code)
        return Cause(self.current[min(self.current)], Verdict("crashed", failure))

    def _unseen_cause(self, job_exit: Ending | None) -> Cause | None:
        """No rank saw a failure, but the job's exit code tells of one. Runs that were finished by a call stay so."""
        if job_exit is None:
            return None
        exited = [(e.time, w.number) for w in (*self.current.values(), *self.parents) if (e := w.ending) and e.at_exit]
        if not exited:
            return None
        _, first_to_exit = min(exited)
        writer = self.writers[first_to_exit]
        failure = Failure(writer.hello.rank, writer.hello.host, writer.step, job_exit.message, job_exit.exit_code)
        if self.world_size > 1 or self.parents:  # the code may be any process's
            failure = Failure(None, "", None, job_exit.message, job_exit.exit_code)
        return Cause(writer, Verdict("failed", failure))


def _group_attempts(ranks: Iterable[Writer]) -> list[dict[int, Writer]]:
    """Split ranks, in the order of their start, wherever one is claimed again or its job has restarted."""
    attempts: list[dict[int, Writer]] = []
    generations: dict[str, str] = {}
    for writer in ranks:
        hello = writer.hello
        restarted = generations.get(hello.node, hello.generation) != hello.generation
        if not attempts or hello.rank in attempts[-1] or restarted or _outgrows(hello, attempts[-1]):
            attempts.append({})
            generations = {}
        attempts[-1][hello.rank] = writer
        generations[hello.node] = hello.generation
    return attempts


def _outgrows(hello: Hello, attempt: dict[int, Writer]) -> bool:
    """Whether a rank belongs to a resume with more ranks: the attempt had no place for it, and had ended."""
    if not all(writer.ending and writer.ending.time < hello.started for writer in attempt.values()):
        return False
    if size := _world_size(attempt):
        return hello.rank >= size
    return hello.launcher != "script" and all(writer.hello.launcher == "script" for writer in attempt.values())


def _is_next_stage(before: dict[int, Writer], attempt: dict[int, Writer]) -> bool:
    parents = {writer.hello.parent for writer in (*before.values(), *attempt.values())}
    ended_well = all(writer.ending is None or writer.ending.kind == "finished" for writer in before.values())
    return len(parents) == 1 and None not in parents and ended_well


def _world_size(attempt: dict[int, Writer]) -> int | None:
    told = max((writer.status.world_size or 0 for writer in attempt.values()), default=0)
    return max(told, max(attempt) + 1) if told else None


def _awaited(attempt: dict[int, Writer]) -> int | None:
    if 0 in attempt and attempt[0].status.rank0_only:
        return int(attempt[0].ending is None)
    if (size := _world_size(attempt)) is None:
        return None
    return (1 << size) - 1 - sum(1 << rank for rank, writer in attempt.items() if writer.ending or writer.status.quiet)
