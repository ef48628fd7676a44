"""Frees the disk of runs that are safe elsewhere."""

import contextlib
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ranklog._base import Home, SharedHome, claims, suppress
from ranklog._link.orphans import readable_spools

from . import deliveries
from .copies import Copy
from .finding import Store
from .journal import DamageError, Journal, JournalError, RunState
from .progress import Progress
from .runs import RunDir, disk_bytes

_CLAIM_LIFE = 90 * 86400
_DEBRIS_LIFE = 3600
_CLAIM_NAME = re.compile(r"[a-z2-7]{32}|[0-9a-f]{16}-\d+|daemon-[0-9a-f]{32}")  # a key's, a fit's, and a job's post
_SPOOL_NAME = re.compile(r"\d+-[0-9a-f]{16}-\d+")


class Freed(NamedTuple):
    """A run that is deleted, or would be."""

    user: str
    id: str
    name: str
    project: str
    size: int
    is_only_copy: bool


def collect(
    home: Home, before: float, *, local: bool, dry_run: bool, only: Collection[Freed] | None = None
) -> tuple[list[Freed], Counter[str]]:
    """Return the freed runs, and how many were kept for which reason. `only` are those that a person has agreed to."""
    freed: dict[tuple[str, str], Freed] = {}
    kept: dict[tuple[str, str], str] = {}
    agreed = None if only is None else {(run.user, run.id) for run in only}
    spooled = {header.hello.run.id for _, header in readable_spools(home)}
    store = Store(home)
    for run in (*store.own(), *store.copies()):
        name = run.user, run.id
        rule = _Rule(before, local, is_spooled=run.id in spooled, is_agreed=agreed is None or name in agreed)
        try:
            outcome = _free(run, rule, dry_run=dry_run)
        except JournalError as error:
            outcome = "damaged (`ranklog doctor` names them)" if isinstance(error, DamageError) else str(error)
        if isinstance(outcome, str):
            kept[name] = outcome
            continue
        if name in freed:  # its published copy
            outcome = freed[name]._replace(size=freed[name].size + outcome.size)
        freed[name] = outcome
        if not dry_run:
            claims.forget(home, outcome.id)
    if not dry_run:
        _sweep(home)
    return list(freed.values()), Counter(kept.values())


class _Rule(NamedTuple):
    """What decides on one run, beside its own files."""

    before: float
    local: bool
    is_spooled: bool
    is_agreed: bool


def _free(run: RunDir, rule: _Rule, *, dry_run: bool) -> Freed | str:
    """Or return why it is kept."""
    trash = _trash_of(run)
    with contextlib.closing(run.open()) as journal:
        if reason := _reason_to_keep(run, journal, rule):
            return reason
        journal.verify()  # the vendors may have been sent less than was logged
        with journal.transaction():
            state = journal.state()
        is_only_copy = _why_needed(run, state) is not None
        freed = Freed(run.user, run.id, state.spec.name, state.spec.project, disk_bytes(run.path), is_only_copy)
        if dry_run:
            return freed
        if not isinstance(run, Copy):
            journal.hold()  # so that the daemon cannot add to the run between the check and its removal
        if reason := _reason_to_keep(run, journal, rule):
            return reason
        shutil.rmtree(trash, ignore_errors=True)
        run.path.rename(trash)
    shutil.rmtree(trash)
    return freed


def remove(run: RunDir) -> None:
    """Renamed first, so that nobody reads half a run."""
    trash = _trash_of(run)
    shutil.rmtree(trash, ignore_errors=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(run.path.rename(trash))


def _trash_of(run: RunDir) -> Path:
    return run.path.with_name(f".{run.path.name}")


def _reason_to_keep(run: RunDir, journal: Journal, rule: _Rule) -> str | None:
    with journal.transaction():
        state = journal.state()
        in_use = rule.is_spooled or any(writer.ending is None for writer in journal.writers())
    if not state.snapshot and (in_use or not state.settled):
        return "still running"
    if deliveries.undelivered(run, state):
        return "not delivered yet"
    if not rule.local and (why := _why_needed(run, state)):
        return f"{why} (--local deletes these too)"
    if state.changed > rule.before:
        return "newer than --older-than"
    return None if rule.is_agreed else "not in the list that you agreed to"


def _why_needed(run: RunDir, state: RunState) -> str | None:
    """Why a run that has nothing left to send is still not safe elsewhere."""
    backends = Progress.of_backends(run, state)
    if not backends or any(backend.destination.offline for backend in backends):
        return "the only whole copy, or an offline file, is here"
    if any(backend.only_in_journal(state) for backend in backends):
        return "part of the run is only in the journal; `ranklog show` says which"
    may_lack_some = (
        state.spec.whole_rows or state.counts.files > 1
    )  # repeated steps, and versions written over each other
    if may_lack_some and not all(backend.is_counted for backend in backends):
        return "an older ranklog has sent it, and did not count what it left out; `ranklog verify` tells"
    if any(run.path.glob("left-behind-*.ranklog")):
        return "a snapshot in its directory has values that the run lost when it moved to another machine"
    return None


def _sweep(home: Home) -> None:
    """Remove old claims, and what a process killed while making or removing its spool left.

    A home may be a directory in which the user keeps other things, so only what has a name of ours goes.
    """
    homes = [each for each in (home, SharedHome.find()) if each]
    old_claims = [path for each in homes for path in each.claims.glob("*") if _CLAIM_NAME.fullmatch(path.name)]
    drafts = [path for path in home.spools.glob(".*") if _SPOOL_NAME.fullmatch(path.name[1:])]
    secrets = [path for path in home.secrets.glob("*") if _SPOOL_NAME.fullmatch(path.name)]
    stray_secrets = [path for path in secrets if not (home.spools / path.name).exists()]
    _remove_older(old_claims, _CLAIM_LIFE)
    _remove_older([*drafts, *stray_secrets], _DEBRIS_LIFE)


def _remove_older(paths: list[Path], life: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.lstat()
            if time.time() - status.st_mtime <= life:
                continue
            if stat.S_ISDIR(status.st_mode):
                shutil.rmtree(path)
            else:
                path.unlink()
