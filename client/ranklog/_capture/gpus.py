"""Reads this process's own GPUs through NVML. The host's other GPUs may be other people's."""

import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from .._base import suppress
from .._contract.vitals import MOST_GPUS, Gpu

# NVML's reasons for a low clock. Running at the power limit is left out, since a healthy GPU does so under load.
_HEAT = 0x20 | 0x40
_POWER_BRAKE = 0x80
_HARDWARE = 0x08
_THROTTLED_FOR = 5.0


class OwnGpus:
    """Those that the process has been seen to use."""

    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml
        self._devices: dict[str, _Device] = {}

    @classmethod
    def open(cls) -> "OwnGpus | None":
        """None where there is no driver, or no `pynvml`."""
        import ctypes

        with suppress(OSError, ImportError):
            ctypes.CDLL("libnvidia-ml.so.1")  # first, since pynvml is slow to import
            nvml = importlib.import_module("pynvml")
            with suppress(nvml.NVMLError):
                nvml.nvmlInit()
                return cls(nvml)
        return None

    def figures(self) -> dict[str, float]:
        """It also looks which GPUs the process uses by now."""
        for uuid in self._known_to_torch() or self._known_to_the_driver():
            if uuid not in self._devices and len(self._devices) < MOST_GPUS:
                with suppress(self._nvml.NVMLError):
                    self._devices[uuid] = _Device(self._nvml, uuid)
        return {name: value for device in self._devices.values() for name, value in device.figures().items()}

    def states(self) -> tuple[Gpu, ...]:
        return tuple(device.state() for device in self._devices.values())

    def _known_to_torch(self) -> list[str]:
        """Neither call makes a context or waits for a GPU."""
        cuda: Any = sys.modules.get("torch.cuda")
        with suppress(AttributeError, RuntimeError):  # not imported, or too old to give a UUID
            if cuda.is_initialized():
                used = filter(cuda.memory_reserved, range(cuda.device_count()))
                return [f"GPU-{cuda.get_device_properties(index).uuid}" for index in used]
        return []

    def _known_to_the_driver(self) -> list[str]:
        """It has the host's pids, so in a container it finds none."""
        nvml = self._nvml
        found = []
        with suppress(nvml.NVMLError):
            for index in range(nvml.nvmlDeviceGetCount()):
                with suppress(nvml.NVMLError):
                    handle = nvml.nvmlDeviceGetHandleByIndex(index)
                    if any(each.pid == os.getpid() for each in nvml.nvmlDeviceGetComputeRunningProcesses(handle)):
                        found.append(nvml.nvmlDeviceGetUUID(handle))
        return found


class _Device:
    """One GPU. Not every one has every sensor, so each reading may fail by itself."""

    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml = nvml
        self._uuid = uuid
        self._handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
        self._index = nvml.nvmlDeviceGetIndex(self._handle)
        self._name = nvml.nvmlDeviceGetName(self._handle)
        self._faults: dict[str, str] = {}
        self._unthrottled = time.monotonic()
        self._earlier_ecc_errors = self._ecc_errors()
        self._events = None
        with suppress(nvml.NVMLError):
            events = nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(self._handle, nvml.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def figures(self) -> dict[str, float]:
        nvml = self._nvml
        milliwatts = nvml.nvmlDeviceGetPowerUsage
        readings: dict[str, Callable[[Any], float]] = {
            "percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "memory_bytes": lambda gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            "memory_percent": lambda gpu: _percent_used(nvml.nvmlDeviceGetMemoryInfo(gpu)),
            "memory_busy_percent": lambda gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).memory,
            "power_percent": lambda gpu: 100 * milliwatts(gpu) / nvml.nvmlDeviceGetEnforcedPowerLimit(gpu),
            "watts": lambda gpu: milliwatts(gpu) / 1000,
            "celsius": self._celsius,
        }
        values = {f"gpu.{self._index}.{name}": self._read(reading) for name, reading in readings.items()}
        return {name: float(value) for name, value in values.items() if value is not None}

    def state(self) -> Gpu:
        while self._events and (event := self._read(lambda _: self._nvml.nvmlEventSetWait(self._events, 0))):
            self._faults.setdefault("xid", f"has reported Xid {event.eventData}")
        if (errors := self._ecc_errors() - self._earlier_ecc_errors) > 0:
            self._faults["ecc"] = f"has had {errors} uncorrected ECC error{'s' if errors > 1 else ''}"
        self._note_throttling()
        return Gpu(self._uuid, self._index, self._name, dict(self._faults))

    def _note_throttling(self) -> None:
        reasons = self._read(self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        if not reasons & (_HEAT | _POWER_BRAKE | _HARDWARE):
            self._unthrottled = time.monotonic()
            self._faults.pop("throttled", None)
        elif time.monotonic() - self._unthrottled >= _THROTTLED_FOR:
            cause = " by its power supply" if reasons & _POWER_BRAKE else ""
            celsius = self._read(self._celsius)
            self._faults["throttled"] = f"is throttled{cause}" + ("" if celsius is None else f", at {celsius} °C")

    def _celsius(self, handle: Any) -> int:
        return int(self._nvml.nvmlDeviceGetTemperature(handle, self._nvml.NVML_TEMPERATURE_GPU))

    def _ecc_errors(self) -> int:
        nvml = self._nvml
        kind = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        return self._read(lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(gpu, *kind)) or 0

    def _read(self, reading: Callable[[Any], Any]) -> Any:
        try:
            return reading(self._handle)
        except self._nvml.NVMLError as error:
            if error.value == self._nvml.NVML_ERROR_GPU_IS_LOST:
                self._faults["lost"] = "has fallen off the bus"
            return None


def _percent_used(memory: Any) -> float:
    return float(100 * memory.used / memory.total)
