"""Brings GPU scalars to the host without ever waiting for the device."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any

from ._errors import UnloggableError
from ._values import check_one_element


def check(tensor: Any) -> None:
    check_one_element(tensor)
    if not tensor.is_cuda:
        raise UnloggableError(f"a tensor on {tensor.device} cannot be read without waiting; log its .item()")
    if tensor.is_complex():
        raise UnloggableError("it is complex")
    if sys.modules["torch"].cuda.is_current_stream_capturing():
        raise UnloggableError("a CUDA graph is being captured; log the graph's output after each replay")


class Transfer:
    """One gather and one copy to pinned memory per device and dtype, queued on the caller's stream."""

    def __init__(self, tensors: dict[Any, Any]) -> None:
        torch = sys.modules["torch"]
        groups: defaultdict[tuple[Any, Any], list[Any]] = defaultdict(list)
        for name, tensor in tensors.items():
            groups[tensor.device, tensor.dtype].append(name)
        self._copies = []
        for (device, dtype), names in groups.items():
            # The stack is a copy, so later in-place updates cannot reach it.
            gathered = torch.stack([tensors[name].detach().reshape(()) for name in names])
            host = torch.empty(len(names), dtype=dtype, device="cpu", pin_memory=True)
            host.copy_(gathered, non_blocking=True)
            event = torch.cuda.Event()
            event.record(torch.cuda.current_stream(device))
            self._copies.append((names, host, event))

    def result(self) -> dict[Any, Any] | None:
        """The numbers, or None while the device is still busy."""
        if not all(event.query() for _, _, event in self._copies):
            return None
        return {name: item for names, host, _ in self._copies for name, item in zip(names, host.tolist(), strict=True)}
