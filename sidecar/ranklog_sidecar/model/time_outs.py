"""Reads NCCL's time-outs. They end the ranks that wait, so a rank that has one is a witness and never the cause."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ranklog._contract.protocol import Ending

from .detect.alerts import duration
from .ranks import spell_ranks

_WATCHDOG = re.compile(
    r"Watchdog caught collective operation timeout: "
    r"WorkNCCL\(SeqNum=(?P<number>\d{1,18}), OpType=(?P<operation>\w{1,40})"
    r"(.{0,200}Timeout\(ms\)=(?P<milliseconds>\d{1,15}))?"
)
_SET_UP = re.compile(
    r"\[(\d{1,9})\] is setting up NCCL communicator and retrieving ncclUniqueId from \[0\].*[Tt]imeout"
)
_SPELLING = {"allreduce": "all_reduce", "allgather": "all_gather", "alltoall": "all_to_all"}


class TimeOut(NamedTuple):
    """What one rank waited for in vain."""

    call: str
    seconds: float | None = None
    late_rank: int | None = None


class Story(NamedTuple):
    """Who held the witnesses up, if that is known."""

    rank: int | None
    text: str


def time_out_of(rank: int, ending: Ending) -> TimeOut | None:
    said = f"{ending.message}\n{ending.stderr}"
    if found := _WATCHDOG.search(said):
        first, bar, rest = found["operation"].lower().lstrip("_").partition("_")
        seconds = int(found["milliseconds"]) / 1000 if found["milliseconds"] else None
        return TimeOut(f"{_SPELLING.get(first, first)}{bar}{rest} #{found['number']}", seconds)
    if found := _SET_UP.search(said):
        # The numbers are those within the group. If a rank has its own there, the group begins with rank 0.
        return TimeOut("the set-up of NCCL", late_rank=0 if int(found[1]) == rank else None)
    return None


def story_of(witnesses: Mapping[int, TimeOut], world_size: int) -> Story:
    """The first witness is the first to have ended. The launcher may have stopped others before they could speak."""
    first = next(iter(witnesses.values()))
    alike = [rank for rank, each in witnesses.items() if each.call == first.call]
    after = "" if first.seconds is None else f" after {duration(first.seconds)}"
    timed_out = f"{spell_ranks(alike)} timed out in {first.call}{after}"
    absent = [rank for rank in range(world_size) if rank not in witnesses]
    if first.late_rank is not None:
        return Story(first.late_rank, f"rank {first.late_rank} was late, and {timed_out}")
    if len(absent) == 1:
        return Story(absent[0], f"rank {absent[0]} never came, and {timed_out}")
    if absent:
        return Story(None, f"{timed_out}; one of {spell_ranks(absent)} never came")
    return Story(None, f"{timed_out}, and no rank was absent. Suspect the network, or a GPU")
