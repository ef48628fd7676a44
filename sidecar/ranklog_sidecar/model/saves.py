"""Orders the saves of one file or artifact by their calls, in whatever order they arrive. No I/O."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from ranklog._contract.records import Files

EARLIER_FILES = "earlier-files"
"""The folder at a backend for the versions of plain files that later ones have written over."""


class Save(Protocol):
    """One call of `log_file` or `log_artifact`."""

    @property
    def rank(self) -> int: ...

    @property
    def contested(self) -> bool: ...

    @property
    def record(self) -> Files: ...


S = TypeVar("S", bound=Save)


def in_call_order(listed: Sequence[S]) -> list[S]:
    """Without the traces of arrival: a save that was listed again, and one that only seemed to be a rank's own."""
    by_call = {(save.rank, save.record.serial, save.record.time, save.record.name): save for save in listed}
    shared = {_content(save) for save in by_call.values() if not save.contested}
    has_own: set[tuple[str, int]] = set()
    saves = []
    for save in sorted(by_call.values(), key=lambda save: save.record.time):
        if save.contested and _content(save) not in shared:
            has_own.add((save.record.name, save.rank))
        if not save.contested or (save.record.name, save.rank) in has_own:
            saves.append(save)
    return saves


def by_version(saves: Iterable[S]) -> list[list[S]]:
    """For each version of one file or artifact, the saves in a row that have its content."""
    return [list(same) for _, same in itertools.groupby(saves, key=lambda save: save.record.files)]


def repeated_by(new: Save, saves: Sequence[S]) -> S | None:
    """The save to which the new one adds nothing. Here and below, `saves` are one name's, in the order of calls."""
    if new.contested and (own := _last_before(new, [save for save in saves if _same_place(save, new)])):
        return own[0] if _adds_nothing(new, own[0]) else None
    shared = [save for save in saves if not save.contested]
    candidates = _last_before(new, shared)
    # A rank that lags may be several versions behind another, but not behind a save of its own.
    own_last = max((save.record.time for save in shared if save.rank == new.rank), default=-math.inf)
    candidates += [save for save in shared if _are_together(save, new) and save.record.time >= own_last]
    if new.record.original:  # each rank counts its own rows, so their steps may differ
        candidates += [save for save in shared if save.record.time > new.record.time]
    return next((save for save in candidates if _adds_nothing(new, save)), None)


def overtaken_by(new: Save, saves: Sequence[S]) -> list[S]:
    """The later saves from which a late one would take the last word or an alias, at a backend that goes by arrival."""
    if new.record.original:  # its SDK would have sent each rank's save once, in whatever order they came
        return []
    rivals = (save for save in saves if _same_place(save, new) and not _are_together(save, new))
    later = [save for save in rivals if save.record.time > new.record.time]
    holders = {alias: index for index, save in enumerate(later) for alias in save.record.aliases}
    indexes = {holders[alias] for alias in new.record.aliases if alias in holders}
    return [save for index, save in enumerate(later) if index in indexes or save is later[-1]]


def _content(save: Save) -> tuple[object, ...]:
    return save.record.name, save.record.step, *(blob.sha256 for blob in save.record.files)


def _last_before(new: Save, saves: Sequence[S]) -> list[S]:
    return [save for save in saves if save.record.time <= new.record.time][-1:]


def _adds_nothing(new: Save, old: Save) -> bool:
    ours = new.record
    theirs = old.record
    if (ours.files, ours.type) != (theirs.files, theirs.type) or not set(ours.aliases) <= set(theirs.aliases):
        return False
    if ours.original or theirs.original:  # its SDK would have sent each of one rank's saves
        our_digest = ours.original and ours.original.digest
        their_digest = theirs.original and theirs.original.digest
        return new.rank != old.rank and our_digest == their_digest
    return new.rank != old.rank or ours.metadata in ({}, theirs.metadata)


def _are_together(save: Save, new: Save) -> bool:
    """Ranks that save at one step do so together, whatever their clocks say."""
    return save.rank != new.rank and save.record.step == new.record.step


def _same_place(save: Save, new: Save) -> bool:
    return save.contested == new.contested and (not new.contested or save.rank == new.rank)
