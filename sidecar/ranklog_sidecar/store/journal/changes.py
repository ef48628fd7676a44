"""Which pages of a journal have changed, read from its write-ahead log after each commit.

SQLite's file format document gives the log's layout. The journal's own file is never opened here, since closing a
descriptor of it would release the locks of all of this process's connections.
"""

import os
import struct
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ranklog._base import suppress

_LOG_HEAD = struct.Struct(">8xI4x8s8x")  # the page size, and the salt
_FRAME_HEAD = struct.Struct(">II8s8x")  # the page's number, the file's pages if it ends a commit, and the salt


class DatabasePage(NamedTuple):
    """As it belongs in the file."""

    offset: int
    data: bytes


class Changes:
    """The newest content of each changed page. It lies in a sparse file with no name, which takes no memory."""

    def __init__(self, directory: Path) -> None:
        self.file_size: int | None = None
        """After the last of them."""
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._sizes: dict[int, int] = {}

    def add(self, page: DatabasePage) -> None:
        if os.pwrite(self._file.fileno(), page.data, page.offset) < len(page.data):
            raise OSError("the disk is full")
        self._sizes[page.offset] = len(page.data)

    def pages(self) -> Iterator[DatabasePage]:
        for offset, size in sorted(self._sizes.items()):
            yield DatabasePage(offset, os.pread(self._file.fileno(), size, offset))

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


class ChangeLog:
    """The writing connection calls `follow` after each commit, and holds `lock` over both. Any thread may `take`."""

    def __init__(self, journal: Path) -> None:
        self.lock = threading.RLock()
        self._journal = journal
        self._changes: Changes | None = None
        """None while nobody wants them, or once some were missed."""
        self._salt = b""
        self._frames = 0
        self._distrusted = b""

    def distrust_present_log(self) -> None:
        """A writer that was killed may have left half a commit in it, which only SQLite's checksums would tell."""
        with suppress(OSError, struct.error), open(f"{self._journal}-wal", "rb") as log:
            _, self._distrusted = _LOG_HEAD.unpack(log.read(_LOG_HEAD.size))

    def take(self) -> Changes | None:
        """Those since the last call. None if they are not all known, as at the first."""
        with self.lock:
            taken = self._changes
            self._changes = None
            self._changes = Changes(self._journal.parent)
            if taken is None:
                self._salt = b""  # what the log holds already does no harm
                self._frames = 0
            return taken

    def follow(self) -> None:
        if self._changes is not None:
            try:
                self._read_log(self._changes)
            except (OSError, struct.error):
                self._changes = None

    def _read_log(self, changes: Changes) -> None:
        """The log starts over with a new salt. Frames after the last commit are of one that was rolled back."""
        with open(f"{self._journal}-wal", "rb") as log:
            if not (head := log.read(_LOG_HEAD.size)):
                return
            page_size, salt = _LOG_HEAD.unpack(head)
            if salt == self._distrusted:
                raise OSError("the log has not started over yet")
            if salt != self._salt:
                self._salt = salt
                self._frames = 0
            frame_size = _FRAME_HEAD.size + page_size
            log.seek(_LOG_HEAD.size + self._frames * frame_size)
            pending: list[DatabasePage] = []
            while len(frame := log.read(frame_size)) == frame_size:
                number, pages_after, frames_salt = _FRAME_HEAD.unpack_from(frame)
                if frames_salt != salt:
                    break
                pending.append(DatabasePage((number - 1) * page_size, frame[_FRAME_HEAD.size :]))
                if pages_after:
                    for page in pending:
                        changes.add(page)
                    changes.file_size = pages_after * page_size
                    self._frames += len(pending)
                    pending = []
