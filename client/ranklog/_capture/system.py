"""Samples this node's load, and its GPUs' where NVML is installed."""

import fcntl
import importlib
import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._base import suppress
from .host_load import HostLoad

_FIRST_AFTER = 1.0
_EVERY = 10.0

_lock_files: dict[Path, int] = {}
"""Never closed, since that would drop this process's locks for its other runs."""


class Sampler:
    """Every rank has one, and the one that holds the node's lock reports. If it ends, another takes over."""

    def __init__(self, lock_file: Path, run: str, report: Callable[[dict[str, float]], None]) -> None:
        self._nvml = _load_nvml()
        self._load = HostLoad()
        if lock_file not in _lock_files:
            _lock_files[lock_file] = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._lock = _lock_files[lock_file], zlib.crc32(run.encode())
        self._report = report
        self._stopping = threading.Event()
        # Its own thread: NVML can hang with a GPU, and heartbeats must not.
        with suppress(RuntimeError):
            threading.Thread(target=self._run, name="ranklog-system", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        descriptor, byte = self._lock
        self._load.read()  # CPU load is measured since the last call
        pause = _FIRST_AFTER
        while not self._stopping.wait(pause):
            pause = _EVERY
            with suppress(OSError):
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                if figures := self._load.read() | self._gpus():
                    self._report(figures)
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)

    def _gpus(self) -> dict[str, float]:
        if (nvml := self._nvml) is None:
            return {}
        milliwatts = nvml.nvmlDeviceGetPowerUsage
        readings: dict[str, Callable[[Any], float]] = {
            "percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "memory_bytes": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            "memory_percent": lambda gpu: 100 * (memory := nvml.nvmlDeviceGetMemoryInfo(gpu)).used / memory.total,
            "memory_busy_percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).memory,
            "power_percent": lambda gpu: 100 * milliwatts(gpu) / nvml.nvmlDeviceGetEnforcedPowerLimit(gpu),
            "watts": lambda gpu: milliwatts(gpu) / 1000,
            "celsius": lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        }
        figures = {}
        with suppress(nvml.NVMLError):  # no driver
            nvml.nvmlInit()
            try:
                for index in range(nvml.nvmlDeviceGetCount()):
                    for name, read in readings.items():
                        with suppress(nvml.NVMLError):  # not every GPU has every sensor
                            figures[f"gpu.{index}.{name}"] = float(read(nvml.nvmlDeviceGetHandleByIndex(index)))
            finally:
                nvml.nvmlShutdown()
        return figures


def _load_nvml() -> Any:
    # It is slow to import, and of no use without the driver.
    if any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        with suppress(ImportError):
            return importlib.import_module("pynvml")
    return None
