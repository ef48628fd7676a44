"""Gives every rank of a launch the same run id and name, with no daemon and no collective."""

import functools
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from .._base import SUPERVISED, RanklogError, Setting, claims, digest, processes, warn_once
from .._contract.protocol import DEFAULT_PROJECT
from .._link.link import Link
from . import launchers, meetings, schedulers, torchrun, wrapper
from .launch import Launch
from .meetings import Meeting
from .requeues import JobRuns
from .stores import FileStore
from .wrapper import Wrapper

_ADJECTIVES = (
    "amber", "bold", "brisk", "calm", "clear", "crisp", "deep", "eager", "early", "fair", "fresh", "gentle", "golden",
    "keen", "light", "lively", "lucid", "mellow", "misty", "noble", "polar", "quick", "quiet", "rapid", "royal",
    "silver", "solar", "steady", "sunny", "swift", "vivid", "warm",
)  # fmt: skip
_NOUNS = (
    "aspen", "basin", "birch", "brook", "canyon", "cedar", "cliff", "cloud", "coast", "coral", "delta", "dune", "fern",
    "field", "fjord", "forest", "glade", "harbor", "island", "lagoon", "lake", "maple", "meadow", "mesa", "moss",
    "peak", "pine", "reef", "ridge", "river", "tundra", "valley",
)  # fmt: skip

_MOST_RESTARTS = 2**20

_opened: Counter[tuple[str, str]] = Counter()
"""How many runs this process has opened, by launch."""


class Identity(NamedTuple):
    """The id of a launch's run, and the name and project that this rank brings to it."""

    id: str
    name: str
    project: str
    named: bool
    source: str
    """How the id was found, for the line that rank 0 prints."""


class Request(NamedTuple):
    """What one call of `init()` says of its run."""

    rank: int
    world_size: int | None
    id: str | None
    name: str | None
    project: str
    id_from_environment: Setting | None
    """An id that all the launch's runs go by."""
    tracker: str | None
    fingerprint: Callable[[], str]
    """Gives a digest of the name, the project and the config."""


class _Entrant(NamedTuple):
    """What a rank came to a run with. Ranks store it as a JSON list, in this order."""

    name: str | None
    project: str
    restart: int


def find(link: Link, launch: Launch, request: Request) -> Identity:
    if wrapper.has_made_up_id() and launch.is_by_hand:
        launch = launchers.as_one_launch(launch, root=os.environ[SUPERVISED])
    meeting = meetings.of(launch, link.home)
    if around := Wrapper.find(link.home):
        around.note_launch(meeting.launch)
    search = _Search(link, meeting, request)
    if request.id is not None:
        return search.by_id(Setting(request.id, "its id"))
    if request.id_from_environment:
        return search.in_named_launch(request.id_from_environment)
    return search.in_unnamed_launch(around)


class _Search:
    """One rank's way to the run that its launch opens next."""

    def __init__(self, link: Link, meeting: Meeting, request: Request) -> None:
        self._meeting = meeting
        self._request = request
        self._agree = meeting.agree
        self._launch = launch = meeting.launch
        # One rank may use a tracker that the others do not, so each tracker's runs are counted apart.
        if request.tracker:
            self._launch = replace(launch, group=f"{launch.group}/{request.tracker}")
        is_unnamed = not (request.id or request.id_from_environment)
        if is_unnamed and launch.launcher == "torchrun" and launch.starter:
            turn = torchrun.turn_in_worker(launch.starter, link.home)
            if turn > 1:
                self._launch = replace(self._launch, group=f"{self._launch.group}/program {turn}")
        # An id means one run only within one account of one daemon.
        self._scope = (link.account,) if link.account else ()

    def by_id(self, given: Setting) -> Identity:
        launch = self._launch
        request = self._request
        id = given.value
        key = "name", id, launch.root, launch.group, launch.restart, *self._scope
        name, project = self._agree(key, [request.name, request.project])
        first_name, first_project = self._agree(("run", id, *self._scope), [name or name_for(id), project])
        if project not in (first_project, DEFAULT_PROJECT):
            origin = "" if given.source == "its id" else f" from {given.source}"
            raise RanklogError(
                f"the run {id!r}{origin} belongs to the project {first_project!r}; choose another id for {project!r}"
            )
        name = self._own_name(id, name)
        return Identity(id, name or first_name, first_project, name is not None, given.source)

    def in_named_launch(self, given: Setting) -> Identity:
        count = self._count_opening()
        ordinal = self._ordinal(count)
        if ordinal == 1 and given.source != "RANKLOG_RUN_ID":  # a vendor's id means that very run, whatever its name
            return self.by_id(given)
        base = given.value if ordinal == 1 else f"{given.value}-{ordinal}"
        id, name, project = self._enter(base, count, new_process_may_resume=True)
        if id != base and not self._launch.worker:
            advice = "To continue it, pass id=."
            warn_once(id, f"the run {base!r} had another name or project, so this is a new run, {id!r}. {advice}")
        return Identity(id, name or name_for(id), project, name is not None, given.source)

    def in_unnamed_launch(self, around: Wrapper | None) -> Identity:
        """The id is found in four stages, each of which usually leaves it as it is.

        1. `base` is a hash of the launch, and of how many runs this process has opened. In a Slurm job, a launch goes
           by the job and by its step among srun's tasks, or else by `sys.argv`. So a requeue gives the same hash.
        2. `opening` is that, or BASE-r2 if a restart has changed the run's name or project.
        3. After a requeue by Slurm, `JobRuns` checks `opening` against the commands and configs of earlier runs.
        4. Under `ranklog run`, `id` is the wrapper's own id for that opening.

        A requeue counts as a restart in stage 2 only for a launch on one node, and not among several tasks.
        Any other launch keeps BASE there whatever its name, and stage 3 alone decides.
        """
        if self._is_on_one_node_of_slurm_job():
            self._treat_requeues_as_restarts()
        launch = self._launch
        count = self._count_opening()
        if launch.doubt:
            warn_once(
                "doubt",
                f"{launch.doubt}, so they cannot find each other and will open separate runs. "
                "Give them one RANKLOG_RUN_ID and, across nodes, one RANKLOG_ADDRESS.",
            )
        base = claims.name_of(launch.root, launch.group, count)[:12]
        launcher_restarts_ranks = launch.launcher in ("torchrun", "ray")
        opening, name, project = self._enter(base, count, new_process_may_resume=launcher_restarts_ranks)
        job_runs = JobRuns() if schedulers.slurm_job() else None
        if job_runs and (continued := self._after_requeue(job_runs, opening)) != opening:
            opening = continued
            name = self._own_name(continued, None)
            project = self._request.project
        id = self._under_wrapper(around, opening, count)
        if job_runs and not launch.worker:
            job_runs.note_opened(opening, self._request.fingerprint(), id)
        self._meeting.tickets[id] = f"{launch.group}#{count}"
        return Identity(id, name or name_for(id), project, name is not None, launch.launcher)

    def _is_on_one_node_of_slurm_job(self) -> bool:
        """Such as a script or a torchrun in the batch file. Only a launch of several nodes has a store."""
        if self._meeting.store or self._launch.task or not schedulers.slurm_job():
            return False
        return self._meeting.has_lasting_root

    def _treat_requeues_as_restarts(self) -> None:
        """A requeue may land on another node, so the ranks agree in the shared home and not in this node's claims."""
        self._agree = functools.partial(meetings.agree_in, FileStore(self._launch.root))
        # torchrun counts from 0 again after a requeue, and this numbers those restarts above all earlier ones.
        restart = schedulers.requeues() * _MOST_RESTARTS + self._launch.restart
        self._launch = replace(self._launch, restart=restart)

    def _agree_on(self, key: tuple[object, ...], offer: object) -> Any:
        """Return the first value that any rank has offered for the key."""
        return self._agree(key, [offer])[0]

    def _count_opening(self) -> int:
        key = self._launch.root, self._launch.group
        _opened[key] += 1
        return _opened[key]

    def _ordinal(self, count: int) -> int:
        """Number the runs of a named launch, across all the spawns of its root."""
        root = self._launch.root
        mine = [self._launch.group, count]
        return next(n for n in itertools.count(count) if self._agree(("ordinal", root, n), mine) == mine)

    def _enter(self, base: str, count: int, *, new_process_may_resume: bool) -> tuple[str, str | None, str]:
        """Return the id, name and project of the first among BASE, BASE-r2, ... that this rank may enter."""
        launch = self._launch
        request = self._request
        mine = _Entrant(request.name, request.project, launch.restart)
        for variant in itertools.count(1):
            id = base if variant == 1 else f"{base}-r{variant}"
            first = _Entrant(*self._agree(("launch", id, *self._scope), list(mine)))
            if launch.worker or self._may_enter(id, first, mine, new_process_may_resume=new_process_may_resume):
                break
        name = self._own_name(id, first.name)
        project = first.project if request.project == DEFAULT_PROJECT else request.project
        chosen = self._agree(("chosen", launch.root, launch.group, launch.restart, count), [id, name, project])
        if launch.worker:  # a worker follows its rank
            id, name, project = chosen
        return id, name, project

    def _may_enter(self, id: str, first: _Entrant, mine: _Entrant, *, new_process_may_resume: bool) -> bool:
        """A run has one seat for each rank in each start of a Slurm job, and the first to come takes it.

        The rank may take it again with the same name and project, and in a new process only if that may resume.
        So the seat notices a changed name where restarts go uncounted, as under torchrun on several nodes.
        """
        if self._has_changed_since_restart(id, first, mine):
            return False
        if not new_process_may_resume and self._has_missed(id):
            return False
        seat = ("seat", id, self._request.rank, schedulers.requeues(), *self._scope)
        holder = [mine.name, mine.project, None if new_process_may_resume else processes.current().key]
        return self._agree(seat, holder) == holder

    def _has_changed_since_restart(self, id: str, first_of_any_rank: _Entrant, mine: _Entrant) -> bool:
        """Whether the name or the project has. Ranks may differ, so one decides for all."""
        if self._launch.launcher == "srun":  # its nodes may have no claims in common, and could not agree
            return False
        first_of_this_rank = _Entrant(*self._agree(("called", id, self._request.rank, *self._scope), list(mine)))
        if first_of_any_rank.restart >= mine.restart:  # there has been no restart
            return False
        is_new_here = first_of_this_rank.restart == mine.restart  # it had not come that far before the restart
        before = first_of_any_rank if is_new_here else first_of_this_rank
        has_changed = before.name != mine.name or before.project != mine.project
        return bool(self._agree_on(("changed", id, mine.restart, *self._scope), has_changed))

    def _has_missed(self, id: str) -> bool:
        """Whether the run is a past trial's, which crashed early and so left this rank's place empty."""
        if self._launch.launcher != "rank variables" or self._launch.several_nodes:
            return False
        own = processes.current()
        command = claims.name_of(own.command())
        opener, opened, its_command = self._agree(("opener", id, *self._scope), [list(own), time.time(), command])
        return its_command != command and opened < own.started() and not processes.Process(*opener).is_alive()

    def _own_name(self, id: str, first: str | None) -> str | None:
        """Return the name that this rank uses for the run.

        Native ranks share the first name that was given, since they may make a path of it.
        An intercepted rank keeps its own, as it would without us, and the daemon takes the lowest rank's.
        """
        launch = self._launch
        given = self._request.name
        if given is None:
            return first
        if self._request.tracker:
            return given
        return first or self._agree_on(("given name", id, launch.root, launch.group, launch.restart), given)

    def _after_requeue(self, job_runs: JobRuns, opening: str) -> str:
        if not schedulers.requeues():
            return opening
        proposal = job_runs.propose(opening, self._request.fingerprint())
        return str(self._agree_on(("continues", opening, schedulers.requeues(), *self._scope), proposal))

    def _under_wrapper(self, around: Wrapper | None, opening: str, count: int) -> str:
        """Return the run's id. Each node may have a `ranklog run` of its own, or none, so the first proposal stands."""
        launch = self._launch
        key = ("id", opening, *self._scope)
        if around is None:
            return str(self._agree_on(key, opening)) if launch.several_nodes else opening
        work = wrapper.work_of(launch, self._request.fingerprint(), count)
        id = str(self._agree_on(key, around.propose_id(opening, work)))
        if not launch.worker:
            around.note_id(opening, work, id)
        return id


def start_over() -> None:
    """Count runs from 1 again, as the process goes on to another launch or to a restart of this one."""
    _opened.clear()


def name_for(id: str) -> str:
    first, second, third = digest(id.encode())[:3]
    return f"{_ADJECTIVES[first % len(_ADJECTIVES)]}-{_NOUNS[second % len(_NOUNS)]}-{third % 100}"
