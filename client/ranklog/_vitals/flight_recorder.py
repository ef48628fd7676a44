"""Reads the record that PyTorch keeps of every collective. Its API is private to torch.

gloo and NCCL each have a recorder. Its counters cost 50 µs to read. Its entries cost 10 to 30 ms, with the GIL held,
and on NCCL a query of every unfinished CUDA event, so they are read only once the counters stand still.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from .._base import patches, suppress
from .._contract.vitals import Trace
from .traces import Counters, Groups, TraceEntry, trace_of

Dump = Callable[[bool, bool], bytes]

_DUMPS = {"gloo": "_dump_fr_trace_json", "nccl": "_dump_nccl_trace_json"}
_SIZE = "TORCH_FR_BUFFER_SIZE"
_SIZE_BEFORE_2_8 = "TORCH_NCCL_TRACE_BUFFER_SIZE"
_ENTRIES = "2000"  # as torch 2.11 keeps by itself


class _Record(Struct):
    pg_status: dict[str, Counters]
    entries: list[TraceEntry] = []


_decode = msgspec.json.Decoder(_Record, strict=False).decode  # the counters are strings


class Glance(NamedTuple):
    """What the counters say."""

    calls: int
    ended: int
    gloo_waits: bool
    """gloo's two threads may end their calls out of order, and this then stays true until the next call."""
    nccl_is_behind: bool
    """A call has been enqueued and has not ended. It may not have begun either."""
    nccl_waits: bool | None
    """A call has begun on the GPU and has not ended. None without TORCH_NCCL_ENABLE_TIMING."""


def switch_on(torch: Any) -> None:
    """Before torch 2.11 it is off unless a variable says otherwise, which torch reads when it makes its first group."""
    version = tuple(map(int, re.findall(r"\d+", str(getattr(torch, "__version__", "")))[:2]))
    if (2, 5) <= version < (2, 11) and {_SIZE, _SIZE_BEFORE_2_8}.isdisjoint(os.environ) and patches.is_on("recorder"):
        os.environ[_SIZE if version >= (2, 8) else _SIZE_BEFORE_2_8] = _ENTRIES


def calls_made() -> int:
    """By the default process group's own count, which needs no recorder."""
    with suppress(AttributeError, RuntimeError, KeyError):  # no group, or a backend that does not count
        return int(sys.modules["torch.distributed"].group.WORLD._get_sequence_number_for_group())
    return 0


def dumps() -> dict[str, Dump]:
    """The recorders of the torch that the script has imported, by backend."""
    module = sys.modules.get("torch._C._distributed_c10d")
    return {backend: dump for backend, name in _DUMPS.items() if (dump := getattr(module, name, None))}


def glance(recorders: Mapping[str, Dump]) -> Glance:
    groups = {backend: _decode(dump(False, False)).pg_status.values() for backend, dump in recorders.items()}
    gloo = groups.get("gloo", ())
    nccl = groups.get("nccl", ())
    timed = [each for each in nccl if each.last_started_collective >= 0]
    return Glance(
        calls=sum(max(0, each.last_enqueued_collective) for each in (*gloo, *nccl)),
        ended=sum(max(0, each.last_completed_collective) for each in (*gloo, *nccl)),
        gloo_waits=any(each.last_enqueued_collective != each.last_completed_collective for each in gloo),
        nccl_is_behind=any(each.last_enqueued_collective != each.last_completed_collective for each in nccl),
        nccl_waits=any(each.last_started_collective > each.last_completed_collective for each in timed)
        if timed
        else None,
    )


def members() -> dict[str, list[int]]:
    """The ranks of each live process group, by its name. gloo's recorder does not list them."""
    world: Any = sys.modules["torch.distributed.distributed_c10d"]._world
    return {name: list(world.pg_group_ranks[group]) for group, name in list(world.pg_names.items())}


def trace(recorders: Mapping[str, Dump], groups: Groups) -> Trace:
    return trace_of((entry for dump in recorders.values() for entry in _decode(dump(True, False)).entries), groups)
