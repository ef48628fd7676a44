"""Frees the disk of runs that are safe elsewhere."""

import contextlib
import functools
import shutil
import stat
import time
from collections import Counter
from pathlib import Path

from ranklog._backends import installed
from ranklog._base import Home, SharedHome, claims
from ranklog._link.orphans import readable_spools

from . import progress
from .copies import Copy
from .finding import Store
from .journal import DamageError, Journal, JournalError
from .runs import RunDir, disk_bytes

_CLAIM_LIFE = 90 * 86400
_DEBRIS_LIFE = 3600


def collect(home: Home, before: float, *, local: bool, dry_run: bool) -> tuple[list[tuple[str, int]], Counter[str]]:
    """Return each freed run's id and bytes, and how many were kept for which reason."""
    freed, kept = Counter[tuple[str, str]](), dict[tuple[str, str], str]()
    spooled = {header.hello.run.id for _, header in readable_spools(home)}
    store = Store(home)
    for run in (*store.own(), *store.copies()):
        id, trash = run.id, _trash_of(run)
        check = functools.partial(_reason_to_keep, run, before=before, local=local, spooled=id in spooled)
        try:
            with contextlib.closing(run.open()) as journal:
                if not (reason := check(journal)):
                    journal.verify()  # the vendors may have been sent less than was logged
                    size = disk_bytes(run.path)
                    if not dry_run:
                        if not isinstance(run, Copy):
                            journal.hold()  # so that the daemon cannot add to the run between the check and its removal
                        if not (reason := check(journal)):
                            shutil.rmtree(trash, ignore_errors=True)
                            run.path.rename(trash)
        except JournalError as error:
            reason = "damaged (`ranklog doctor` names them)" if isinstance(error, DamageError) else str(error)
        if reason:
            kept[run.user, id] = reason
            continue
        freed[run.user, id] += size
        if not dry_run:
            shutil.rmtree(trash)
            claims.forget(home, id)
    if not dry_run:
        _sweep(home)
    return [(id, size) for (_, id), size in freed.items()], Counter(kept.values())


def remove(run: RunDir) -> None:
    """Renamed first, so that nobody reads half a run."""
    shutil.rmtree(trash := _trash_of(run), ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(run.path.rename(trash))


def _trash_of(run: RunDir) -> Path:
    return run.path.with_name(f".{run.path.name}")


def _reason_to_keep(run: RunDir, journal: Journal, *, before: float, local: bool, spooled: bool) -> str | None:
    with journal.transaction():
        state, in_use = journal.state(), spooled or any(writer.ending is None for writer in journal.writers())
    backends = [progress.load(run, state, name) for name in state.spec.backends]
    if not state.snapshot and (in_use or not state.settled):
        return "still running"
    if not all(backend.is_done(state) for backend in backends):
        return "not delivered yet"
    backends = [backend for backend in backends if not installed.only_alerts(backend.backend)]
    whole = any(not (b.destination.offline or b.thinned or b.rejected) for b in backends)
    if not local and (not whole or any(backend.destination.offline for backend in backends)):
        return "the only whole copy, or an offline file, is here (--local deletes these too)"
    return "newer than --older-than" if state.changed > before else None


def _sweep(home: Home) -> None:
    """Remove old claims, and what a process killed while making or removing its spool left."""
    now = time.time()
    debris = [*home.spools.glob(".*"), *(p for p in home.secrets.glob("*") if not (home.spools / p.name).exists())]
    old_claims = [path for each in (home, SharedHome.find()) if each for path in each.claims.glob("*")]
    for paths, life in ((old_claims, _CLAIM_LIFE), (debris, _DEBRIS_LIFE)):
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if now - (status := path.lstat()).st_mtime > life:
                    shutil.rmtree(path) if stat.S_ISDIR(status.st_mode) else path.unlink()
