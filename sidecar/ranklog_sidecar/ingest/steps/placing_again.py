"""Mends a run of whole rows at its end, where calls arrived before others that decide their row."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...model.roster import Roster
from ...model.writer import Writer
from ...store.journal import Journal
from .moves import Move, Mover, StoredCall
from .row_rule import Leader, LogCall, RowRule, rank_0_of


class _LeadingCall(NamedTuple):
    """One of rank 0's, with the row rule's period in which it was made."""

    period: int
    writer: Writer
    stored: StoredCall


def place_again(journal: Journal, roster: Roster, rule: RowRule, mover: Mover) -> None:
    """Now that all calls are in, give them to the rule in their true order, and move what it puts elsewhere."""
    writers = [writer for writer in roster.writers.values() if writer.place]
    if not any(writer.place and writer.place.counts for writer in writers):
        return
    rule.start_over()
    leading = heapq.merge(
        *(_with_periods(rule, writer, mover) for writer in writers if writer.hello.rank == 0),
        key=lambda each: (each.period, each.stored.time),
    )
    by_period = {period: list(calls) for period, calls in itertools.groupby(leading, lambda each: each.period)}
    following: defaultdict[int, list[Writer]] = defaultdict(list)
    for writer in writers:
        if writer.hello.rank != 0:
            following[rule.period_of(writer, writer.hello.started)].append(writer)
    for period in sorted({*by_period, *following}):
        moves: defaultdict[int, list[Move]] = defaultdict(list)
        for _, writer, stored in by_period.pop(period, ()):
            row = rule.lead(writer, _call_behind(stored))
            if any(step != row for _, step in stored.places):
                moves[writer.number].append((stored, dict.fromkeys(stored.steps, row)))
        for number, own in moves.items():
            mover.move(number, own)
        for writer in following[period]:
            leader = Leader(journal, rank_0_of(roster, roster.sources[writer.number].attempt))
            mover.move(writer.number, _followed_again(rule, writer, leader, mover))


def _with_periods(rule: RowRule, writer: Writer, mover: Mover) -> list[_LeadingCall]:
    """A clock may be set back, but a process's calls keep their order."""
    calls = mover.calls_of(writer.number)
    periods = itertools.accumulate((rule.period_of(writer, call.time) for call in calls), max)
    return [_LeadingCall(period, writer, call) for period, call in zip(periods, calls, strict=True)]


def _followed_again(rule: RowRule, writer: Writer, leader: Leader, mover: Mover) -> Iterator[Move]:
    for stored in mover.calls_of(writer.number):
        call = _call_behind(stored)
        yield stored, rule.follow(writer, call, leader, rule.partners(writer, call, leader))


def _call_behind(stored: StoredCall) -> LogCall:
    steps = stored.steps
    if stored.own_count is None:
        return LogCall(min(steps.values()), False, stored.time, steps.keys())
    return LogCall(stored.own_count, True, stored.time, steps.keys())
