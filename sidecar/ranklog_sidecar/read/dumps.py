"""Explains a hang from the flight records that torch writes at a time-out, one pickle for each rank."""

import io
import pickle
import re
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct, structs

from ranklog._base import RanklogError
from ranklog._contract.fields import MOST_RANKS
from ranklog._contract.views import Why
from ranklog._contract.vitals import MOST_FRAMES, Frame, Stack, Trace
from ranklog._vitals.traces import Counters, TraceEntry, trace_of

from ..model.detect.collectives import Evidence, diagnose

_RANK_IN_NAME = re.compile(r".*?(\d{1,7})(\.(?:pkl|pickle))?")
_MOST_BYTES = 256 * 2**20


class _Frame(Struct):
    name: str
    filename: str
    line: int


class _Entry(TraceEntry):
    frames: list[_Frame] = []
    """The innermost is first."""


class _Group(Struct):
    ranks: str


class _Dump(Struct):
    pg_config: dict[str, _Group]
    pg_status: dict[int, Counters] = {}
    entries: list[_Entry] = []


class _PlainData(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names, and a dump names none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain data is read")


def explain(directory: Path) -> Why:
    ranks = {rank: Evidence("heard", _stack_of(path)) for rank, path in _files_in(directory).items()}
    timeouts = (wait.timeout for each in ranks.values() if (wait := each.stack.trace and each.stack.trace.wait))
    if (found := diagnose(ranks, min(filter(None, timeouts), default=0.0))) is None:
        return Why("dumped", None)
    named = sorted({*found.ranks, found.rank}) if found.rank is not None else []
    return Why("dumped", found.message, rank=found.rank, ranks=named)


def _files_in(directory: Path) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for path in sorted(directory.iterdir()):
        named = _RANK_IN_NAME.fullmatch(path.name)
        if not (named and path.is_file() and _is_a_pickle(path)):
            continue
        rank = int(named[1])
        if (other := files.setdefault(rank, path)) != path:
            raise RanklogError(f"{other.name} and {path.name} are both of rank {rank}; keep each job's records apart")
    if not files:
        raise RanklogError(f"{directory} is no run, and holds no flight record whose name ends in a rank's number")
    return files


def _is_a_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def _stack_of(path: Path) -> Stack:
    if path.stat().st_size > _MOST_BYTES:
        raise RanklogError(f"{path} is over {_MOST_BYTES // 2**20} MiB, which no flight record is")
    try:
        dump = msgspec.convert(_PlainData(io.BytesIO(path.read_bytes())).load(), _Dump, strict=False)
        entries = _without_ended_parts(dump)
        trace = _with_counters(trace_of(entries, _groups_of(dump)), dump)
    except Exception as error:  # damaged bytes make the unpickler raise nearly anything
        raise RanklogError(f"cannot read the flight record {path}: {error}") from None
    unended = next((entry.frames for entry in entries if not entry.has_ended), []) if trace.wait else []
    frames = tuple(Frame(each.filename, each.line, each.name) for each in reversed(unended[:MOST_FRAMES]))
    return Stack(frames, trace=trace)


def _groups_of(dump: _Dump) -> dict[str, list[int]]:
    groups = {name: msgspec.json.decode(group.ranks, type=list[int]) for name, group in dump.pg_config.items()}
    if any(not 0 <= rank < MOST_RANKS for ranks in groups.values() for rank in ranks):
        raise ValueError("a group has a rank that no job has")
    return groups


def _without_ended_parts(dump: _Dump) -> list[_Entry]:
    """A dump of unfinished calls alone keeps the parts of a finished `batch_isend_irecv`, but not what closed them."""
    if any(entry.has_ended for entry in dump.entries):
        return dump.entries

    def has_ended(entry: TraceEntry) -> bool:
        counters = dump.pg_status.get(entry.pg_id)
        if counters is None or not entry.is_p2p:
            return False
        is_drained = counters.last_enqueued_collective == counters.last_completed_collective
        return is_drained or entry.p2p_seq_id <= counters.last_completed_collective

    return [entry for entry in dump.entries if not has_ended(entry)]


def _with_counters(trace: Trace, dump: _Dump) -> Trace:
    """Of a group with no entry, only its counters tell. They go by the order in which the groups were made."""
    if not all(map(str.isdecimal, dump.pg_config)) or len(dump.pg_config) != len(dump.pg_status):
        return trace
    names = dict(zip(sorted(dump.pg_status), sorted(dump.pg_config, key=int), strict=True))
    if any(names.get(entry.pg_id) != entry.process_group[0] for entry in dump.entries):
        return trace
    # A group's counters mix the numbers of its sends with those of its collectives.
    sending = {entry.pg_id for entry in dump.entries if entry.is_p2p}
    done = {
        f"nccl:{names[id]}": each.last_completed_collective for id, each in dump.pg_status.items() if id not in sending
    }
    return structs.replace(trace, done=done | trace.done)
