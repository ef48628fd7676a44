"""What a handle carries from process to process, and how each process finds its role from that."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from msgspec import Struct

from . import _launch, _process
from ._launch import Launch
from ._link import Link
from ._protocol import Hello, Role, RunSpec
from ._spool import Header, Secrets, Spool


class Ticket(Struct, omit_defaults=True):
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

    @property
    def key(self) -> str:
        """Text, which remembers its hash: `log()` looks it up on every call."""
        return sys.intern(repr((self.home, self.address, self.account, self.spec.id, self.disabled, self.guest)))


class Seat(NamedTuple):
    role: Role
    rank: int
    parent: str | None = None


class Joining(NamedTuple):
    """What `init()` and `attach()` know, and a handle that arrived from elsewhere does not."""

    launch: Launch
    secrets: Secrets
    rank: int | None = None
    world_size: int | None = None


def nearest_elder(link: Link, run: str) -> tuple[Spool, Header] | None:
    """The nearest ancestor that is writing to the same run."""
    writing = {header.process: (spool, header) for spool, header in link.spools(run) if header.hello.role != "guest"}
    return next((writing[p.key] for p in _process.ancestors() if p.key in writing), None) if writing else None


def take_seat(ticket: Ticket, launch: Launch, joining: Joining | None, elder: Hello | None) -> Seat:
    if ticket.guest:
        return Seat("guest", 0)
    given = joining.rank if joining else None
    rank = launch.rank if given is None else given
    same_seat = elder is not None and (elder.launcher, elder.rank) == (launch.launcher, rank)
    if given is None and (launch.worker or same_seat or (elder and launch.launcher == "script")):
        if launch.launcher == "script" and _launch.forked_from_rank() is None:  # no variable tells its rank
            rank = elder.rank if joining and elder else ticket.rank
        return Seat("helper", rank)
    # Lightning's rank 0 starts the other ranks and stays a rank itself.
    steps_back = elder and (launch.launcher in ("torchrun", "mp.spawn") or elder.rank == rank)
    return Seat("rank", rank, elder.writer if elder and steps_back else None)
