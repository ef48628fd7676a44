"""Frees the disk of runs that are safe elsewhere."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections import Counter

from ranklog import _identity
from ranklog._home import Home
from ranklog._orphans import readable_spools

from .export import progress
from .journal import Journal, JournalError, RunState
from .store import RunDir, Store

_CLAIM_LIFE = 90 * 86400
_DEBRIS_LIFE = 3600


def collect(home: Home, before: float, *, local: bool, dry_run: bool) -> tuple[list[tuple[str, int]], Counter[str]]:
    """Return each freed run's id and bytes, and how many were kept for which reason."""
    freed, kept = [], Counter[str]()
    spooled = {header.hello.run.id for _, header in readable_spools(home)}
    for run in Store(home).visible_to():
        id, grave = run.id, run.path.with_name(f".{run.path.name}")
        try:
            # The write lock keeps the daemon from adding to the run between the check and its removal.
            with contextlib.closing(Journal(run.journal, writable=True)) as journal, journal.transaction():
                in_use = id in spooled or any(writer.ending is None for writer in journal.writers())
                if reason := _reason_to_keep(run, journal.state(), before, local=local, in_use=in_use):
                    kept[reason] += 1
                    continue
                freed.append((id, sum(path.lstat().st_size for path in run.path.rglob("*"))))
                if not dry_run:
                    shutil.rmtree(grave, ignore_errors=True)
                    run.path.rename(grave)
        except JournalError:
            kept["damaged"] += 1
            continue
        if not dry_run:
            shutil.rmtree(grave)
            _identity.forget(home, id)
    if not dry_run:
        _sweep(home)
    return freed, kept


def _reason_to_keep(run: RunDir, state: RunState, before: float, *, local: bool, in_use: bool) -> str | None:
    backends = [progress.load(run, state, name) for name in state.spec.backends]
    if not state.snapshot and (in_use or not state.settled):
        return "still running"
    if not all(backend.is_done(state) for backend in backends):
        return "not delivered yet"
    whole = any(not (b.destination.offline or b.thinned or b.rejected) for b in backends)
    if not local and (not whole or any(backend.destination.offline for backend in backends)):
        return "the only whole copy, or an offline file, is here (--local deletes these too)"
    return "newer than --older-than" if state.changed > before else None


def _sweep(home: Home) -> None:
    """Remove old claims, and what a process killed while making or removing its spool left."""
    now = time.time()
    debris = [*home.spools.glob(".*"), *(p for p in home.secrets.glob("*") if not (home.spools / p.name).exists())]
    for paths, life in ((home.claims.glob("*"), _CLAIM_LIFE), (debris, _DEBRIS_LIFE)):
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if now - path.lstat().st_mtime > life:
                    shutil.rmtree(path) if path.parent == home.spools else path.unlink()
