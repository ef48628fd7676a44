"""What a handle carries from process to process, and how each process finds its role from that."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct, structs

from .._base import Home, processes
from .._contract.protocol import Hello, Role, RunSpec
from .._launch import launchers
from .._launch.launch import Launch
from .._launch.run_ids import Identity, name_for
from .._launch.tasks import Question
from .._link import orphans
from .._spool.reading import Secrets

VendorId = Callable[[Identity], str | None]
"""Gives a run's id at an intercepted tracker, where it differs from ours."""


class RunRef(Struct, omit_defaults=True):
    """All that a handle carries from process to process. It holds no secret."""

    spec: RunSpec
    address: str | None = None
    home: str = ""
    disabled: bool = False
    guest: bool = False
    capture: tuple[str, ...] = ()
    rank: int = 0
    """That of the process that passed the handle on."""
    config: dict[str, Any] = {}
    definitions: dict[str, dict[str, Any]] = {}
    """The options that `define_metric` gave each pattern."""
    account: str = ""
    """Set only where one process opens the same id under a second account."""
    folder: str = ""
    """Where `run.dir` goes, if not in the working directory."""
    question: Question | None = None
    """While a task of srun or mpirun does not know whether it is a rank. The answer may change the run's id."""
    former_ids: dict[str, str] = {}
    """The id that a run had before that, by which this process still knows it."""

    @property
    def key(self) -> str:
        """Text, which remembers its hash: `log()` looks it up on every call."""
        id = self.former_ids.get(self.spec.id, self.spec.id)
        return sys.intern(repr((self.home, self.address, self.account, id, self.disabled, self.guest)))

    @property
    def vendor_id(self) -> str:
        """The run's id at the tracker that the script was written for."""
        to = self.spec.backends.get(self.spec.written_for or "")
        return (to and to.id) or self.spec.id

    def move_to(self, id: str, vendor_id: VendorId | None = None) -> None:
        self.question = None
        spec = self.spec
        if id == spec.id:
            return
        name = spec.name if spec.named else name_for(id)
        backends = dict(spec.destinations)
        if vendor_id and spec.written_for in backends:
            identity = Identity(id=id, name=name, project=spec.project, named=spec.named, source="")
            backends[spec.written_for] = structs.replace(backends[spec.written_for], id=vendor_id(identity))
        self.former_ids = {id: spec.id}
        self.spec = structs.replace(spec, id=id, name=name, destinations=backends)


class JoinArgs(NamedTuple):
    """What `init()` and `attach()` know, and a handle that arrived from elsewhere does not."""

    launch: Launch
    secrets: Secrets
    rank: int | None = None
    world_size: int | None = None
    quiet: bool = False
    """It joins only to be watched."""
    vendor_id: VendorId | None = None


def nearest_ancestor(home: Home, address: str | None, run: str) -> orphans.FoundSpool | None:
    """The nearest ancestor that is writing to the same run."""
    writing = {
        header.process: orphans.FoundSpool(spool, header)
        for spool, header in orphans.readable_spools(home)
        if header.hello.run.id == run
        and header.hello.role != "guest"
        and orphans.daemon_of(home, header.address) == orphans.daemon_of(home, address)
    }
    return next((writing[p.key] for p in processes.ancestors() if p.key in writing), None) if writing else None


class ChosenRole(NamedTuple):
    """What a process is in its run."""

    role: Role
    rank: int
    parent: str | None = None
    """The writer of an ancestor that has only started the ranks, and so is none itself."""


def choose_role(ref: RunRef, launch: Launch, joining: JoinArgs | None, ancestor: Hello | None) -> ChosenRole:
    """A *guest* came by `attach()`, a *helper* logs for the rank that it descends from, and any other is a rank.

    `ancestor` is the nearest one that writes to the same run.
    """
    if ref.guest:
        return ChosenRole("guest", 0)
    given_rank = joining.rank if joining else None
    if given_rank is None and _is_helper(launch, ancestor):
        return ChosenRole("helper", _rank_that_is_helped(ref, launch, ancestor, has_called_init=joining is not None))
    rank = launch.rank if given_rank is None else given_rank
    if ancestor is None:
        return ChosenRole("rank", rank)
    # These two start every rank, while Lightning's rank 0 starts only the others and stays a rank itself.
    ancestor_is_no_rank = launch.launcher in ("torchrun", "mp.spawn") or ancestor.rank == rank
    return ChosenRole("rank", rank, parent=ancestor.writer if ancestor_is_no_rank else None)


def _is_helper(launch: Launch, ancestor: Hello | None) -> bool:
    """It is a worker, as of a DataLoader, or a subprocess that no launcher has given a rank of its own."""
    if launch.worker:
        return True
    if ancestor is None:
        return False
    has_inherited_its_rank = ancestor.launcher == launch.launcher and ancestor.rank == launch.rank
    return has_inherited_its_rank or launch.launcher == "script"


def _rank_that_is_helped(ref: RunRef, launch: Launch, ancestor: Hello | None, *, has_called_init: bool) -> int:
    nothing_tells_its_rank = launch.launcher == "script" and launchers.forked_from_rank() is None
    if nothing_tells_its_rank:  # then it is the ancestor's, or that of the process which passed the handle on
        return ancestor.rank if has_called_init and ancestor else ref.rank
    if launch.is_srun_or_mpirun_task and ancestor:  # a task that trains alone is rank 0, whatever its variables say
        return ancestor.rank
    return launch.rank
