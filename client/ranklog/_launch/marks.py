"""Names a launch whose nodes have only a mark in common, such as the master's address, which later launches reuse."""

import fcntl
import itertools
import json
import os
import socket
import time
from pathlib import Path

from .._base import is_locked, processes, suppress, try_lock
from .launch import Launch
from .stores import FileStore

_held: dict[Path, int] = {}


def starter_of(launch: Launch) -> processes.Process:
    """The process that started this node's ranks. For a task, or its launcher, that is mpirun's proxy."""
    if launch.task is None and launch.starter:
        return launch.starter
    return next(
        (each for each in processes.ancestors() if "PMI_RANK" not in each.first_environment()), processes.current()
    )


def name(launch: Launch) -> str:
    """The launches with this mark are numbered. A node joins the newest if it can be part of it, or opens the next."""
    store = FileStore(launch.mark)
    starter = starter_of(launch)
    node = f"{socket.gethostname()}/{os.environ.get('CROSS_RANK') or os.environ.get('NODE_RANK')}"
    mine = f"{starter.key}/{launch.restart}"
    newest = next(number for number in itertools.count(1) if store.look_up(f"{number + 1}") is None)
    for number in itertools.count(newest):
        offer = json.dumps([os.urandom(16).hex(), time.time()])
        opened = store.agree(f"{number}", offer)
        found, when = json.loads(opened)
        lock = store.path(f"{number}/alive")
        if opened == offer:
            _hold(lock)
        # A launch that this node missed was opened before its launcher began, and has ended.
        if (starter.started() <= when or _is_held(lock)) and store.agree(f"{number}/{node}", mine) == mine:
            return str(found)
        if opened == offer:
            return str(found)
    raise AssertionError


def _hold(lock: Path | None) -> None:
    """For the life of this process. Not every network file system has locks."""
    with suppress(OSError):
        if lock:
            _held[lock] = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
            try_lock(_held[lock], fcntl.LOCK_EX)


def _is_held(lock: Path | None) -> bool:
    with suppress(OSError):
        return lock is not None and (lock in _held or is_locked(lock))
    return False
