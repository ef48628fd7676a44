"""Brings CUDA scalars to the host without ever waiting for the device."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from .._base import UnloggableError, suppress
from .values import check_one_element

_CAPTURE_MODE_THREAD_LOCAL = 1
_SHORTEST_BUFFER = 64

at_first_transfer: list[Callable[[], None]] = []
_spare: defaultdict[tuple[Any, int], deque[Any]] = defaultdict(deque)
_thread = threading.local()


def check(tensor: Any) -> None:
    if tensor.ndim:
        check_one_element(tensor)
    # What cannot be stacked would take the call's other tensors with it.
    if tensor.is_complex() or tensor.is_quantized or str(tensor.layout) != "torch.strided":
        raise UnloggableError("it is complex, quantized or sparse")


def note_logging() -> None:
    while at_first_transfer:
        at_first_transfer.pop()()


class Transfer:
    """One gather and one copy to pinned memory per device and dtype, queued on the caller's stream."""

    def __init__(self, tensors: dict[Any, Any]) -> None:
        torch = sys.modules["torch"]
        if torch.cuda.is_current_stream_capturing():
            raise UnloggableError("a CUDA graph is being captured; log the graph's output after each replay", "capture")
        groups: defaultdict[tuple[Any, Any], dict[Any, Any]] = defaultdict(dict)
        self._copies = []
        with torch.no_grad():
            for name, tensor in tensors.items():
                groups[tensor.device, tensor.dtype][name] = tensor.reshape(()) if tensor.ndim else tensor
            for (device, dtype), group in groups.items():
                gathered = torch.stack(list(group.values()))  # a copy, so later in-place updates cannot reach it
                host = _take_buffer(dtype, len(group))
                host[: len(group)].copy_(gathered, non_blocking=True)
                event = torch.cuda.Event()
                event.record(torch.cuda.current_stream(device))
                self._copies.append((list(group), device, host, event))

    def result(self) -> dict[Any, Any] | None:
        """The numbers, or None while the device is still busy. It gives them once."""
        numbers: dict[Any, Any] = {}
        for names, device, host, event in self._copies:
            # A new thread starts on device 0, where it must not make a context of its own.
            with sys.modules["torch"].cuda.device(device):
                _keep_out_of_captures()
                if not event.query():
                    return None
            numbers.update(zip(names, host[: len(names)].tolist(), strict=True))
        for _, _, host, _ in self._copies:
            _spare[host.dtype, len(host)].append(host)
        return numbers


def _take_buffer(dtype: Any, count: int) -> Any:
    """Buffers go round, and are never freed, not even at exit.

    After a device-side assert, freeing pinned memory throws in a destructor, and the abort would hide the traceback.
    """
    length = max(_SHORTEST_BUFFER, 1 << (count - 1).bit_length())
    with suppress(IndexError):
        return _spare[dtype, length].popleft()
    torch = sys.modules["torch"]
    ctypes = sys.modules["ctypes"]  # torch has imported it
    with torch.inference_mode(False):  # or it could not be written to outside that mode
        buffer = torch.empty(length, dtype=dtype, device="cpu", pin_memory=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
    return buffer


def _keep_out_of_captures() -> None:
    """By default, polling an event on the sender's thread would spoil a graph that the trainer is capturing."""
    if threading.current_thread().name == "ranklog-sender" and not getattr(_thread, "is_out", False):
        _thread.is_out = True
        ctypes = sys.modules["ctypes"]  # torch has imported it
        with suppress(OSError, AttributeError):  # not NVIDIA's driver
            mode = ctypes.c_int(_CAPTURE_MODE_THREAD_LOCAL)
            ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
