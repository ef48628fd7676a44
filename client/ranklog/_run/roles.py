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
from .._spool.reading import Header, Secrets, Spool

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


def nearest_ancestor(home: Home, address: str | None, run: str) -> tuple[Spool, Header] | None:
    """The nearest ancestor that is writing to the same run."""
    writing = {
        header.process: (spool, header)
        for spool, header in orphans.readable_spools(home)
        if header.hello.run.id == run
        and header.hello.role != "guest"
        and orphans.daemon_of(home, header.address) == orphans.daemon_of(home, address)
    }
    return next((writing[p.key] for p in processes.ancestors() if p.key in writing), None) if writing else None


def choose_role(
    ref: RunRef, launch: Launch, joining: JoinArgs | None, ancestor: Hello | None
) -> tuple[Role, int, str | None]:
    """Also return the rank and, if its ancestor only started the ranks, that one's writer."""
    if ref.guest:
        return "guest", 0, None
    given = joining.rank if joining else None
    rank = launch.rank if given is None else given
    same_rank = ancestor is not None and (ancestor.launcher, ancestor.rank) == (launch.launcher, rank)
    if given is None and (launch.worker or same_rank or (ancestor and launch.launcher == "script")):
        if launch.launcher == "script" and launchers.forked_from_rank() is None:  # no variable tells its rank
            rank = ancestor.rank if joining and ancestor else ref.rank
        elif launch.is_srun_or_mpirun_task and ancestor:  # a task that trains alone is rank 0
            rank = ancestor.rank
        return "helper", rank, None
    # Lightning's rank 0 starts the other ranks and stays a rank itself.
    steps_back = ancestor and (launch.launcher in ("torchrun", "mp.spawn") or ancestor.rank == rank)
    return "rank", rank, ancestor.writer if ancestor and steps_back else None
