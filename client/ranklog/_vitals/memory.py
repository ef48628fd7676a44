"""This process's memory and its host's, from /proc."""

import functools
import os
import re
from pathlib import Path

from .._base import suppress
from .._contract.vitals import Memory

_GROUPS = Path("/sys/fs/cgroup")


def measure() -> Memory | None:
    with suppress(OSError, ValueError, LookupError):
        _, resident_pages, *_ = Path("/proc/self/statm").read_text().split()
        resident = int(resident_pages) * os.sysconf("SC_PAGE_SIZE")
        host = dict(re.findall(r"Mem(Total|Available): *(\d+)", Path("/proc/meminfo").read_text()))
        limit, group = _limit()
        total = int(host["Total"]) * 1024
        free = int(host["Available"]) * 1024
        if limit >= total or group is None:
            return Memory(resident, free, total, 0, oom_kills())
        return Memory(resident, free, total, limit, oom_kills(), _used_in(group))
    return None


def oom_kills() -> int:
    """How many processes the host's out-of-memory killer has ended, also for a control group's limit."""
    with suppress(OSError, ValueError, LookupError):
        return int(re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)[0])
    return 0


def _used_in(group: Path) -> int:
    with suppress(OSError, ValueError):
        sizes = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        kinds = ("total_rss", "total_shmem") if "total_rss" in sizes else ("anon", "shmem")
        return sum(int(sizes.get(kind, 0)) for kind in kinds)
    return 0


@functools.cache
def _limit() -> tuple[int, Path | None]:
    """The lowest memory limit on this process's control group or one above it, and the group that has it.

    It reads both versions of control groups. Slurm sets the limit on the job's group.
    """
    limits = []
    with suppress(OSError):
        for old, path in re.findall(r"^\d+:(memory)?:/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            for group in (Path(path), *Path(path).parents):
                with suppress(OSError, ValueError):  # the file says "max" where there is none
                    file = _GROUPS / old / group / ("memory.limit_in_bytes" if old else "memory.max")
                    limits.append((int(file.read_text()), file.parent))
    return min(limits, default=(0, None))
