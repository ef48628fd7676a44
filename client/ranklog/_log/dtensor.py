"""Reads a DTensor, as FSDP2 and tensor parallelism make them, without starting a collective."""

import math
import sys
from typing import Any

from .._base import UnloggableError
from .._contract.records import Combine, Part

_EXACT: dict[str, Combine] = {"sum": "sum", "avg": "mean", "min": "min", "max": "max"}


def is_sharded(value: Any) -> bool:
    return "torch" in sys.modules and hasattr(type(value), "placements") and hasattr(type(value), "to_local")


def whole(value: Any) -> Any:
    """A replicated DTensor's own tensor, and anything but a DTensor as it is."""
    if not is_sharded(value):
        return value
    if _divided(value):
        raise _refusal(value, "this rank holds only a part of it")
    return _local(value)


def split(value: Any) -> tuple[Any, Part | None]:
    """A DTensor's local tensor and, if that is only a part, a blank that says how the parts make the whole."""
    if not (divided := _divided(value)):
        return _local(value), None
    mesh = value.device_mesh
    ways = {_way(value, placement) for placement in divided.values()}
    if len(ways) > 1 or (way := ways.pop()) is None:
        raise _refusal(value, "the ranks' parts cannot be combined exactly")
    if mesh.size() != sys.modules["torch.distributed"].get_world_size():
        raise _refusal(value, f"its mesh holds only {mesh.size()} of the ranks")
    index = 0
    for dimension in divided:  # ranks that differ only along a replicated dimension hold the same part
        index = index * mesh.size(dimension) + mesh.get_coordinate()[dimension]
    combine, order = way
    count = math.prod(map(mesh.size, divided))
    return _local(value), Part(value=0, combine=combine, index=index, count=count, order=order)


def _divided(value: Any) -> dict[int, Any]:
    """The placements that leave this rank with less than the whole, by their dimension of the mesh."""
    placements = enumerate(value.placements)
    return {n: each for n, each in placements if not each.is_replicate() and value.device_mesh.size(n) > 1}


def _way(value: Any, placement: Any) -> tuple[Combine, float] | None:
    """How the ranks' parts combine, and the order if that is a norm. None where no way is exact."""
    kind = type(placement).__name__
    if kind not in ("Partial", "_Partial", "_NormPartial") or (how := _EXACT.get(placement.reduce_op)) is None:
        return None
    if kind == "_NormPartial" and how == "sum" and (order := float(placement.norm_type)) != 0:
        return ("norm", order) if order > 0 else None
    if how == "sum" and str(value.dtype) == "torch.bool":
        return "max", 1.0
    return how, 1.0


def _local(value: Any) -> Any:
    with sys.modules["torch"].no_grad():
        return value.to_local()


def _refusal(value: Any, reason: str) -> UnloggableError:
    advice = "Call .full_tensor() on every rank, and log its result."
    return UnloggableError(f"it is a DTensor placed as {list(value.placements)}, and {reason}. {advice}", "sharded")
