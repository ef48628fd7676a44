"""What a handle carries from process to process, and how each process finds its role from that."""

import sys
from typing import Any, NamedTuple

from msgspec import Struct

from .._base import Home, processes
from .._contract.protocol import Hello, Role, RunSpec
from .._launch import launchers
from .._launch.launchers import Launch
from .._link import orphans
from .._spool.reading import Header, Secrets, Spool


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

    @property
    def key(self) -> str:
        """Text, which remembers its hash: `log()` looks it up on every call."""
        return sys.intern(repr((self.home, self.address, self.account, self.spec.id, self.disabled, self.guest)))


class JoinArgs(NamedTuple):
    """What `init()` and `attach()` know, and a handle that arrived from elsewhere does not."""

    launch: Launch
    secrets: Secrets
    rank: int | None = None
    world_size: int | None = None
    quiet: bool = False
    """It joins only to be watched."""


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
        return "helper", rank, None
    # Lightning's rank 0 starts the other ranks and stays a rank itself.
    steps_back = ancestor and (launch.launcher in ("torchrun", "mp.spawn") or ancestor.rank == rank)
    return "rank", rank, ancestor.writer if ancestor and steps_back else None
