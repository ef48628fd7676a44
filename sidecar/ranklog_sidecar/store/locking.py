"""Turns at changing a file that the daemon and the commands both write."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def exclusively(lock: Path) -> Iterator[None]:
    """Among threads as well as processes, since each call opens the file anew."""
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
