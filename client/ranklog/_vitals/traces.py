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
_PAIR = re.compile(r"(?P<operation>send|recv) (?P<own>\d+)(?:->|<-)(?P<peer>\d+)")
_SAME_ON_ALL_RANKS = re.compile(r"all_reduce|broadcast|reduce|all_gather|all_gather_base|reduce_scatter_base")
_TYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "Long": "int64", "Int": "int32", "Byte": "uint8"}


class Counters(Struct):
    """One process group's counters. Each is -1 before its first call."""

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

    @property
    def first(self) -> TraceEntry:
        return self.parts[0]


def trace_of(entries: Iterable[TraceEntry], groups: Groups) -> Trace:
    calls: dict[str, tuple[Call, ...]] = {}
    done: dict[str, int] = {}
    waits_by_start: dict[int, Wait] = {}
    latest_groups = list(_by_group(entries, groups).items())[-MOST_GROUPS:]
    for key, own in latest_groups:
        operations = _operations(own)
        if unended := next((each for each in operations if not each.last.has_ended), None):
            waits_by_start.setdefault(unended.first.time_created_ns, _wait(key, unended, groups))
        ended: list[Call] = []
        for operation in operations:
            if operation.first.is_p2p:
                continue
            if not operation.last.has_ended:  # a record may hold nothing but unfinished calls
                done[key] = max(0, operation.first.collective_seq_id - 1)
                break
            ended.append(_call(operation.first))
            done[key] = ended[-1].number
        calls[key] = tuple(ended[-MOST_CALLS:])
    oldest = waits_by_start[min(waits_by_start)] if waits_by_start else None
    return Trace(calls, oldest, done)


def _by_group(entries: Iterable[TraceEntry], groups: Mapping[str, object]) -> dict[str, list[TraceEntry]]:
    """Each process group's entries, oldest first. The group that was used last comes last."""
    found: dict[str, list[TraceEntry]] = {}
    for entry in sorted(entries, key=lambda each: each.time_created_ns):
        name, _ = entry.process_group
        if name not in groups:
            continue
        backend = entry.profiling_name.partition(":")[0]
        key = f"{backend}:{name[:40]}"
        own = found.pop(key, [])
        if own and own[0].pg_id != entry.pg_id:  # after `destroy_process_group`, a new group takes the old name
            own = []
        own.append(entry)
        found[key] = own
    return found


def _operations(entries: Iterable[TraceEntry]) -> list[_Operation]:
    """Group the entries into calls.

    NCCL records each part of a coalesced call, such as a `batch_isend_irecv`, and then an entry that closes them.
    Only the closing entry is ever marked as ended, and it lacks `is_p2p` even where the parts have it.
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
    if entry.has_ended or entry.profiling_name == _CLOSING:
        return False
    if later_parts and later_parts[0].is_p2p != entry.is_p2p:
        return False
    return entry.is_p2p or entry.collective_seq_id == closing.collective_seq_id


def _call(entry: TraceEntry) -> Call:
    without_backend = entry.profiling_name.rpartition(":")[2]
    operation = without_backend.lstrip("_").replace("all_reduce_barrier", "barrier")[:40]
    if not _SAME_ON_ALL_RANKS.fullmatch(operation):
        return Call(entry.collective_seq_id, operation)
    kinds = [_TYPES.get(kind, kind.lower()) for kind in entry.input_dtypes]
    tensors = ", ".join(f"{kind}{shape}" for kind, shape in zip(kinds, entry.input_sizes, strict=True))
    elements = f"{sum(map(math.prod, entry.input_sizes))} {' '.join(sorted(set(kinds)))}"
    return Call(entry.collective_seq_id, operation, tensors[:60], elements[:40])


def _wait(key: str, operation: _Operation, groups: Groups) -> Wait:
    first = operation.first
    last = operation.last
    name, purpose = first.process_group
    ranks = groups[name]
    pairs = [found for part in operation.parts if (found := _PAIR.search(part.profiling_name))]
    if pairs:
        call = Call(first.p2p_seq_id, pairs[0]["operation"])
        members = [ranks[int(n)] for pair in pairs for n in pair.group("own", "peer")]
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
    """Sorted ranks as evenly spaced ranges. Empty if that takes too many."""
    spans: list[RankRange] = []
    for rank in dict.fromkeys(ranks):
        if spans and (longer := _extended(spans[-1], rank)):
            spans[-1] = longer
        else:
            spans.append(RankRange(rank, rank + 1, 1))
    return tuple(spans) if len(spans) <= MOST_SPANS else ()


def _extended(span: RankRange, rank: int) -> RankRange | None:
    """The span with the rank at its end, or None if the rank is out of step. A span's second rank sets its step."""
    last = span.stop - 1
    step = rank - last
    return RankRange(span.start, rank + 1, step) if last == span.start or step == span.step else None
