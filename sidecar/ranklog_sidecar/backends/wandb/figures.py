"""A node's figures under the names, and in the units, that W&B's system panels read."""

from collections.abc import Mapping

_MB = 2**20
_GB = 2**30
_OF_THE_HOST = {
    "cpu_percent": ("cpu", 1),
    "memory_percent": ("memory_percent", 1),
    "memory_available_bytes": ("proc.memory.availableMB", _MB),
    "process_memory_bytes": ("proc.memory.rssMB", _MB),
    "process_memory_percent": ("proc.memory.percent", 1),
    "process_threads": ("proc.cpu.threads", 1),
    "disk_percent": ("disk./.usagePercent", 1),
    "disk_bytes": ("disk./.usageGB", _GB),
    "network_sent_bytes": ("network.sent", 1),
    "network_received_bytes": ("network.recv", 1),
    "network_retransmits": ("network.tcpRetransmits", 1),
}
_OF_A_GPU = {
    "percent": "gpu",
    "memory_bytes": "memoryAllocatedBytes",
    "memory_percent": "memoryAllocated",
    "memory_busy_percent": "memory",
    "watts": "powerWatts",
    "power_percent": "powerPercent",
    "celsius": "temp",
}
_OF_A_DISK = {"read_bytes": "in", "written_bytes": "out"}


def as_wandb_names_them(figures: Mapping[str, float]) -> dict[str, float]:
    """One that W&B has no panel for is left out."""
    found = {}
    for name, value in figures.items():
        device, _, figure = name.rpartition(".")
        if name in _OF_THE_HOST:
            theirs, unit = _OF_THE_HOST[name]
            found[theirs] = value / unit
        elif device.startswith("gpu.") and figure in _OF_A_GPU:
            found[f"{device}.{_OF_A_GPU[figure]}"] = value
        elif device.startswith("disk.") and figure in _OF_A_DISK:
            found[f"{device}.{_OF_A_DISK[figure]}"] = value / _MB
    return found
