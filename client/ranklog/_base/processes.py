"""Facts about this process and its ancestors."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .debugging import suppress
from .errors import RanklogError

_PROC = Path("/proc")
CLOCK_TICK = 1 / os.sysconf("SC_CLK_TCK")

# Columns of /proc/PID/stat, counted from the state as `read_stat` returns them.
STATE_COLUMN = 0
_PARENT_COLUMN = 1
CPU_TICK_COLUMNS = slice(11, 15)  # utime, stime, cutime and cstime
_START_TICK_COLUMN = 19


class Process(NamedTuple):
    """One process, as it was found while it lived."""

    pid: int
    parent: int
    name: str
    key: str
    """BOOT_ID/PID_NAMESPACE/PID/START_TICK, which is never reused, unlike a pid."""

    def first_environment(self) -> dict[str, str]:
        """The variables that it was started with; none where they cannot be read."""
        entries = (entry.partition("=") for entry in _read(f"{self.pid}/environ").split("\0"))
        return {name: value for name, _, value in entries}

    def command(self) -> str:
        return _read(f"{self.pid}/cmdline").replace("\0", " ")

    def started(self) -> float:
        """When the process started, by the wall clock, and up to a tick too early."""
        ticks = int(self.key.rpartition("/")[2])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks * CLOCK_TICK

    def is_alive(self) -> bool:
        """A process of another host counts as dead."""
        found = find(self.pid)
        return found is not None and found.key == self.key

    def is_on_this_host(self) -> bool:
        return self.pid_space() == current().pid_space()

    def pid_space(self) -> str:
        """The boot id and the pid namespace, from the key."""
        return self.key.rsplit("/", 2)[0]

    def process_group(self) -> int | None:
        with suppress(OSError):
            return os.getpgid(self.pid)
        return None

    def children(self) -> list["Process"]:
        pids = (int(name) for name in os.listdir(_PROC) if name.isdecimal())
        return [process for process in map(find, pids) if process and process.parent == self.pid]

    def is_python(self) -> bool:
        with suppress(OSError):
            return "python" in (_PROC / f"{self.pid}/exe").readlink().name.lower()
        return "python" in self.name.lower()


def read_stat(folder: str) -> tuple[str, list[str]]:
    """For a folder of /proc, the name and then the fields from the state on. Both are empty if it has gone."""
    head, _, tail = _read(f"{folder}/stat").rpartition(") ")
    return head.partition("(")[2], tail.split()


def find(pid: int) -> Process | None:
    name, fields = read_stat(str(pid))
    if not fields:
        return None
    # Containers share the boot id, and their pids repeat.
    space = f"{_read('sys/kernel/random/boot_id').strip()}/{(_PROC / 'self/ns/pid').stat().st_ino}"
    return Process(pid, int(fields[_PARENT_COLUMN]), name, f"{space}/{pid}/{fields[_START_TICK_COLUMN]}")


def current() -> Process:
    process = find(os.getpid())
    if process is None:
        raise RanklogError("ranklog needs Linux, with /proc mounted")
    return process


def ancestors() -> Iterator[Process]:
    """Nearest first."""
    process = find(os.getppid())
    while process is not None:
        yield process
        process = find(process.parent) if process.parent > 0 else None


def _read(name: str) -> str:
    try:
        return os.fsdecode((_PROC / name).read_bytes())
    except OSError:
        return ""
