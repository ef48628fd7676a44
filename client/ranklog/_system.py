"""CPU, memory and GPU figures of this node, from psutil and NVML where they are installed."""

from __future__ import annotations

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
        self._psutil, self._nvml = _optional("psutil"), _optional("pynvml")
        if lock_file not in _lock_files:
            _lock_files[lock_file] = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        self._lock = _lock_files[lock_file], zlib.crc32(run.encode())
        self._report = report
        self._stopping = threading.Event()
        if self._psutil or self._nvml:
            # Its own thread: NVML can hang with a GPU, and heartbeats must not.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._run, name="ranklog-system", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        descriptor, byte = self._lock
        if self._psutil:
            self._psutil.cpu_percent()  # it measures since the last call
        pause = _FIRST_AFTER
        while not self._stopping.wait(pause):
            pause = _EVERY
            with contextlib.suppress(OSError):
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                if figures := self._host() | self._gpus():
                    self._report(figures)
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, byte)

    def _host(self) -> dict[str, float]:
        if self._psutil is None:
            return {}
        memory = self._psutil.virtual_memory()
        used = memory.total - memory.available
        return {"cpu_percent": self._psutil.cpu_percent(), "memory_percent": memory.percent, "memory_bytes": used}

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


def _optional(module: str) -> Any:
    # NVML's binding is slow to import, and of no use without the driver.
    if module == "pynvml" and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg"))):
        return None
    try:
        return importlib.import_module(module)
    except ImportError:
        return None
