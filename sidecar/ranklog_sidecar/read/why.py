"""Says what is wrong with a run, and gathers the evidence: a stack, the last output, and the memory just before."""

from collections.abc import Sequence
from typing import NamedTuple

from ranklog._contract.records import Console, System
from ranklog._contract.views import MISTAKES, LogLine, Why

from ..model.detect.alerts import Finding
from ..model.roster import Roster
from ..model.writer import Writer
from ..store.journal import Journal, RunState

_GRAVEST_FIRST = (
    "stalled",
    "dead",
    "silent",
    "non_finite",
    *MISTAKES,
    "straggler",
    "gpu",
    "memory",
    "quota",
    "config_conflict",
)
_LINES = 10
_READ = 500  # how many observations of one rank are read
_PASSED = 200_000  # how many of all ranks are passed over to find those


class _LastWords(NamedTuple):
    """What a crashed rank last wrote to stderr. The fields are in the order of precedence, and the least is shown."""

    is_of_another_rank: bool
    time: float
    stderr: str


def explain(journal: Journal, roster: Roster, state: RunState, findings: Sequence[Finding]) -> Why:
    active = [each for each in findings if each.alert.active and not each.quiet and each.alert.kind in _GRAVEST_FIRST]
    active.sort(key=lambda each: _GRAVEST_FIRST.index(each.alert.kind))
    stall = next((each for each in active if each.alert.kind == "stalled"), None)
    if failure := state.failure:
        why = Why(state.state, failure.headline, rank=failure.rank)
        if failure.host and "\n" in failure.message:
            why.stack = failure.message
        elif not failure.host and (aftermath := failure.message.splitlines()[1:]):
            why.ending = aftermath[-1]
        active = [each for each in active if each.alert.kind != "dead" and each.alert.message != why.cause]
        if why.rank is None and stall:  # such as a job that hung until its time limit
            why.rank = stall.alert.rank
    elif active:
        first = active.pop(0).alert
        why = Why(state.state, first.message, rank=first.rank)
    else:
        return Why(state.state, None)
    has_live_ranks = not state.snapshot and any(writer.ending is None for writer in roster.current.values())
    why.is_hung = stall is not None and not stall.is_busy and has_live_ranks
    active = _with_gpu_faults(why, active, roster)
    why.others = [f"{each.alert.kind}: {each.alert.message}" for each in active]
    if stall and not why.stack:
        why.stack = _stack(stall, why.rank)
    if why.rank is not None and (writer := roster.current.get(why.rank)):
        why.host = writer.hello.host
        why.pid = writer.hello.pid
        why.step = writer.step
        why.output = _last_lines(journal, state, writer)
        why.memory = _memory(journal, state, writer)
        why.gpus = writer.gpus
    if why.rank is not None:
        at_the_root = stall.ranks if stall and stall.alert.rank == why.rank else ()
        why.ranks = sorted({why.rank, *at_the_root})
    if state.failure:
        why.stderr = _last_words(roster, why.rank)
    return why


def _with_gpu_faults(why: Why, others: list[Finding], roster: Roster) -> list[Finding]:
    """Add the GPU faults of the named rank to the cause, and return the alerts that are left."""
    own = [each for each in others if each.alert.kind == "gpu" and each.alert.rank == why.rank]
    if own and why.rank is not None and (writer := roster.current.get(why.rank)):
        faults = [fault for gpu in writer.gpus for fault in gpu.faults.values() if fault not in (why.cause or "")]
        why.cause = f"{why.cause}; its GPU {' and '.join(faults)}" if faults else why.cause
    return [each for each in others if each not in own]


def _last_words(roster: Roster, rank: int | None) -> str:
    """The last stderr of `rank` if it crashed, and else of the first rank that did."""
    candidates = [
        _LastWords(writer.hello.rank != rank, ending.time, ending.stderr)
        for writer in roster.current.values()
        if (ending := writer.ending) and ending.message and ending.stderr
    ]
    return min(candidates).stderr if candidates else ""


def _stack(stall: Finding, rank: int | None) -> str:
    frames = next((view.frames for view in stall.stacks if rank in view.ranks), ())
    return "\n".join(f'  File "{file}", line {line}, in {function}' for file, line, function in frames)


def _last_lines(journal: Journal, state: RunState, writer: Writer) -> list[LogLine]:
    """A rank's last output in this attempt, without the traceback that Python prints as the rank ends."""
    hello = writer.hello
    ending = writer.ending
    until = ending.time if ending and ending.kind == "failed" else float("inf")
    newest = state.counts.observations + 1
    records = (each.record for each in journal.observations_before(newest, _PASSED, _READ, hello.rank))
    said = [each for each in records if isinstance(each, Console) and hello.started <= each.time <= until]
    return [LogLine(hello.rank, each.time, each.text, each.stderr) for each in reversed(said[:_LINES])]


def _memory(journal: Journal, state: RunState, writer: Writer) -> str:
    if (memory := writer.memory) is None:
        return ""
    parts = [f"{_size(memory.resident)} in the process"]
    if memory.limit:
        parts.append(f"its control group's limit is {_size(memory.limit)}")
    parts += [f"{_size(memory.host_free)} of {_size(memory.host_total)} free on its host"]
    newest = state.counts.observations + 1
    records = (each.record for each in journal.observations_before(newest, _PASSED, _READ, writer.hello.rank))
    sample = next((each.data for each in records if isinstance(each, System) and each.time >= writer.hello.started), {})
    if used := [size for name, size in sample.items() if name.startswith("gpu.") and name.endswith(".memory_bytes")]:
        parts.append(f"{_size(max(used))} in use on its GPU")
    return "; ".join(parts)


def _size(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
