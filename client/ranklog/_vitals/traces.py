"""Makes a trace of the entries of a flight record, whether they come from a live rank or from a file."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from .._contract.vitals import MOST_CALLS, MOST_GROUPS, MOST_SPANS, Call, RankRange, Trace, Wait

Groups = Mapping[str, Sequence[int]]
"""The ranks of each process group, by its name."""

_CLOSING = "nccl:coalesced"
_PAIR = re.compile(r"(send|recv) (\d+)(?:->|<-)(\d+)")
_SAME_ON_ALL_RANKS = re.compile(r"all_reduce|broadcast|reduce|all_gather|all_gather_base|reduce_scatter_base")
_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32", "Byte": "uint8"}


class Counters(Struct):
    """One process group's. Each is -1 before its first call."""

    last_enqueued_collective: int
    last_started_collective: int
    last_completed_collective: int


class TraceEntry(Struct):
    """One call, or one part of a coalesced call."""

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
    timeout_ms: int = 0

    @property
    def has_ended(self) -> bool:
        return self.retired or self.state == "completed"


class _Operation(NamedTuple):
    """One call, with its parts in order."""

    parts: list[TraceEntry]
    last: TraceEntry
    """The entry that says how the call stands."""


def trace_of(entries: Iterable[TraceEntry], groups: Groups) -> Trace:
    calls: dict[str, tuple[Call, ...]] = {}
    done: dict[str, int] = {}
    waits: list[tuple[int, Wait]] = []
    for key, own in list(_by_group(entries, groups).items())[-MOST_GROUPS:]:
        operations = _operations(own)
        if unended := next((each for each in operations if not each.last.has_ended), None):
            waits.append((unended.parts[0].time_created_ns, _wait(key, unended, groups)))
        ended: list[Call] = []
        for parts, last in operations:
            if parts[0].is_p2p:
                continue
            if not last.has_ended:  # a record may hold nothing but unfinished calls
                done[key] = max(0, parts[0].collective_seq_id - 1)
                break
            ended.append(_call(parts[0]))
            done[key] = ended[-1].number
        calls[key] = tuple(ended[-MOST_CALLS:])
    oldest = min(waits, key=lambda pair: pair[0])[1] if waits else None
    return Trace(calls, oldest, done)


def _by_group(entries: Iterable[TraceEntry], groups: Mapping[str, object]) -> dict[str, list[TraceEntry]]:
    """The group that was used last comes last. After `destroy_process_group`, a new one takes the old name."""
    found: dict[str, list[TraceEntry]] = {}
    for entry in sorted(entries, key=lambda each: each.time_created_ns):
        if (name := entry.process_group[0]) in groups:
            key = f"{entry.profiling_name.partition(':')[0]}:{name[:40]}"
            own = found.pop(key, [])
            found[key] = own = own if own and own[0].pg_id == entry.pg_id else []
            own.append(entry)
    return found


def _operations(entries: Iterable[TraceEntry]) -> list[_Operation]:
    """NCCL records each part of a coalesced call, such as a `batch_isend_irecv`, and then an entry that closes them.

    Only that one is ever marked as ended. It is no `is_p2p` even where its parts are.
    """
    found: list[_Operation] = []
    for entry in entries:
        if entry.profiling_name != _CLOSING:
            found.append(_Operation([entry], entry))
            continue
        parts: list[TraceEntry] = []
        while found and _is_part(found[-1].last, entry, parts):
            parts.insert(0, found.pop().last)
        if parts:  # or else the record begins after them
            found.append(_Operation(parts, entry))
    return found


def _is_part(entry: TraceEntry, closing: TraceEntry, later_parts: Sequence[TraceEntry]) -> bool:
    if entry.has_ended or entry.profiling_name == _CLOSING or (later_parts and later_parts[0].is_p2p != entry.is_p2p):
        return False
    return entry.is_p2p or entry.collective_seq_id == closing.collective_seq_id


def _call(entry: TraceEntry) -> Call:
    operation = entry.profiling_name.rpartition(":")[2].lstrip("_").replace("all_reduce_barrier", "barrier")[:40]
    if not _SAME_ON_ALL_RANKS.fullmatch(operation):
        return Call(entry.collective_seq_id, operation)
    kinds = [_TYPES.get(kind, kind.lower()) for kind in entry.input_dtypes]
    tensors = ", ".join(f"{kind}{shape}" for kind, shape in zip(kinds, entry.input_sizes, strict=True))
    elements = f"{sum(map(math.prod, entry.input_sizes))} {' '.join(sorted(set(kinds)))}"
    return Call(entry.collective_seq_id, operation, tensors[:60], elements[:40])


def _wait(key: str, operation: _Operation, groups: Groups) -> Wait:
    first = operation.parts[0]
    last = operation.last
    name, purpose = first.process_group
    ranks = groups[name]
    pairs = [found for part in operation.parts if (found := _PAIR.search(part.profiling_name))]
    if pairs:
        call = Call(first.p2p_seq_id, pairs[0][1])
        members = [ranks[int(n)] for pair in pairs for n in pair.group(2, 3)]
    else:
        call = _call(first)
        members = list(ranks)
    return Wait(
        group=key,
        call=call,
        members=_spans(sorted(members)),
        title={"default_pg": "", "undefined": name}.get(purpose, purpose)[:60],
        is_pair=bool(pairs),
        timeout=last.timeout_ms / 1000 if last.timeout_ms > 0 else None,
        has_started=last.state == "started",
    )


def _spans(ranks: Sequence[int]) -> tuple[RankRange, ...]:
    runs: list[list[int]] = []
    for rank in dict.fromkeys(ranks):
        if runs and (len(run := runs[-1]) == 1 or rank - run[-1] == run[1] - run[0]):
            runs[-1].append(rank)
        else:
            runs.append([rank])
    spans = [RankRange(run[0], run[-1] + 1, run[1] - run[0] if run[1:] else 1) for run in runs]
    return tuple(spans) if len(spans) <= MOST_SPANS else ()
