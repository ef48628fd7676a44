"""`watch`: histograms of a model's gradients and parameters, under W&B's keys."""

import sys
from collections.abc import Callable
from typing import Any

from .._base import warn_once
from . import dtensor
from .media import Histogram

Log = Callable[[dict[str, Any], int], None]
"""Gets the histograms, and how many passes there have been."""

_BINS = 64


class _Hook:
    """Acts at every n-th call. A copy of the model, as in a checkpoint, gets a hook that does nothing."""

    def __init__(self, log: Log, every: int, key: str) -> None:
        self._log = log
        self._every = every
        self._key = key
        self._calls = 0

    def __call__(self, subject: Any, *forward: Any) -> None:
        """With a gradient, or with a module and what its forward pass took and gave."""
        self._calls += 1
        if self._calls % self._every:
            return
        try:
            tensors = {self._key + n: p for n, p in subject.named_parameters()} if forward else {self._key: subject}
            self._log({key: found for key, each in tensors.items() if (found := _histogram(each))}, self._calls)
        except Exception as error:  # it would come out of the script's forward() or backward()
            warn_once(("watch", type(error)), f"watch() has left out {self._key}: {error}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _Idle, ()


class _Idle:
    """What is left of a hook in a copy."""

    def __call__(self, *_: Any) -> None:
        pass


def watch(model: Any, what: str | None, every: int, prefix: str, log: Log) -> list[Any]:
    """Return the handles that remove the hooks."""
    handles = []
    every = max(1, every)
    if what in ("parameters", "all"):
        handles.append(model.register_forward_hook(_Hook(log, every, f"parameters/{prefix}")))
    if what in ("gradients", "all"):
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                handles.append(parameter.register_hook(_Hook(log, every, f"gradients/{prefix}{name}")))
    return handles


def _histogram(tensor: Any) -> Histogram | None:
    """Counted where the tensor is. Of a sharded one it takes this rank's part, since a collective here could hang."""
    tensor = (tensor.to_local() if dtensor.is_sharded(tensor) else tensor).detach()
    values = (tensor.coalesce().values() if tensor.is_sparse else tensor).flatten().float()
    values = values[values.isfinite()]
    if not values.numel():
        return None
    low = values.min().item()
    high = values.max().item()
    if low == high:
        return Histogram(np_histogram=([values.numel()], [low - 0.5, high + 0.5]))
    if sys.modules["torch"].are_deterministic_algorithms_enabled():  # CUDA's histc then raises
        values = values.cpu()
    edges = [low + (high - low) * edge / _BINS for edge in range(_BINS + 1)]
    return Histogram(np_histogram=(values.histc(_BINS, low, high).tolist(), edges))
