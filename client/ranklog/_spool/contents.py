"""The content of media and files, as it waits in a spool's `blobs/`.

NUMBER-SHA256        a copy, hashed as it was made
NUMBER-copy-TICKET   a copy of a large file, which the daemon hashes
NUMBER-STAMP-TICKET  a link to the user's own file, which is lent since there was no room for a copy
"""

import errno
import fcntl
import hashlib
import itertools
import os
import shutil
from pathlib import Path
from typing import BinaryIO

from .._base import UnloggableError, suppress
from .._contract.limits import GIB, MIB
from .._contract.records import Blob

_COPY = "copy"
_FICLONE = 0x40049409  # from linux/fs.h; Python names it from 3.12 on
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class SpoolFullError(OSError):
    """The spool has reached its limit."""


class Contents:
    """Adds to one spool's content. It takes copies, since a file may be overwritten as soon as its call returns."""

    def __init__(self, folder: Path) -> None:
        self.lent: dict[str, Path] = {}
        """The links, by their tickets, until their caller waits for them."""
        self._folder = folder
        self._numbers = itertools.count()
        self._bytes = 0
        """At most so many wait here."""

    def add(self, source: BinaryIO, name: str, size: int, limit: int) -> Blob:
        _check_size(name, size, limit)
        self._check_waiting(size, limit)
        draft = self._new_draft()
        digest = hashlib.sha256()
        copied = 0
        try:
            with draft.open("wb") as copy:
                while chunk := source.read(min(MIB, size - copied)):  # a file that still grows is cut at the call
                    digest.update(chunk)
                    copied += copy.write(chunk)
            self._bytes += copied
            _publish(draft, digest.hexdigest())
        finally:
            draft.unlink(missing_ok=True)
        return Blob(digest.hexdigest(), copied, name)

    def add_large(self, file: Path, name: str, limit: int, *, is_ours: bool = False) -> Blob:
        """A file that `is_ours` will never change, so a second name for it serves as its copy."""
        status = file.stat()
        ticket = os.urandom(32).hex()
        _check_size(name, status.st_size, limit)
        draft = self._new_draft()
        try:
            if not (is_ours and _link(file, draft)):
                self._check_waiting(status.st_size, limit)
                _copy(file, draft, status.st_size)
            size = draft.stat().st_size
            self._bytes += size
            _publish(draft, f"{_COPY}-{ticket}")
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            draft.unlink(missing_ok=True)
            draft.symlink_to(file.resolve())
            self.lent[ticket] = _publish(draft, f"{_stamp_of(status)}-{ticket}")
            size = status.st_size
        finally:
            draft.unlink(missing_ok=True)
        return Blob(ticket, size, name)

    def _new_draft(self) -> Path:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return self._folder / f".{next(self._numbers):012d}"

    def _check_waiting(self, size: int, limit: int) -> None:
        if self._bytes + size <= 2 * limit:
            return
        self._bytes = 0
        for path in waiting_in(self._folder):
            with suppress(FileNotFoundError):  # just sent
                self._bytes += path.lstat().st_size
        if self._bytes + size > 2 * limit:
            raise SpoolFullError(errno.EFBIG, f"{2 * limit} bytes of files wait already (twice RANKLOG_MAX_FILE_BYTES)")


def waiting_in(folder: Path) -> list[Path]:
    """In the order of their logging."""
    return sorted(folder.glob("[0-9]*"))


def is_ticket(path: Path) -> bool:
    return path.name.count("-") == 2


def has_changed(path: Path, status: os.stat_result) -> bool:
    """Whether the path is a lent file, and no longer what was logged."""
    if not is_ticket(path):
        return False
    _, stamp, _ = path.name.split("-")
    return stamp not in (_COPY, _stamp_of(status))


def has_room(folder: Path, size: int, written: int = 0) -> bool:
    """A file must leave as much again, or 1 GiB, for the numbers and for the user's own work."""
    return shutil.disk_usage(folder).free + written >= size + min(size, GIB)


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise UnloggableError(f"{name} is over {limit} bytes (RANKLOG_MAX_FILE_BYTES)", "too_large")


def _stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}.{abs(status.st_mtime_ns)}"


def _publish(draft: Path, name: str) -> Path:
    return draft.rename(draft.with_name(f"{draft.name[1:]}-{name}"))


def _link(file: Path, draft: Path) -> bool:
    with suppress(OSError):  # another file system
        draft.hardlink_to(file)
        return True
    return False


def _copy(file: Path, draft: Path, size: int) -> None:
    """A reflink where the file system has them, which takes no time and no room."""
    with file.open("rb") as source, draft.open("wb") as copy:
        with suppress(OSError):
            fcntl.ioctl(copy, _FICLONE, source.fileno())
            return
        while has_room(draft.parent, size, copy.tell()):  # at each turn, since other ranks save at the same time
            if not (chunk := source.read(min(8 * MIB, size - copy.tell()))):
                return
            copy.write(chunk)
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
