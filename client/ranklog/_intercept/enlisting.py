"""Has a rank watched though it never calls a tracker: first in a run for that alone, then in those of its launch."""

import os
import threading
import time
from typing import Literal

from msgspec import structs

from .._backends import choice, installed
from .._base import SUPERVISED, RanklogError, env, interception, processes, suppress, warn_once
from .._capture import automatic
from .._contract.protocol import Ending
from .._launch import launchers, torchrun
from .._launch.board import Board, Post
from .._launch.launch import Launch
from .._link.link import Link
from .._run import endings, registry, watch_run
from .._run.member import Member
from .._run.roles import JoinArgs, RunRef
from .._spool.reading import Secrets

Moment = Literal["launched", "spawned", "forming a group", "in a group"]

_PAUSE = 0.25
_PAUSE_AT_START = 0.01
_POLLS_A_SECOND = 256  # of all ranks together, since the job's store has other work
_USUAL_GRACE = 10.0

_follower: "_Follower | None" = None


def start(moment: Moment) -> None:
    """At each sign that this process is a rank."""
    global _follower
    if (env.text("RANKLOG_MODE") or "").lower() == "disabled":
        return
    if _follower is None or _follower.pid != os.getpid():
        _follower = _Follower()
    _follower.moments.add(moment)
    _follower.poll()
    if _follower.ident is None:
        with suppress(RuntimeError):  # no thread can start
            _follower.start()


class _Follower(threading.Thread):
    """Reads the launch's board, and joins and leaves runs as rank 0 opens and finishes them."""

    def __init__(self) -> None:
        super().__init__(name="ranklog-enlisting", daemon=True)
        self.pid = os.getpid()
        self.moments: set[Moment] = set()
        self._ending = threading.Event()
        self._polling = threading.RLock()
        self._board: Board | None = None
        self._seen: int | None = None
        self._due: dict[int, tuple[Post, float]] = {}
        """The posts that it is still to join, and when."""
        self._joined: dict[int, Member] = {}
        registry.before_the_end.append(self._stop_polling)

    def run(self) -> None:
        while not (endings.find_entry() or self._ending.wait(_PAUSE_AT_START)):
            pass
        while not self._ending.is_set():
            self.poll()
            self._ending.wait(max(_PAUSE, (launchers.world_size() or 0) / _POLLS_A_SECOND))

    def _stop_polling(self) -> None:
        """A rank that fails at once still joins, to say why."""
        if not self._ending.is_set():
            self.poll(last=True)

    def poll(self, *, last: bool = False) -> None:
        with self._polling:
            try:
                if not self._ending.is_set():
                    self._look(last=last)
            except Exception as error:  # training goes on, whatever went wrong
                warn_once("enlisting", f"this rank is not watched: {error}")
                last = True
            if last:
                self._ending.set()

    def _look(self, *, last: bool) -> None:
        launch = self._board.launch if self._board else launchers.detect()
        if launch.worker or not self._can_meet(launch):
            return
        if self._board is None:
            if watch_run.is_wanted() and not self._is_surely_a_rank(launch):
                return
            self._board = Board(launch)
            registry.install_exit_hooks()
            if watch_run.is_wanted() and not _has_run():
                watch_run.open_for(launch)
        self._follow(self._board, last=last)

    def _can_meet(self, launch: Launch) -> bool:
        """Whether it can find its peers by now, in the same way as they will find it."""
        if launch.is_srun_or_mpirun_task:
            return _is_rank_of_the_tasks()
        if launch.launcher == "torchrun":
            return not launch.several_nodes or torchrun.is_imported()
        is_intercepted = env.flag(interception.SWITCH) and "launched" in self.moments
        return not (launch.several_nodes or launch.task) or is_intercepted or "in a group" in self.moments

    def _is_surely_a_rank(self, launch: Launch) -> bool:
        if "in a group" in self.moments:
            return True
        if launch.launcher == "script":  # such as Lightning's rank 0, which has started the others by now
            return "forming a group" in self.moments and any(
                each.is_python() for each in processes.current().children()
            )
        return self.moments != {"launched"} or not watch_run.has_wrappers_rank()

    def _follow(self, board: Board, *, last: bool) -> None:
        in_step = launchers.group_rank() is not None  # without one, this rank may be far behind, and call init() yet
        was_there = in_step and self._seen is not None
        self._seen = self._seen or 0
        while post := board.read(self._seen + 1):
            self._seen += 1
            if post.group == board.launch.group or board.is_for_us(post):
                watch_run.note_superseded()
            if board.is_for_us(post) and (was_there or not board.is_closed(self._seen)):
                self._due[self._seen] = post, time.monotonic() + _delay_for(post)
        for number, (post, due) in list(self._due.items()):
            if self._may_join(board, post) and (last or time.monotonic() >= due):
                del self._due[number]
                self._leave(board)
                is_past = post.spec.written_for is None and board.is_closed(number) and not last
                if not is_past and (member := _join(board, post)):
                    self._joined[number] = member
        if in_step:
            self._leave(board)

    def _may_join(self, board: Board, post: Post) -> bool:
        """Spawned processes may be trials, until they form a group. Those of a native parent have its handle."""
        launcher = board.launch.launcher
        if post.spec.written_for is None and launcher == "mp.spawn" and post.process == board.launch.root:
            return False
        return not self.moments.isdisjoint(("launched", "in a group"))

    def _leave(self, board: Board) -> None:
        for number in list(filter(board.is_closed, self._joined)):
            member = self._joined.pop(number)
            if member.quiet:
                member.finish(Ending("finished", time.time()))


def _has_run() -> bool:
    return any(member.role == "rank" and not member.ref.disabled for member in list(registry.members.values()))


def _delay_for(post: Post) -> float:
    """No row waits for a rank that is only watched, so one that may yet call `init()` stays away while rows wait."""
    if post.spec.written_for is not None:
        return 0.0
    return _USUAL_GRACE if post.spec.grace is None else post.spec.grace


def _is_rank_of_the_tasks() -> bool:
    """And not a task that trains alone, or that has opened a run and does not know yet."""
    return (launchers.world_size() or 0) > 1 and not any(each.is_held() for each in list(registry.members.values()))


def _join(board: Board, post: Post) -> Member | None:
    link = Link.find()
    known = (member for member in list(registry.members.values()) if member.ref.spec.id == post.spec.id)
    if any(not (member.ref.disabled or member.ref.guest or (member.finished and member.quiet)) for member in known):
        return None
    is_genuine = board.is_genuine(post)
    found = choice.for_watching(post.spec.backends, is_genuine=is_genuine, needs_keys=link.address is None)
    if not post.spec.offline:
        found |= choice.notifications(None)
    spec = structs.replace(post.spec, destinations=found.destinations, job=env.text(SUPERVISED))
    if not is_genuine:
        publish = link.address is None and link.home.needs_copies(on_cluster=True)
        spec = structs.replace(spec, keyless={}, publish=publish, privacy=spec.privacy | installed.privacy())
    ref = RunRef(spec, link.address, str(link.home.path), capture=automatic.choose(None))
    member = registry.enrol(ref, JoinArgs(launchers.detect(), Secrets(link.token, found.keys), quiet=True))
    with suppress(RanklogError):
        member.try_open()
    return member
