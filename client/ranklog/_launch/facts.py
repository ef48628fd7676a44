"""All that tells how a process was launched. `launchers` gathers it, and `detection` decides from it alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from .._base.processes import Process
from .ray_workers import RayWorker

Signature = tuple[str | None, ...]
"""The values of the variables by which launchers name a rank."""


class Fork(NamedTuple):
    """What the parent was when it forked this process."""

    parent: Process | None
    """None if it has ended since."""
    rank: int | None
    variables: Signature
    had_group: bool
    had_run: bool


class SpawnedChild(NamedTuple):
    """A process that multiprocessing has started."""

    parent: Process | None
    number: int
    """Among its parent's children, in the order of their start."""
    spawn_index: int | None = None
    """The `i` that torch.multiprocessing passes to its function."""
    spawn_count: int | None = None
    """Its `nprocs`, which a forked child still has on its stack."""


class Facts(Struct, frozen=True, kw_only=True):
    """One process, at one moment."""

    variables: Mapping[str, str]
    """As they are now. A script may have set some for itself."""
    family: Sequence[Process]
    """The process, and then its ancestors."""
    given_rank: int | None = None
    """By the script, to `init()`."""
    group_rank: int | None = None
    group_size: int | None = None
    """Both are None while there is no process group."""
    ray: RayWorker | None = None
    fork: Fork | None = None
    child: SpawnedChild | None = None
    """None also after a bare `os.fork()` in such a child."""
    is_importing_main: bool = False

    @property
    def process(self) -> Process:
        return self.family[0]

    @property
    def ancestors(self) -> Sequence[Process]:
        return self.family[1:]
