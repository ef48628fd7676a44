"""Keeps a journal's copy in the shared home current, by writing only the pages that have changed.

Readers there take no lock, so the file that they open must never change. A large live run therefore has two files.
The spare gets the changes, and then the two swap names. A reader holds its file by a hard link, and a spare that
has one is left alone.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ranklog._base import suppress

from .journal import ChangeLog, Changes, Journal, sync_to_disk

LARGE = 2**20
"""A smaller journal is copied whole, into a new file."""
_SPARE = ".spare.db"
_HELD = ".held-"
_LONGEST_HOLD = 86_400


class _CopyMark(NamedTuple):
    """Tells one copy from another. It changes when another machine goes on with the run."""

    inode: int
    size: int


class Replica:
    """For one thread. After any error, the next copy is a whole one."""

    def __init__(self, source: Path, copy: Path) -> None:
        self._spare = copy.with_name(_SPARE)
        self._source = source
        self._copy = copy
        self._log: ChangeLog | None = None
        self._written: _CopyMark | None = None
        """The copy's mark, if that is a clone which this object has made."""
        self._spare_lacks: Changes | None = None

    def update(self, log: ChangeLog | None) -> None:
        """Bring the copy up to date. `log` is that of the journal's writing connection."""
        written = self._written
        lacks = self._spare_lacks
        is_same_log = log is self._log
        self._written = None
        self._spare_lacks = None
        self._log = log
        if log is None or self._source.stat().st_size < LARGE:
            self._spare.unlink(missing_ok=True)
            with contextlib.closing(Journal(self._source)) as journal:
                journal.seal_to(self._copy)
            return
        changes = log.take()
        if not (is_same_log and written and written == _mark(self._copy)):
            changes = None
        if changes and lacks and self._is_spare_free():
            _write_over(self._spare, [lacks, changes])
        else:
            self._spare.unlink(missing_ok=True)
            with contextlib.closing(Journal(self._source)) as journal:
                journal.clone_to(self._spare)
        keep_old = bool(changes and written and written.size >= LARGE)
        if self._swap(keep_old=keep_old):
            self._spare_lacks = changes
        self._written = _mark(self._copy)

    def drop_spare(self) -> None:
        """Remove the spare, and the links that killed readers have left."""
        self._spare_lacks = None
        self._spare.unlink(missing_ok=True)
        for link in self._copy.parent.glob(f"{_HELD}*"):
            with suppress(ValueError):
                held_since, _, _ = link.name.removeprefix(_HELD).partition("-")
                if time.time() - int(held_since) > _LONGEST_HOLD:
                    link.unlink(missing_ok=True)

    def _is_spare_free(self) -> bool:
        with suppress(FileNotFoundError), self._spare.open("rb") as file:  # NFS answers a bare stat from its cache
            if os.fstat(file.fileno()).st_nlink == 1:
                return True
        self.drop_spare()
        return False

    def _swap(self, *, keep_old: bool) -> bool:
        """Make the spare the copy. Return whether the old copy has become the spare, which needs hard links."""
        old = self._copy.with_name(f"{_SPARE}.old")
        is_kept = False
        old.unlink(missing_ok=True)
        if keep_old:
            with suppress(OSError):
                os.link(self._copy, old)
                is_kept = True
        self._spare.replace(self._copy)
        if is_kept:
            old.replace(self._spare)
        with suppress(OSError):  # not every file system syncs directories
            sync_to_disk(self._copy.parent)
        return is_kept


@contextlib.contextmanager
def held(copy: Path) -> Iterator[Path]:
    """A name under which the copy stays as it is. Without a hard link, that lasts for one interval at least."""
    link = copy.with_name(f"{_HELD}{time.time():.0f}-{os.urandom(8).hex()}")
    try:
        yield link if _hold(copy, link) else copy
    finally:
        with suppress(OSError):
            link.unlink(missing_ok=True)


def _hold(copy: Path, link: Path) -> bool:
    with suppress(OSError):
        while copy.stat().st_size >= LARGE:
            os.link(copy, link)
            if link.samefile(copy):  # else the names were swapped meanwhile, and the link may have come too late
                return True
            link.unlink()
    return False


def _write_over(path: Path, rounds: Sequence[Changes]) -> None:
    with path.open("r+b") as file:
        for changes in rounds:
            for offset, data in changes.pages():
                file.seek(offset)
                file.write(data)
            if changes.file_size is not None:
                file.truncate(changes.file_size)
        file.flush()
        os.fsync(file.fileno())


def _mark(path: Path) -> _CopyMark | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return _CopyMark(status.st_ino, status.st_size)
