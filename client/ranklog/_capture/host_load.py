"""A node's CPU, memory, disks and network, from /proc. Importing psutil would add a tenth to a rank's start-up."""

import functools
import os
import re

from .._base import suppress

_SECTOR = 512
_KIB = 1024

Figures = dict[str, float]


class HostLoad:
    """The CPU's load is that since the last reading, and traffic is counted from the first."""

    def __init__(self) -> None:
        self._ticks = 0, 0
        self._first: Figures = {}

    def read(self) -> Figures:
        figures: Figures = {}
        for part in (self._cpu, _memory, _disk_space, self._traffic):
            with suppress(OSError, ValueError, LookupError, ZeroDivisionError):  # not every /proc has all
                figures |= part()
        return figures

    def _cpu(self) -> Figures:
        ticks = list(map(int, _lines("/proc/stat")[0][1:9]))
        total = sum(ticks)
        idle = ticks[3] + ticks[4]
        total_before, idle_before = self._ticks
        self._ticks = (total, idle)
        return {"cpu_percent": round(100 * (1 - (idle - idle_before) / max(1, total - total_before)), 1)}

    def _traffic(self) -> Figures:
        with open("/proc/net/dev") as file:
            interfaces = [line.partition(":")[2].split() for line in file if ":" in line]
        totals: Figures = {
            "network_received_bytes": sum(int(counts[0]) for counts in interfaces),
            "network_sent_bytes": sum(int(counts[8]) for counts in interfaces),
        }
        names, counts = (words for words in _lines("/proc/net/snmp") if words[0] == "Tcp:")
        totals["network_retransmits"] = int(counts[names.index("RetransSegs")])
        for _, _, name, *counts in _lines("/proc/diskstats"):
            if _is_a_drive(name):
                totals[f"disk.{name}.read_bytes"] = int(counts[2]) * _SECTOR
                totals[f"disk.{name}.written_bytes"] = int(counts[6]) * _SECTOR
        return {name: total - self._first.setdefault(name, total) for name, total in totals.items()}


@functools.cache
def _is_a_drive(name: str) -> bool:
    """And not a partition, an array or one path to an NVMe drive, whose traffic a drive has counted already."""
    return os.path.exists(f"/sys/block/{name}/device") and not re.fullmatch(r"nvme\d+c\d+n\d+", name)


def _memory() -> Figures:
    host = {name: int(size) * _KIB for name, size, *_ in _lines("/proc/meminfo")}
    process = {name: rest for name, *rest in _lines("/proc/self/status")}
    total = host["MemTotal:"]
    available = host["MemAvailable:"]
    own = int(process["VmRSS:"][0]) * _KIB
    return {
        "memory_percent": round(100 * (total - available) / total, 1),
        "memory_bytes": total - available,
        "memory_available_bytes": available,
        "process_memory_bytes": own,
        "process_memory_percent": round(100 * own / total, 2),
        "process_threads": int(process["Threads:"][0]),
    }


def _disk_space() -> Figures:
    disk = os.statvfs("/")
    used = disk.f_blocks - disk.f_bfree
    return {"disk_bytes": used * disk.f_frsize, "disk_percent": round(100 * used / (used + disk.f_bavail), 1)}


def _lines(path: str) -> list[list[str]]:
    with open(path, errors="replace") as file:
        return [words for line in file if (words := line.split())]
