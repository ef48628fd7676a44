"""Reads the record that PyTorch keeps of every collective. All that ranklog knows of that private API is here.

gloo and NCCL each have a recorder. Its counters cost 50 µs to read. Its entries cost 10 to 30 ms, with the GIL held,
and on NCCL a query of every unfinished CUDA event, so they are read only once the counters stand still.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from .._contract.vitals import MOST_CALLS, MOST_GROUPS, MOST_SPANS, Call, Span, Trace, Wait

Dump = Callable[[bool, bool], bytes]

_DUMPS = {"gloo": "_dump_fr_trace_json", "nccl": "_dump_nccl_trace_json"}
_PAIR = re.compile(r"(send|recv) (\d+)(?:->|<-)(\d+)")
_SAME_ON_ALL_RANKS = re.compile(r"all_reduce|broadcast|reduce|all_gather|all_gather_base|reduce_scatter_base")
_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32", "Byte": "uint8"}


class _Counters(Struct):
    """One process group's. Each is -1 before its first call."""

    last_enqueued_collective: int
    last_started_collective: int
    last_completed_collective: int


class _Entry(Struct):
    pg_id: int
    process_group: tuple[str, str]
    collective_seq_id: int
    p2p_seq_id: int
    is_p2p: bool
    profiling_name: str
    input_sizes: list[list[int]]
    input_dtypes: list[str]
    retired: bool
    state: str
    time_created_ns: int


class _Record(Struct):
    pg_status: dict[str, _Counters]
    entries: list[_Entry] = []


_decode = msgspec.json.Decoder(_Record, strict=False).decode  # the counters are strings


class Glance(NamedTuple):
    """What the counters say."""

    calls: int
    ended: int
    gloo_waits: bool
    """gloo's two threads may end their calls out of order, and this then stays true until the next call."""
    nccl_waits: bool | None
    """A call is enqueued long before it runs, so only TORCH_NCCL_ENABLE_TIMING tells. None without that."""
    has_nccl: bool


def dumps() -> dict[str, Dump]:
    """The recorders of the torch that the script has imported, by backend."""
    module = sys.modules.get("torch._C._distributed_c10d")
    return {backend: dump for backend, name in _DUMPS.items() if (dump := getattr(module, name, None))}


def glance(recorders: Mapping[str, Dump]) -> Glance:
    groups = {backend: _decode(dump(False, False)).pg_status.values() for backend, dump in recorders.items()}
    gloo, nccl = groups.get("gloo", ()), groups.get("nccl", ())
    timed = [each for each in nccl if each.last_started_collective >= 0]
    return Glance(
        sum(max(0, each.last_enqueued_collective) for each in (*gloo, *nccl)),
        sum(max(0, each.last_completed_collective) for each in (*gloo, *nccl)),
        any(each.last_enqueued_collective != each.last_completed_collective for each in gloo),
        any(each.last_started_collective > each.last_completed_collective for each in timed) if timed else None,
        bool(nccl),
    )


def members() -> dict[str, list[int]]:
    """The ranks of each live process group, by its name. gloo's recorder does not list them."""
    world: Any = sys.modules["torch.distributed.distributed_c10d"]._world
    return {name: list(world.pg_group_ranks[group]) for group, name in list(world.pg_names.items())}


def trace(recorders: Mapping[str, Dump], groups: Mapping[str, Sequence[int]]) -> Trace:
    entries = [entry for dump in recorders.values() for entry in _decode(dump(True, False)).entries]
    calls: dict[str, tuple[Call, ...]] = {}
    waits: list[tuple[int, Wait]] = []
    for key, own in _by_group(entries, groups).items():
        ended: list[Call] = []
        for first, last in _folded(own):
            if not (last.retired or last.state == "completed"):
                waits.append((first.time_created_ns, _wait(key, first, groups)))
                break
            ended += [] if first.is_p2p else [_call(first)]
        calls[key] = tuple(ended[-MOST_CALLS:])
    return Trace(dict(list(calls.items())[-MOST_GROUPS:]), min(waits, key=lambda pair: pair[0])[1] if waits else None)


def _by_group(entries: Iterable[_Entry], groups: Mapping[str, object]) -> dict[str, list[_Entry]]:
    """The group that was used last comes last. After `destroy_process_group`, a new one takes the old name."""
    found: dict[str, list[_Entry]] = {}
    for entry in sorted(entries, key=lambda each: each.time_created_ns):
        if (name := entry.process_group[0]) in groups:
            key = f"{entry.profiling_name.partition(':')[0]}:{name[:40]}"
            own = found.pop(key, [])
            found[key] = own = own if own and own[0].pg_id == entry.pg_id else []
            own.append(entry)
    return found


def _folded(entries: Iterable[_Entry]) -> Iterable[tuple[_Entry, _Entry]]:
    """NCCL records each part of a coalesced call, and then the whole. Only the whole is ever marked as ended."""
    found: dict[tuple[bool, int], tuple[_Entry, _Entry]] = {}
    for entry in entries:
        key = entry.is_p2p, entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id
        found[key] = found.get(key, (entry,))[0], entry
    return found.values()


def _call(entry: _Entry) -> Call:
    operation = entry.profiling_name.rpartition(":")[2].lstrip("_").replace("all_reduce_barrier", "barrier")[:40]
    if not _SAME_ON_ALL_RANKS.fullmatch(operation):
        return Call(entry.collective_seq_id, operation)
    kinds = [_TYPES.get(kind, kind.lower()) for kind in entry.input_dtypes]
    tensors = ", ".join(f"{kind}{shape}" for kind, shape in zip(kinds, entry.input_sizes, strict=True))
    elements = f"{sum(map(math.prod, entry.input_sizes))} {' '.join(sorted(set(kinds)))}"
    return Call(entry.collective_seq_id, operation, tensors[:60], elements[:40])


def _wait(key: str, entry: _Entry, groups: Mapping[str, Sequence[int]]) -> Wait:
    name, purpose = entry.process_group
    ranks = groups[name]
    title = {"default_pg": "", "undefined": name}.get(purpose, purpose)[:60]
    if pair := _PAIR.search(entry.profiling_name):
        both = sorted(ranks[int(index)] for index in pair.group(2, 3))
        return Wait(key, Call(entry.p2p_seq_id, pair[1]), _spans(both), title, is_pair=True)
    return Wait(key, _call(entry), _spans(sorted(ranks)), title)


def _spans(ranks: Sequence[int]) -> tuple[Span, ...]:
    runs: list[list[int]] = []
    for rank in dict.fromkeys(ranks):
        if runs and (len(run := runs[-1]) == 1 or rank - run[-1] == run[1] - run[0]):
            runs[-1].append(rank)
        else:
            runs.append([rank])
    spans = [Span(run[0], run[-1] + 1, run[1] - run[0] if run[1:] else 1) for run in runs]
    return tuple(spans) if len(spans) <= MOST_SPANS else ()
