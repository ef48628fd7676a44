"""Gives each fit its own run, or at least its own attempt, when one adapter serves several."""

import copy
import functools
import os
import weakref
from pathlib import Path
from typing import Any

from msgspec import structs

from .._base import Home, RanklogError, say, suppress, warn_once
from .._contract.records import Define
from .._run import endings, opening, registry
from .._run.access import joined_member, key_of, member_of, ref_of
from .._run.handle import Run
from .._run.member import Member
from .._run.registry import enrol
from .._run.roles import JoinArgs, RunRef
from . import _shared

_trained: weakref.WeakKeyDictionary[Member, bool] = weakref.WeakKeyDictionary()
"""The runs that this process has trained in, and whether that failed. Two adapters may share a run."""


def note_training(run: Run, *, failed: bool = False) -> None:
    if member := joined_member(run):
        _trained[member] = failed or _trained.get(member, False)


def has_training(run: Run) -> bool:
    member = joined_member(run)
    return member is not None and (member in _trained or member.finished)


def end_by_exception(run: Run, error: BaseException | None) -> None:
    """Give the run its ending, even if the caller goes on to catch the exception."""
    if type(error).__name__ == "TrialPruned":
        run.summary["optuna/state"] = "pruned"
        _shared.set_work_done(run, True)
    elif (ending := endings.ending_of(error)).kind == "failed" and (writer := member_of(run).try_open()):
        writer.note_ending(ending)
    note_training(run, failed=True)


def leave(run: Run) -> None:
    """End this process's part without waiting. A failure that was noted stands."""
    if (member := joined_member(run)) and not member.ref.disabled:
        member.close(endings.ending_of(None))


def stay(run: Run, *, goes_back: bool) -> None:
    """Train on in the same run: as a new attempt, if the steps go back or the last one has had its ending."""
    member = joined_member(run)
    if member is None or member.ref.disabled or member.role != "rank" or not has_training(run):
        return
    if goes_back or member.finished or _trained[member]:
        config = dict(member.config)
        run.finish()
        _join(member.ref, member, config)
        if goes_back and member.rank == 0:
            say(f"the run {run.name} goes on as a new attempt; `ranklog history --attempt N` reads the earlier ones")


def beside(run: Run, id: str, name: str, config: dict[str, Any], *, guest: bool = False) -> Run:
    """A new run with the same destinations and keys. It is no `init()`, which all ranks would have to count alike."""
    model = joined_member(run) or registry.new_member(ref_of(run))
    spec = structs.replace(model.placement.spec, id=id, name=name, named=True)
    ref = structs.replace(ref_of(run), spec=spec, config={}, guest=guest)
    made = _join(ref, model, {} if guest else config)
    if not guest:
        model.announce(f"training starts over, so it goes to a new run: {name} ({id})")
    if opening.current is not None and key_of(opening.current) == key_of(run) and not guest:
        opening.current = made
    return made


def suffixed(text: str, suffix: str, longest: int = 128) -> str:
    return f"{text[: longest - len(suffix) - 1]}-{suffix}"


def _join(ref: RunRef, model: Member, config: dict[str, Any]) -> Run:
    rank = model.rank if model.role == "rank" else None
    placement = model.placement
    joining = JoinArgs(placement.launch, placement.secrets, rank, placement.given_world_size)
    enrol(ref, joining).try_open()
    run = Run(ref)
    run.config.update(config)
    if not ref.guest:
        _define_alike(model, member_of(run))
    return run


def _define_alike(model: Member, member: Member) -> None:
    """The definitions are a record's fields, which are not all arguments of `define_metric`."""
    member.definitions |= model.definitions
    member.encoder.set_axes(member.definitions)
    for pattern, fields in model.definitions.items():
        member.output.write(Define(*member.output.stamp(), pattern, **fields))


class Fits:
    """The runs of one logger: the first, then ID-fit2 and so on. It is pickled with the logger, and holds no secret.

    A copy in a spawned rank cannot tell the parent what it did, so it leaves a mark in the home at each turn.
    """

    def __init__(self, run: Run, *, fixed: bool) -> None:
        """With `fixed`, the user chose the run, and every fit stays in it."""
        self._run = run
        self._fixed = fixed
        self._id = run.id
        self._name = run.name
        self._start = run if fixed else copy.copy(run)  # a copy keeps the config as it is now, with secrets masked
        self._turn = 0
        """It goes up by one when a run is trained in, and by one when the next is opened."""
        self._number = 1
        self._visited: Run | None = None
        self._mark = os.urandom(8).hex()
        self._owner = os.getpid()

    @property
    def run(self) -> Run:
        while os.path.lexists(self._path(self._turn + 1)):
            self._turn += 1
        if self._number <= self._turn // 2:
            self._enter(guest=os.getpid() == self._owner)
        return self._visited if self._visited and self._number <= self._turn // 2 else self._run

    def begin(self, *, fresh: bool, resumed: bool = False) -> Run:
        """Call it before a fit has logged anything. A `fresh` one starts at step 0."""
        run = self.run
        if fresh and not self._fixed and (self._turn % 2 or has_training(run)):
            for _ in range(2 - self._turn % 2):  # without looking again, since another rank may be at it too
                self._take_turn()
            self._enter(guest=False)
        elif run is self._visited:
            self._enter(guest=False)
        else:
            with suppress(RanklogError, OSError):  # log() says why this process cannot take part
                stay(run, goes_back=fresh or resumed)
        return self.run

    def note_training(self) -> None:
        note_training(self.run)
        if self._turn % 2 == 0 and not self._fixed:
            self._take_turn()

    def mark_done_after_ranks(self) -> None:
        """If spawned ranks have trained in the run, a later failure of their parent is not its own."""
        if os.getpid() == self._owner and self.run and os.path.lexists(self._path(self._turn)):
            _shared.set_work_done(self._run, True)

    def _take_turn(self) -> None:
        self._turn += 1
        if os.getpid() != self._owner and not ref_of(self._run).disabled:
            with suppress(OSError):  # another rank was first
                os.symlink("fit", self._path(self._turn))

    def _enter(self, *, guest: bool) -> None:
        """A parent only visits its ranks' later runs: as a rank, it would begin an attempt of its own."""
        number = self._turn // 2 + 1
        id = suffixed(self._id, f"fit{number}")
        name = suffixed(self._name, f"fit{number}")
        if guest and self._visited and self._visited.id == id:
            return
        try:
            run = beside(self._run, id, name, ref_of(self._start).config, guest=guest)
        except (RanklogError, OSError) as error:
            warn_once(self._mark, f"cannot open the run {id}, so this fit goes on in {self._run.id}: {error}")
            self._number = number
            return
        if guest:  # it stays open, since later ranks find their keys in its spool
            _shared.set_work_done(self._run, True)
            self._visited = run
        else:
            leave(self._run)
            self._run = run
            self._number = number
            self._visited = None

    def _path(self, turn: int) -> str:
        return f"{_claims(ref_of(self._run).home)}/{self._mark}-{turn}"


class Adapter:
    """A framework's logger, whose run changes from fit to fit."""

    _fits: Fits

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_fits" not in state:  # an older pickle
            state["_fits"] = Fits(state.pop("_run"), fixed=True)
        self.__dict__.update(state)

    def end_by_exception(self, error: BaseException | None) -> None:
        self._fits.note_training()
        end_by_exception(self._run, error)

    @property
    def _run(self) -> Run:
        return self._fits.run


@functools.cache
def _claims(home: str) -> str:
    return str(Home(Path(home)).claims)
