"""Snapshots: a run's journal as one file, and how it enters another home."""

import contextlib
import os
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from ranklog._base import RanklogError, RefusedError
from ranklog._base.backups import set_aside
from ranklog._contract.protocol import Upload

from . import deliveries, uploads
from .accounts import LOCAL
from .finding import Store
from .journal import DamageError, Journal, JournalError, RunState, references
from .runs import RunDir

_NO_WAL = 1
"""SQLite's "file format write version" of a database with no write-ahead log."""


def save(run: RunDir, file: Path, advance: Callable[[int], None] = lambda size: None) -> None:
    """It replaces an earlier snapshot of the run. One that holds anything more is set aside."""
    if file.exists() and not _is_snapshot(file):
        raise RanklogError(f"{file} exists and is not a ranklog snapshot; choose another name")
    if file.exists() and file.stat().st_size and not _is_outdated(file, run.state()):
        set_aside(file)
    with contextlib.closing(run.open()) as journal:
        journal.copy_to(file, run.blobs.readable, advance)


def stage(store: Store, file: Path, scratch: Path) -> tuple[RunDir, RunState]:
    """Check a snapshot and leave it where the daemon will take it in."""
    try:
        shutil.copyfile(file, scratch)  # so that the file may be read-only, or on a file system without locks
        with contextlib.closing(Journal(scratch, writable=True)) as journal:
            journal.verify()
            references.check(journal)
            with journal.transaction():
                state = journal.state()
                run = store.place(LOCAL.name, state.spec.id)
                run.make(state.spec.id)
                _unpack(journal, run)
            journal.drop_packed_blobs()
        scratch.chmod(0o600)
        scratch.replace(run.incoming)
    except JournalError as error:
        if error.may_pass:  # the trouble is this home's
            raise
        hint = ". Was it copied whole, and unpacked?" if isinstance(error, DamageError) else ""
        raise RanklogError(str(error).replace(str(scratch), str(file)) + hint) from None
    finally:
        scratch.unlink(missing_ok=True)
    return run, state


def should_take(run: RunDir, present: RunState | None) -> bool:
    """Whether the staged snapshot is news. If it is not, it is discarded."""
    with contextlib.closing(Journal(run.incoming)) as journal, journal.transaction():
        incoming = journal.state()
    if present is None:
        return True
    if incoming.uid == present.uid:
        if present.snapshot and _age(incoming) > _age(present):
            return True
        if present.snapshot or incoming.counts.revision <= present.counts.revision:
            run.incoming.unlink()
            return False
    elif present.snapshot and (incoming.ancestor(present.uid) or not deliveries.undelivered(run, present)):
        return True  # the same run, continued elsewhere: a requeued job on another node
    run.incoming.unlink()
    raise RefusedError(
        f"this home holds other data of the run {present.spec.id!r}; sync with another RANKLOG_HOME",
        "conflict",
    )


def take(run: RunDir, present: RunState | None) -> None:
    """Replace the journal, which nothing may have open for writing, with the staged snapshot."""
    with contextlib.closing(Journal(run.incoming, writable=True)) as journal, journal.transaction():
        state = journal.state()
        # The file does not choose where a key is sent: the URL comes from whoever syncs it.
        backends = {name: structs.replace(to, url=None) for name, to in state.spec.backends.items()}
        state.spec = structs.replace(state.spec, destinations=backends | (present.spec.destinations if present else {}))
        state.spec = structs.replace(state.spec, publish=False)
        state.snapshot = True
        journal.save_state(state)
    if present and not _goes_on_from(present, state):
        with contextlib.closing(run.open()) as journal:
            journal.seal_to(run.path / f"left-behind-{present.uid}.ranklog")
    run.take_incoming()


def _unpack(journal: Journal, run: RunDir) -> None:
    writer = os.urandom(8).hex()
    offsets: Counter[str] = Counter()
    for sha256, size, data in journal.packed_blobs():
        try:
            uploads.receive(run.blobs, Upload(run.id, writer, sha256, size, offsets[sha256], data), size)
        except RefusedError:
            raise DamageError(f"{journal.path} is damaged: a file in it does not match its hash") from None
        offsets[sha256] += len(data)


def _age(state: RunState) -> tuple[int, bool]:
    return state.counts.revision, state.settled


def _goes_on_from(old: RunState, new: RunState) -> bool:
    """Whether the new journal holds all that the old one does."""
    if ancestor := new.ancestor(old.uid):
        return old.counts.entries <= ancestor.entries
    return old.uid == new.uid and old.counts.entries <= new.counts.entries and old.counts.files <= new.counts.files


def _is_outdated(snapshot: Path, state: RunState) -> bool:
    try:
        with contextlib.closing(Journal(snapshot, immutable=True)) as journal, journal.transaction():
            return _goes_on_from(journal.state(), state)
    except JournalError:
        return False


def _is_snapshot(file: Path) -> bool:
    """A run's own journal is none: it has a write-ahead log."""
    with file.open("rb") as opened:
        head = opened.read(72)
    return not head or (head.startswith(b"SQLite format 3") and head[68:] == b"RLOG" and head[18] == _NO_WAL)
