"""A node's CPU, memory, disks and network, from /proc. Importing psutil would add a tenth to a rank's start-up."""

import functools
import os
import re

from .._base import suppress

_SECTOR = 512
_KIB = 1024

# Columns, counted from the first number after the line's name.
_CPU_STATES = slice(0, 8)  # /proc/stat, from user to steal; the guest times after those are part of user and nice
_IDLE = 3
_IOWAIT = 4
_BYTES_RECEIVED = 0  # /proc/net/dev
_BYTES_SENT = 8
_SECTORS_READ = 2  # /proc/diskstats
_SECTORS_WRITTEN = 6

Figures = dict[str, float]


class HostLoad:
    """Reads the node's figures. CPU load is measured since the last reading, and traffic since the first."""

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
        _, *all_cpus = _lines("/proc/stat")[0]
        ticks = list(map(int, all_cpus[_CPU_STATES]))
        total = sum(ticks)
        idle = ticks[_IDLE] + ticks[_IOWAIT]
        total_before, idle_before = self._ticks
        self._ticks = (total, idle)
        idle_share = (idle - idle_before) / max(1, total - total_before)
        return {"cpu_percent": round(100 * (1 - idle_share), 1)}

    def _traffic(self) -> Figures:
        with open("/proc/net/dev") as file:
            interfaces = [line.partition(":")[2].split() for line in file if ":" in line]
        totals: Figures = {
            "network_received_bytes": sum(int(counts[_BYTES_RECEIVED]) for counts in interfaces),
            "network_sent_bytes": sum(int(counts[_BYTES_SENT]) for counts in interfaces),
        }
        names, counts = (words for words in _lines("/proc/net/snmp") if words[0] == "Tcp:")
        totals["network_retransmits"] = int(counts[names.index("RetransSegs")])
        for _, _, name, *counts in _lines("/proc/diskstats"):
            if _is_a_drive(name):
                totals[f"disk.{name}.read_bytes"] = int(counts[_SECTORS_READ]) * _SECTOR
                totals[f"disk.{name}.written_bytes"] = int(counts[_SECTORS_WRITTEN]) * _SECTOR
        return {name: total - self._first.setdefault(name, total) for name, total in totals.items()}


@functools.cache
def _is_a_drive(name: str) -> bool:
    """False for a partition, an array or one path to an NVMe drive, whose traffic a drive has counted already."""
    return os.path.exists(f"/sys/block/{name}/device") and not re.fullmatch(r"nvme\d+c\d+n\d+", name)


def _memory() -> Figures:
    host = {name: int(size) * _KIB for name, size, *_ in _lines("/proc/meminfo")}
    process = {name: words[0] for name, *words in _lines("/proc/self/status") if words}
    total = host["MemTotal:"]
    available = host["MemAvailable:"]
    own = int(process["VmRSS:"]) * _KIB
    return {
        "memory_percent": round(100 * (total - available) / total, 1),
        "memory_bytes": total - available,
        "memory_available_bytes": available,
        "process_memory_bytes": own,
        "process_memory_percent": round(100 * own / total, 2),
        "process_threads": int(process["Threads:"]),
    }


def _disk_space() -> Figures:
    disk = os.statvfs("/")
    used = disk.f_blocks - disk.f_bfree
    return {"disk_bytes": used * disk.f_frsize, "disk_percent": round(100 * used / (used + disk.f_bavail), 1)}


def _lines(path: str) -> list[list[str]]:
    with open(path, errors="replace") as file:
        return [words for line in file if (words := line.split())]
