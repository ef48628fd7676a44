"""CPU, memory and GPU figures of this node, from /proc and, where it is installed, NVML."""

import contextlib
import fcntl
import importlib
import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

_FIRST_AFTER = 1.0
_EVERY = 10.0

_lock_files: dict[Path, int] = {}
"""Never closed, since that would drop this process's locks for its other runs."""


class Sampler:
    """Every rank has one, and the one that holds the node's lock reports. If it ends, another takes over."""

    def __init__(self, lock_file: Path, run: str, report: Callable[[dict[str, float]], None]) -> None:
        self._nvml = _load_nvml()
        self._ticks = 0, 0
        if lock_file not in _lock_files:
            _lock_files[lock_file] = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._lock = _lock_files[lock_file], zlib.crc32(run.encode())
        self._report = report
        self._stopping = threading.Event()
        # Its own thread: NVML can hang with a GPU, and heartbeats must not.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._run, name="ranklog-system", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        descriptor, byte = self._lock
        self._host()  # CPU load is measured since the last call
        pause = _FIRST_AFTER
        while not self._stopping.wait(pause):
            pause = _EVERY
            with contextlib.suppress(OSError):
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                if figures := self._host() | self._gpus():
                    self._report(figures)
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)

    def _host(self) -> dict[str, float]:
        """Importing psutil for these three would add a tenth to a rank's start-up."""
        with contextlib.suppress(OSError, ValueError, LookupError):
            with open("/proc/stat") as file:
                ticks = list(map(int, file.readline().split()[1:9]))
            with open("/proc/meminfo") as file:
                memory = {name: int(size) * 1024 for name, size, *_ in map(str.split, file)}
            (total_before, idle_before), self._ticks = self._ticks, (total := sum(ticks), idle := ticks[3] + ticks[4])
            busy = 1 - (idle - idle_before) / max(1, total - total_before)
            used = memory["MemTotal:"] - memory["MemAvailable:"]
            share = used / memory["MemTotal:"]
            return {"cpu_percent": round(100 * busy, 1), "memory_percent": round(100 * share, 1), "memory_bytes": used}
        return {}

    def _gpus(self) -> dict[str, float]:
        if (nvml := self._nvml) is None:
            return {}
        readings: dict[str, Callable[[Any], float]] = {
            "percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "memory_bytes": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            "watts": lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
            "celsius": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        }
        figures = {}
        with contextlib.suppress(nvml.NVMLError):  # no driver
            nvml.nvmlInit()
            try:
                for index in range(nvml.nvmlDeviceGetCount()):
                    for name, read in readings.items():
                        with contextlib.suppress(nvml.NVMLError):  # not every GPU has every sensor
                            figures[f"gpu.{index}.{name}"] = float(read(nvml.nvmlDeviceGetHandleByIndex(index)))
            finally:
                nvml.nvmlShutdown()
        return figures


def _load_nvml() -> Any:
    # It is slow to import, and of no use without the driver.
    if any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        with contextlib.suppress(ImportError):
            return importlib.import_module("pynvml")
    return None
