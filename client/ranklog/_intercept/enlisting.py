"""Makes a rank join the runs that its launch opens, though it never calls a tracker, so that it is watched too."""

import os
import sys
import threading
import time
import traceback

from msgspec import structs

from .._backends import choice, installed
from .._base import SUPERVISED, RanklogError, env, suppress, warn_once
from .._capture import automatic
from .._contract.protocol import Ending
from .._launch import launchers, torchrun
from .._link.link import Link
from .._run import registry
from .._run.member import Member
from .._run.roles import JoinArgs, RunRef
from .._spool.reading import Secrets
from .board import Board, Post

_PAUSE = 0.25
_POLLS_A_SECOND = 256  # of all ranks together, since the job's store has other work

_started_in: int | None = None


def start() -> None:
    """In a process that is known to be a rank."""
    global _started_in
    if (env.text("RANKLOG_MODE") or "").lower() == "disabled":
        return
    if _is_in_the_script():
        registry.watch_exit()
    if _started_in != os.getpid():
        _started_in = os.getpid()
        follower = _Follower()
        if _is_in_the_script():
            follower.poll()
        follower.start()


class _Follower(threading.Thread):
    """Reads the launch's board, and joins and leaves runs as rank 0 opens and finishes them."""

    def __init__(self) -> None:
        super().__init__(name="ranklog-enlisting", daemon=True)
        self._ending = threading.Event()
        self._polling = threading.Lock()
        self._board: Board | None = None
        self._seen: int | None = None
        self._joined: dict[int, Member] = {}
        registry.before_the_end.append(self._stop_polling)

    def run(self) -> None:
        while not self._ending.is_set():
            if _is_in_the_script():
                registry.watch_exit()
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
                    self._follow()
            except Exception as error:  # training goes on, whatever went wrong
                warn_once("enlisting", f"this rank is not watched: {error}")
                last = True
            if last:
                self._ending.set()

    def _follow(self) -> None:
        board = self._board = self._board or Board(launchers.detect())
        needs_torch = board.launch.launcher == "torchrun" and board.launch.several_nodes
        if board.launch.worker or (needs_torch and not torchrun.is_imported()):
            return
        if board.launch.is_task and not _is_rank_of_the_tasks():
            return
        in_step = launchers.group_rank() is not None  # without one, this rank may be far behind, and call init() yet
        was_there, self._seen = in_step and self._seen is not None, self._seen or 0
        while post := board.read(self._seen + 1):
            self._seen += 1
            self._leave(board)
            is_ours = board.is_for_us(post) and (was_there or not board.is_closed(self._seen))
            if is_ours and (member := _join(board, post)):
                self._joined[self._seen] = member
        if in_step:
            self._leave(board)

    def _leave(self, board: Board) -> None:
        for number in list(filter(board.is_closed, self._joined)):
            if (member := self._joined.pop(number)).quiet:
                member.finish(Ending("finished", time.time()))


def _is_rank_of_the_tasks() -> bool:
    """And not a task that trains alone, or that has opened a run and does not know yet."""
    return (launchers.world_size() or 0) > 1 and not any(each.is_held() for each in list(registry.members.values()))


def _join(board: Board, post: Post) -> Member | None:
    link = Link.find()
    known = (member for member in list(registry.members.values()) if member.ref.spec.id == post.spec.id)
    if any(not (member.ref.disabled or member.ref.guest or (member.finished and member.quiet)) for member in known):
        return None
    is_genuine = board.is_genuine(post)
    found = choice.for_watching(post.spec.destinations, is_genuine=is_genuine, needs_keys=link.address is None)
    spec = structs.replace(post.spec, destinations=found.destinations, job=env.text(SUPERVISED))
    if not is_genuine:
        publish = link.address is None and link.home.needs_copies(on_cluster=True)
        spec = structs.replace(spec, keyless={}, publish=publish, privacy=spec.privacy | installed.privacy())
    ref = RunRef(spec, link.address, str(link.home.path), capture=automatic.choose(None))
    member = registry.enrol(ref, JoinArgs(launchers.detect(), Secrets(link.token, found.keys), quiet=True))
    with suppress(RanklogError):
        member.try_open()
    return member


def _is_in_the_script() -> bool:
    """And no longer in Python's start-up, whose frames would be taken for the script's."""
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [frame for frame, _ in traceback.walk_stack(main)] if main else []
    return bool(frames) and frames[-1].f_globals.get("__name__") in ("__main__", "runpy")
