"""Moves a run between this machine's directory and its copy in the shared home, in both directions."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import structs

from ranklog._base import SharedHome, drafting, suppress, write_private
from ranklog._contract.protocol import Ending
from ranklog._contract.views import CopyView

from ..model.roster import Roster
from . import deliveries
from .blobs import Blobs
from .copies import Copy, age_of, why_slurm_ended
from .journal import Ancestor, ChangeLog, Journal, RunState, sync_to_disk
from .replica import Replica, held
from .runs import RunDir


class Stamp(NamedTuple):
    """Tells whether a journal has changed since it was copied."""

    uid: str
    changes: int
    settled: bool


class Published(msgspec.Struct):
    """The content of published.json: what the copy holds."""

    journal: Stamp | None = None
    undelivered: list[str] = []
    error: str | None = None


def stamp_of(state: RunState) -> Stamp:
    return Stamp(state.uid, state.counts.revision + state.counts.edits, state.settled)


def load(run: RunDir) -> Published:
    try:
        return msgspec.json.decode((run.path / "published.json").read_bytes(), type=Published)
    except (OSError, msgspec.DecodeError):
        return Published()


def save(run: RunDir, record: Published) -> None:
    write_private(run.path / "published.json", msgspec.json.encode(record))


def view(run: RunDir, state: RunState) -> CopyView | None:
    if isinstance(run, Copy):
        is_running = state.state == "running"
        return CopyView(True, not is_running, age=age_of(run.journal) if is_running else None)
    if not state.spec.publish or state.snapshot:
        return None
    record = load(run)
    undelivered = deliveries.undelivered(run, state)
    current = record.journal == stamp_of(state) and record.undelivered == undelivered
    return CopyView(current, current and state.settled, record.error)


def publish(run: RunDir, copy: Copy, journal: Replica, log: ChangeLog | None) -> Stamp:
    """Copy the run's files and journal. Files that do not fit fail the call only once the journal is there."""
    SharedHome(copy.home_path).prepare()
    if not copy.exists():
        copy.make(run.id)
    with suppress(OSError):
        _copy_blobs(run.blobs, copy.blobs)
    journal.update(log)
    _copy_blobs(run.blobs, copy.blobs)
    return stamp_of(copy.sealed_state())


def withdraw(copy: Copy, confirmed: Iterable[str]) -> None:
    """Remove content that the backends hold from the shared home, where it needs no second copy."""
    for sha256 in confirmed:
        copy.blobs.confirm(sha256)
        copy.blobs.evict(sha256)


def carry_progress(source: RunDir, target: RunDir, state: RunState) -> None:
    """Give the target each delivery in which the source has come further.

    An offline backend's files stay behind, so its progress counts for nothing.
    """
    for name in state.spec.destinations:
        theirs = deliveries.load(source, state, name)
        ours = deliveries.load(target, state, name)
        if theirs.reached > ours.reached and not theirs.destination.offline:
            structs.replace(theirs, error=None, stuck=False).save(target)


def take_over(copy: Copy, run: RunDir, present: RunState | None) -> None:
    """Make the copy this machine's journal. It gets a new uid, since its last holder may have gone further."""
    with _staged(copy, run, present) as (journal, state):
        if present and not present.snapshot and present.counts.entries > _entries_inherited(present, state):
            run.journal.replace(run.path / f"left-behind-{present.uid}.ranklog")
        state.ancestors.append(
            Ancestor(
                state.uid, state.counts.entries, state.counts.files, state.counts.observations, state.counts.raised
            )
        )
        state.uid = os.urandom(8).hex()
        roster = Roster(journal.writers())
        unended = [writer for writer in roster.writers.values() if writer.ending is None]
        why = why_slurm_ended(roster) if unended else None
        for writer in unended:
            writer.lost = not why
            if why:
                ending = Ending("vanished", writer.last_time, message=why, estimated=True, imposed=True)
                writer.status = structs.replace(writer.status, ending=ending)
        journal.save_writers(unended)
    run.take_incoming()


def mirror(copy: Copy, run: RunDir, present: RunState | None) -> None:
    """Make this machine's journal a snapshot of a run that goes on elsewhere. An exporter may be reading it."""
    with _staged(copy, run, present) as (_, state):
        state.snapshot = True
        state.followed_until = present.followed_until if present else 0.0
    if present is None:
        run.take_incoming()
        return
    with (
        contextlib.closing(Journal(run.incoming)) as new,
        contextlib.closing(Journal(run.journal, writable=True)) as old,
    ):
        new.overwrite(old)
    for suffix in ("", "-wal", "-shm"):
        run.incoming.with_name(run.incoming.name + suffix).unlink(missing_ok=True)


@contextlib.contextmanager
def _staged(copy: Copy, run: RunDir, present: RunState | None) -> Iterator[tuple[Journal, RunState]]:
    run.make(copy.id)
    try:
        with held(copy.journal) as source:
            shutil.copyfile(source, run.incoming)
        _copy_blobs(copy.blobs, run.blobs, but=run.blobs.confirmed())  # or each refresh would undo an eviction
        for sha256 in itertools.filterfalse(run.blobs.has, copy.blobs.confirmed()):
            run.blobs.confirm(sha256)
        with contextlib.closing(Journal(run.incoming, writable=True)) as journal, journal.transaction():
            state = journal.state()
            if present and present.snapshot:  # `ranklog sync` has chosen these
                state.spec = structs.replace(
                    state.spec, destinations=state.spec.destinations | present.spec.destinations
                )
            yield journal, state
            journal.save_state(state)
    except BaseException:
        run.incoming.unlink(missing_ok=True)
        raise


def _entries_inherited(present: RunState, copy: RunState) -> int:
    """How many entries of this machine's journal the copy has too."""
    ancestor = copy.ancestor(present.uid)
    return ancestor.entries if ancestor else 0


def _copy_blobs(source: Blobs, target: Blobs, but: Collection[str] = ()) -> None:
    for name in {blob.name for blob in source.all()} - {blob.name for blob in target.all()}:
        if not (name in but or source.is_confirmed(name)):
            target.directory.mkdir(mode=0o700, exist_ok=True)
            with drafting(target.path(name)) as draft:
                shutil.copyfile(source.path(name), draft)
                sync_to_disk(draft)
            target.keep(name)
