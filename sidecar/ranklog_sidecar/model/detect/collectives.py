"""Reads the flight records of a job that stands still, and finds the rank at the root. It compares no clocks.

A rank waits in one call. That call needs its group's members, who either wait elsewhere or do not wait at all. Those
that do not wait are the root. Where all wait, they have called different things, or they wait for each other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from ranklog._contract.vitals import Call, Stack, Wait

from ..ranks import spell_ranks
from . import stacks
from .alerts import duration

_MOST_NAMED = 3


class Evidence(NamedTuple):
    """What is known of one rank."""

    state: Literal["heard", "silent", "finished"]
    stack: Stack = Stack()
    is_busy: bool = False


class Diagnosis(NamedTuple):
    """Why a job stands still."""

    rank: int | None
    """None where the evidence names no single side."""
    message: str
    is_certain: bool = False
    """The job cannot go on, however long it is given."""
    is_busy: bool = False
    """The root is at work, so it may yet come."""
    ranks: tuple[int, ...] = ()
    """All that are at the root. `rank` is the lowest."""


class _Meeting(NamedTuple):
    """One call, with the ranks that wait in it and those that have not come."""

    wait: Wait
    present: list[int]
    missing: list[int]
    passed: int
    """How many members are done with it."""


def diagnose(ranks: Mapping[int, Evidence], seconds: float) -> Diagnosis | None:
    """None if no rank is known to wait in a collective. The job has stood still for `seconds`."""
    if not (meetings := _meetings(ranks)):
        return None
    if mismatch := next(filter(None, (_mismatch(meeting, ranks) for meeting in meetings)), None):
        return mismatch
    waiting = {rank for rank in ranks if _wait_of(ranks.get(rank))}
    waited = f"{spell_ranks(waiting)} {_have(waiting)} waited {duration(seconds)}"
    if roots := {rank for meeting in meetings for rank in meeting.missing} - waiting:
        return _absence(roots, meetings, ranks, waited, outnumber=len(roots) > len(waiting))
    if left_behind := _left_behind(meetings, ranks, waiting, seconds):
        return left_behind
    if stuck := next((meeting for meeting in meetings if not meeting.missing), None):
        message = f"every rank has entered {_name(stuck.wait)}, and it does not end; {waited}"
        return Diagnosis(None, f"{message}. Suspect the network, or a GPU")
    return _deadlock(meetings, ranks, seconds)


def _wait_of(evidence: Evidence | None) -> Wait | None:
    trace = evidence.stack.trace if evidence and evidence.state == "heard" else None
    return trace.wait if trace else None


def _calls_of(evidence: Evidence | None, group: str) -> Sequence[Call]:
    if evidence is None or (trace := evidence.stack.trace) is None:
        return ()
    ended = trace.calls.get(group, ())
    wait = trace.wait
    return (*ended, wait.call) if wait and wait.group == group and not wait.is_pair else ended


def _meetings(ranks: Mapping[int, Evidence]) -> list[_Meeting]:
    """Each group's earliest call that a rank waits in. Those in its later calls wait behind that one."""
    waits: defaultdict[object, dict[int, Wait]] = defaultdict(dict)
    for rank, evidence in sorted(ranks.items()):
        if wait := _wait_of(evidence):
            waits[wait.group, wait.members, wait.is_pair][rank] = wait
    meetings = []
    for waiters in waits.values():
        wait = min(waiters.values(), key=lambda each: each.call.number)
        present = [rank for rank, each in waiters.items() if wait.is_pair or each.call.number == wait.call.number]
        others = (rank for rank in _members(wait, ranks) if rank not in waiters)
        missing = [rank for rank in others if not _has_passed(ranks.get(rank), wait)]
        passed = sum(_has_passed(ranks.get(rank), wait) for rank in _members(wait, ranks))
        meetings.append(_Meeting(wait, present, missing, passed))
    return meetings


def _members(wait: Wait, ranks: Mapping[int, Evidence]) -> Iterable[int]:
    if wait.members:
        return (rank for span in wait.members for rank in range(*span))
    return (rank for rank, evidence in ranks.items() if _calls_of(evidence, wait.group))


def _has_passed(evidence: Evidence | None, wait: Wait) -> bool:
    """Whether a rank is done with the call that others wait in, as the root of a broadcast may be."""
    trace = evidence and evidence.stack.trace
    if trace is None or wait.is_pair:
        return False
    ended = trace.calls.get(wait.group, ())
    return trace.done.get(wait.group, 0) >= wait.call.number or any(call.number == wait.call.number for call in ended)


def _left_behind(
    meetings: Sequence[_Meeting], ranks: Mapping[int, Evidence], waiting: set[int], seconds: float
) -> Diagnosis | None:
    """Diagnose the ranks that are stuck in a call which their peers have started or completed.

    A rank whose GPU has failed goes on enqueuing calls, so it seems to wait as the others do.
    """
    stuck: dict[int, str] = {}
    for meeting in (each for each in meetings if not each.missing and not each.wait.is_pair):
        unstarted = [rank for rank in meeting.present if (own := _wait_of(ranks[rank])) and not own.has_started]
        if len(meeting.present) <= meeting.passed:
            stuck |= dict.fromkeys(meeting.present, f"{_name(meeting.wait)}, which its peers have completed")
        elif 2 * len(unstarted) <= len(meeting.present):
            stuck |= dict.fromkeys(unstarted, f"{_name(meeting.wait)}, which has started only on its peers")
    if not stuck:
        return None
    named = sorted(stuck)
    message = _listed([f"rank {rank} is stuck in {stuck[rank]}" for rank in named])
    if others := waiting - stuck.keys():
        message += f"; {spell_ranks(others)} {_have(others)} waited {duration(seconds)}"
    return Diagnosis(named[0], f"{message}. Suspect the GPU or the network of {spell_ranks(named)}", ranks=tuple(named))


def _mismatch(meeting: _Meeting, ranks: Mapping[int, Evidence]) -> Diagnosis | None:
    """Diagnose the earliest collective for which the members of the group called different things, if there is one."""
    wait = meeting.wait
    if wait.is_pair:
        return None
    # By a call's number, then by what was called, then by rank.
    made: defaultdict[int, defaultdict[object, dict[int, Call]]] = defaultdict(lambda: defaultdict(dict))
    for rank in _members(wait, ranks):
        for call in _calls_of(ranks.get(rank), wait.group):
            made[call.number][call.operation, call.elements][rank] = call
    disputed = [number for number, kinds in made.items() if len(kinds) > 1]
    if not disputed:
        return None
    number = min(disputed)
    # Of two equal sides, the one at a barrier has left the loop.
    sides = sorted(made[number].values(), key=lambda side: (len(side), _call_of(side).operation != "barrier"))
    smallest, next_smallest, *_ = sides
    largest = sides[-1]
    has_left = _call_of(smallest).operation == "barrier" and _call_of(largest).operation != "barrier"
    parts = [f"{spell_ranks(side)} called {_described(_call_of(side))}{_line(side, ranks, number)}" for side in sides]
    message = f"ranks disagree on collective #{number}{_of_group(wait)}: {_listed(parts)}"
    if has_left:
        message += f". So {spell_ranks(smallest)} finished while the others wait, with less data or a skipped call"
    # A side that is small only because the rest have not come yet is not the odd one.
    is_minority = len(smallest) < len(next_smallest) and len(smallest) + len(meeting.missing) < len(largest)
    named = tuple(sorted(smallest)) if has_left or is_minority else ()
    return Diagnosis(min(named, default=None), message, is_certain=True, ranks=named)


def _absence(
    roots: set[int], meetings: Sequence[_Meeting], ranks: Mapping[int, Evidence], waited: str, *, outnumber: bool
) -> Diagnosis:
    """Diagnose a hang whose `roots` wait in no call. `outnumber` says that they are more than the ranks that wait."""
    kinds: defaultdict[str, list[int]] = defaultdict(list)
    for rank in sorted(roots):
        kinds[_kind_of_root(ranks.get(rank))].append(rank)
    kind = next(each for each in ("finished", "heard", "silent", "unknown", "blocked") if each in kinds)
    absent = kinds[kind]
    missed = sorted((each.wait for each in meetings if absent[0] in each.missing), key=lambda wait: wait.is_pair)
    who = spell_ranks(absent)
    calls = " or ".join(list(dict.fromkeys(map(_name, missed)))[:2])
    at_barrier = missed[0].call.operation == "barrier"  # which is how ranks wait for work that rank 0 does alone
    is_busy = kind == "heard" and all(ranks[rank].is_busy or (rank == 0 and at_barrier) for rank in absent)
    # Where most are absent, the few may have made a call that was not theirs to make.
    is_unclear = outnumber or kind == "blocked" or (kind == "unknown" and len(absent) > 1)
    blamed = None if is_unclear else absent[0]
    found = Diagnosis(blamed, "", ranks=() if blamed is None else tuple(absent))
    if kind == "finished":
        message = f"{who} finished while the others wait, and never entered {calls}; {waited}"
        return found._replace(message=message, is_busy=at_barrier)  # it may only have stopped logging
    if kind == "silent":
        message = f"{who} fell silent, and only {_they(absent)} can be missing from {calls}; {waited}"
        return found._replace(message=f"{message}. A silent rank holds the GIL, is stopped, or has lost its host")
    if kind == "unknown":
        return found._replace(message=f"{waited} in {calls} for {who}, of which there is no flight record")
    places = stacks.group({rank: ranks[rank].stack.frames for rank in absent})[::-1]
    if is_busy:
        doing = "compiling" if stacks.is_compiling(ranks[absent[0]].stack.frames) else "busy"
        message = _listed([f"{spell_ranks(each.ranks)} {_are(each.ranks)} {doing} {each.place}" for each in places])
        return found._replace(message=f"{message}; {waited} in {calls}", is_busy=True)
    verb = "waiting " if kind == "blocked" else ""
    where = _listed([f"{spell_ranks(each.ranks)} {_are(each.ranks)} {verb}{each.place}" for each in places])
    is_placed = any(ranks[rank].stack.frames for rank in absent)  # a dump has no stack of a rank that makes no call
    return found._replace(message=f"{who} never entered {calls}; {waited}" + (f"; {where}" if is_placed else ""))


def _kind_of_root(evidence: Evidence | None) -> str:
    if evidence is None or evidence.state != "heard":
        return evidence.state if evidence else "unknown"
    if stacks.waits_unrecorded(evidence.stack.frames):
        return "blocked"
    # Without a record, a rank that stands in a collective may well be in this one.
    frames = evidence.stack.frames
    return "heard" if evidence.stack.trace or (frames and not stacks.waits_for_peers(frames)) else "unknown"


def _deadlock(meetings: Sequence[_Meeting], ranks: Mapping[int, Evidence], seconds: float) -> Diagnosis:
    sides = sorted(meetings, key=lambda meeting: len(meeting.present))
    parts = [f"{spell_ranks(each.present)} in {_name(each.wait)}{_line(each.present, ranks)}" for each in sides]
    smallest = sides[0].present
    largest = sides[-1].present
    is_one_against_the_rest = len(sides) == 2 and len(smallest) == 1 and len(largest) > 1
    message = f"ranks have waited for each other for {duration(seconds)}: {_listed(parts)}"
    return Diagnosis(smallest[0] if is_one_against_the_rest else None, message)


def _call_of(side: Mapping[int, Call]) -> Call:
    return next(iter(side.values()))


def _described(call: Call) -> str:
    return f"{call.operation} of {call.tensors}" if call.tensors else call.operation


def _name(wait: Wait) -> str:
    if wait.is_pair:
        return f"the other end of a {wait.call.operation}{_of_group(wait)}"
    return f"{wait.call.operation} #{wait.call.number}{_of_group(wait)}"


def _of_group(wait: Wait) -> str:
    return f" of group {wait.title}" if wait.title else ""


def _line(side: Collection[int], ranks: Mapping[int, Evidence], number: int | None = None) -> str:
    """The line at which the lowest rank of `side` stands, if that rank is still in the call."""
    evidence = ranks[min(side)]
    wait = _wait_of(evidence)
    is_there = wait and number in (None, wait.call.number) and evidence.stack.frames
    return f" at {stacks.own_line(evidence.stack.frames)}" if is_there else ""


def _listed(parts: Sequence[str]) -> str:
    if len(parts) > _MOST_NAMED:
        parts = [*parts[: _MOST_NAMED - 1], parts[-1], f"and {len(parts) - _MOST_NAMED} more"]
    return "; ".join(parts)


def _have(ranks: Collection[int]) -> str:
    return "have" if len(ranks) > 1 else "has"


def _are(ranks: Collection[int]) -> str:
    return "are" if len(ranks) > 1 else "is"


def _they(ranks: Collection[int]) -> str:
    return "they" if len(ranks) > 1 else "it"
