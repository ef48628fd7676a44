"""Tells apart the launches under one `ranklog run`, which may wrap a shell loop as well as a single job.

Each launch gets new runs, unless it restarts one that has failed. That is known with no daemon: each rank takes a
*seat* in its run, and gives it up when it ends well. So a seat whose process has gone marks a failure.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import msgspec

from .._base import SUPERVISED, Home, claims, env, processes, suppress, write_private
from .launch import Launch
from .stores import FileStore

# Launchers and shells set these anew for each start, so they say nothing about the work.
_PASSING_VARIABLES = (
    "_", "HYDRA_", "HYDI_", "I_MPI_", "MASTER_", "MPI", "OLDPWD", "OMPI_", "OPAL_", "PMI", "PRTE_", "RANKLOG_", "SLURM",
    "SRUN_", "TORCHELASTIC_", "UCX_",
)  # fmt: skip


class Seat(msgspec.Struct):
    """A rank that has not ended well so far."""

    process: processes.Process
    since: float
    has_failed: bool = False
    """It has said so itself, which is all that another host can go by."""


class Wrapper:
    """What the launches under one `ranklog run` have noted for each other."""

    def __init__(self, name: str, store: FileStore) -> None:
        self._name = name
        self._store = store

    @classmethod
    def open(cls, name: str, home: Home, *, on_any_node: bool) -> "Wrapper":
        """For `ranklog run` itself. In a batch script, its launches may begin `on_any_node`."""
        scope = f"wrapper/{name}"
        store = FileStore(scope) if on_any_node and FileStore(scope).is_usable() else FileStore(scope, home)
        store.agree("open", "yes")
        return cls(name, store)

    @classmethod
    def find(cls, home: Home) -> "Wrapper | None":
        """None outside `ranklog run`, and on a host that does not see its files."""
        if (name := env.text(SUPERVISED)) is None:
            return None
        for store in (FileStore(f"wrapper/{name}", home), FileStore(f"wrapper/{name}")):
            if store.look_up("open"):
                return cls(name, store)
        return None

    @property
    def has_several_launches(self) -> bool:
        return self._store.look_up("several launches") is not None

    def note_launch(self, launch: Launch) -> None:
        if self._store.agree("first launch", launch.root) != launch.root:
            self._store.agree("several launches", "yes")

    def propose_id(self, opening: str, work: str) -> str:
        """`opening` names one run of one launch, and is the id that it would have without the wrapper."""
        if known := self._store.look_up(f"id/{opening}"):
            return known
        if restarted := self._restarted_by(opening, work):
            return restarted
        if not has_made_up_id():
            return opening
        number = next(n for n in itertools.count(1) if self._store.agree(f"number/{n}", opening) == opening)
        return self._name if number == 1 else f"{self._name}-{number}"

    def note_id(self, opening: str, work: str, id: str) -> None:
        """Once the launch's nodes have agreed on it."""
        self._store.agree(f"id/{opening}", id)
        self._store.agree(f"time/{opening}", str(time.time()))
        for number in itertools.count(1):
            if self._store.agree(f"work/{work}/{number}", opening) == opening:
                return

    def take_seat(self, id: str, launcher: str, rank: int, *, has_failed: bool = False) -> None:
        """A spawning parent is rank 0 of another launcher than its children's."""
        seat = Seat(processes.current(), time.time(), has_failed)
        with suppress(OSError):  # then a restart is a new run
            self._seats(id).mkdir(mode=0o700, exist_ok=True)
            write_private(self._seats(id) / f"{launcher}-{rank}", msgspec.json.encode(seat))

    def give_up_seat(self, id: str, launcher: str, rank: int) -> None:
        with suppress(OSError):
            (self._seats(id) / f"{launcher}-{rank}").unlink()

    def _restarted_by(self, opening: str, work: str) -> str | None:
        """The failed run of the same work, which only one launch can restart."""
        for number in itertools.count(1):
            if (earlier := self._store.look_up(f"work/{work}/{number}")) is None:
                break
            id = self._store.look_up(f"id/{earlier}")
            successor = self._store.look_up(f"after/{earlier}")
            opened = float(self._store.look_up(f"time/{earlier}") or "inf")
            if successor is None and id and self._has_failed(id, opened):
                successor = self._store.agree(f"after/{earlier}", opening)
            if successor == opening:
                return id
        return None

    def _has_failed(self, id: str, opened: float) -> bool:
        """Since it was last `opened`, and before this process began, or else the two ran side by side."""
        seats = []
        for path in self._seats(id).glob("[!.]*"):
            with suppress(OSError, msgspec.DecodeError):  # given up just now
                seats.append(msgspec.json.decode(path.read_bytes(), type=Seat))
        if any(seat.process.is_alive() for seat in seats):
            return False
        began = processes.current().started() + processes.CLOCK_TICK
        return any(opened <= seat.since < began for seat in seats if seat.has_failed or seat.process.is_on_this_host())

    def _seats(self, id: str) -> Path:
        path = self._store.path(f"seats/{id}")
        assert path is not None
        return path


def has_made_up_id() -> bool:
    """Whether RANKLOG_RUN_ID is the wrapper's own. Such an id is not the user's word that two launches are one run."""
    id = env.text("RANKLOG_RUN_ID")
    return id is not None and id == env.text(SUPERVISED)


def work_of(launch: Launch, description: str, number: int) -> str:
    """What a retry has in common with the launch that failed, and the next trial of a sweep has not."""
    # A spawned child's command line is multiprocessing's.
    process = launch.starter if launch.launcher == "mp.spawn" and launch.starter else processes.current()
    environment = process.first_environment()
    variables = sorted((name, value) for name, value in environment.items() if not name.startswith(_PASSING_VARIABLES))
    return claims.name_of(process.command(), variables, _settings_files(), description, number)


def _settings_files() -> list[str]:
    """A sweep may write each trial's settings over the last one's."""
    texts = []
    for argument in sys.argv[1:]:
        path = argument.rpartition("=")[2]
        if path.endswith((".cfg", ".gin", ".ini", ".json", ".py", ".toml", ".yaml", ".yml")) and os.path.isfile(path):
            with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                texts.append(file.read(2**16))
    return texts
