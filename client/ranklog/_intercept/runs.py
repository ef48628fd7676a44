"""Opens and finishes a run for an intercepted tracker, and tells the launch's other ranks."""

import os
from typing import Any

from .._backends import choice
from .._base import RanklogError, say, suppress, warn_once
from .._launch import launchers
from .._launch.board import Board
from .._link.link import Link
from .._run import opening
from .._run.access import key_of, member_of, ref_of
from .._run.arguments import Arguments
from .._run.handle import Run
from .._run.specs import Interception
from . import ignored

_posted: dict[tuple[int, str], tuple[Board, int]] = {}


def open_run(interception: Interception, arguments: Arguments) -> Run:
    run = opening.open_run(arguments, interception)
    if ref_of(run).disabled or launchers.is_importing_main():
        return run
    launch = launchers.detect()
    if not launch.worker:
        ignored.list_with(run)
        member = member_of(run)
        if not member.is_undecided and member.rank == launch.rank:  # or else it may be a task that trains alone
            _post(run, Board(launch))
    return run


def may_be_rank_0(run: Run) -> bool:
    return not ref_of(run).disabled and member_of(run).may_be_rank_0


def speaks_for(run: Run) -> bool:
    """Whether this is rank 0, or the rank that opened the run in its stead."""
    return may_be_rank_0(run) or (os.getpid(), key_of(run)) in _posted


def _post(run: Run, board: Board) -> None:
    try:
        if number := board.post(ref_of(run).spec):
            _posted[os.getpid(), key_of(run)] = board, number
    except RanklogError as error:
        warn_once("board", f"the other ranks are not watched: {error}")


def close(run: Run) -> None:
    """Tell the other ranks that this process has finished the run."""
    if opening.current is not None and key_of(opening.current) == key_of(run):
        opening.current = None
    if posted := _posted.pop((os.getpid(), key_of(run)), None):
        board, number = posted
        with suppress(RanklogError):
            board.close(number)


def any_open(but: str) -> bool:
    """Whether this process or another rank has a run of another tracker open."""
    if (own := opening.unfinished()) and ref_of(own).spec.written_for != but:
        return True
    board = Board(launchers.detect())
    number = 1
    while post := board.read(number):
        if post.spec.written_for != but and board.is_for_us(post) and not board.is_closed(number):
            return True
        number += 1
    return False


def backends_for(tracker: str, options: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    """The run goes to the backend that the script was written for, with these `options`, unless others are named."""
    named = choice.named_backends(None)
    backends: dict[str, dict[str, Any]] = {name: {} for name in named or ()}
    if options is None or (named is not None and tracker not in named):
        return backends
    own = backends[tracker] = {name: value for name, value in options.items() if value}
    found = choice.find({tracker: own}, None)
    is_online = tracker in found.destinations and not found.destinations[tracker].offline
    if is_online and not found.keys and Link.find().address is None:  # the SDK itself would ask for one, or raise
        own["mode"] = "offline"
        if launchers.current_rank() == 0:
            say(f"{tracker} has no API key, so the run stays here. `ranklog sync RUN --to {tracker}` sends it later.")
    return backends
