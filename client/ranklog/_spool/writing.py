"""The writing side of a spool.

No method waits for a lock, so threads, signal handlers and finalizers may append at any moment. The kernel keeps
appends apart. A segment stays in use for as long as any of them may still be writing to it.
"""

import errno
import fcntl
import io
import os
import shutil
import sys
import traceback
import weakref
from collections import deque
from typing import NoReturn
from zlib import crc32

import msgspec

from .._base import Home, suppress, warn_once, write_private
from .._contract.limits import KIB, MIB
from .._contract.protocol import Status
from .._contract.records import FRAME_HEAD, MARKER, frame, salt_of
from .contents import Contents, SpoolFullError
from .reading import SEGMENT_SPAN, Chunk, Header, Secrets, Spool, owned

_SEGMENT_BYTES = MIB
_STATUS_BYTES = 32 * KIB
_DEEPEST = 2  # a call, and a signal handler's inside it

_pack_head = FRAME_HEAD.pack


class SpoolClosedError(OSError):
    """The run has finished, so the spool takes no more."""


class _Closed:
    """Takes the place of the open segment once the spool is finished."""

    def write(self, data: bytes) -> NoReturn:
        raise SpoolClosedError(errno.EBADF, "the run has finished")


_CLOSED = _Closed()


class OwnSpool(Spool):
    """The spool that this process writes, and holds the lock on."""

    def __init__(self, home: Home, header: Header, secrets: Secrets, cap: int, first_segment: int = 0) -> None:
        # Never a name used before: an adopter that saw that spool's lock freed would take this one.
        name = f"{os.getpid()}-{header.hello.writer}-{first_segment}"
        super().__init__(home, home.spools / f".{name}")
        self.records = 0
        self._header = header
        self._secrets = secrets
        self._secrets_path = home.secrets / name
        self._salt = salt_of(header.hello.writer)
        self._cap = cap
        self._segment_bytes = min(_SEGMENT_BYTES, cap // 4)
        self._written = self._released = self._free_until = 0
        """Counts of bytes. Up to `_free_until`, an append needs no check."""
        self._number = first_segment
        self._starts = {first_segment: 0}
        self._file: io.FileIO | _Closed = _CLOSED
        self._in_use: dict[int, tuple[int, weakref.ref[io.FileIO]]] = {}
        """Each one's descriptor, and its file object, which lives until the last write to it returns."""
        self._is_torn = False
        self._appending = 0
        self._postponed: deque[bytes] = deque()
        self.contents = Contents(home.spools / name / "blobs")
        self._status = -1
        try:
            self._make_missing_files()
            self._file = self._open_segment(first_segment)
            self._in_use[first_segment] = self._file.fileno(), weakref.ref(self._file)
            owned.add(home.spools / name)
            self.path = self.path.rename(home.spools / name)
        except OSError:
            self._secrets_path.unlink(missing_ok=True)
            shutil.rmtree(self.path, ignore_errors=True)
            self._close_files()
            raise

    def append(self, payload: bytes) -> None:
        """`log()` ends here, so this spells out `frame`, whose call would add a tenth to its time."""
        data = _pack_head(MARKER, len(payload), crc32(payload, self._salt)) + payload
        size = len(data)
        self._appending += 1
        try:
            if self._written + size > self._free_until:
                self._make_room(size)
            if self._appending > _DEEPEST and _depth() > _DEEPEST:
                # Signals come faster than a write returns. One more would nest the next handler deeper still.
                self._postponed.append(payload)
            elif (written := self._file.write(data)) == size:
                self._written += size
                self.records += 1
            else:
                self._written += written
                self._is_torn = True
                self._free_until = 0
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            self._appending -= 1

    @property
    def is_half_full(self) -> bool:
        return self._written - self._released > self._cap // 2

    def save_status(self, status: Status) -> None:
        with suppress(OSError):  # the sender still carries it
            os.pwrite(self._status, frame(msgspec.msgpack.encode(status)), 0)

    def readdress(self, header: Header, secrets: Secrets) -> None:
        """Say anew whose records these are and where they go, for whoever adopts them."""
        self._header = header
        self._secrets = secrets
        with suppress(OSError):  # a full disk; the sender knows all the same
            if secrets.token or secrets.keys:
                write_private(self._secrets_path, msgspec.json.encode(secrets))
            write_private(self.path / "header", frame(msgspec.msgpack.encode(header)))

    def write_postponed(self) -> int:
        """Return how many records there was no room for."""
        failed = 0
        with suppress(IndexError):
            for _ in range(len(self._postponed)):
                try:
                    self.append(self._postponed.popleft())
                except OSError:
                    failed += 1
        return failed

    def finish(self) -> None:
        self._file = _CLOSED

    # The sender's side.

    def repair(self) -> None:
        """Put back what a cleaner of scratch space has removed, and end the segments that nobody writes to."""
        with suppress(OSError):  # a full disk; the next round tries again
            if self._make_missing_files():
                warn_once("removed", f"something removed files from {self.path}. Logging goes on in new ones.")
            if self._is_torn or not self._is_whole():
                self._rotate()
            self._end_idle(restore=True)

    def read(self, position: int, most: int) -> Chunk:
        segment = position // SEGMENT_SPAN
        # Before the read: a segment that had ended then is whole in it.
        last = self._number
        closed = self._file is _CLOSED
        in_use = segment in self._in_use
        data, left = self._read(position, most)
        if not in_use:
            return Chunk(data, ends_segment=left <= 0 and segment <= last, drained=left <= 0 and segment >= last)
        return Chunk(data, ends_segment=False, drained=left == 0 and segment >= last and not closed)

    def release(self, segment: int) -> None:
        self._released = self._starts.get(segment + 1, self._released)
        self._starts.pop(segment, None)
        super().release(segment)

    def remove(self) -> None:
        super().remove()
        self._close_files()
        owned.discard(self.path)

    def _make_room(self, size: int) -> None:
        if self._written - self._released + size > self._cap:
            raise SpoolFullError(errno.EFBIG, f"it holds its limit of {self._cap} bytes (RANKLOG_MAX_SPOOL_BYTES)")
        held = self._written - self._starts.get(self._number, 0)
        if self._is_torn or (held and held + size > self._segment_bytes):
            with suppress(FileNotFoundError):  # the directory has gone, and the open file serves meanwhile
                self._rotate()
            self._end_idle(restore=False)
        self._free_until = min(self._released + self._cap, self._starts.get(self._number, 0) + self._segment_bytes)

    def _is_whole(self) -> bool:
        """Whether the growing segment is in its place, with all that was written to it."""
        number = self._number
        written = self._written
        try:
            return self._segment_path(number).stat().st_size >= written - self._starts.get(number, written)
        except FileNotFoundError:
            return False

    def _rotate(self) -> None:
        """Of several callers at once, the first to reach the check changes the segment."""
        if self._file is _CLOSED:
            return
        number = self._number + 1
        file = self._open_segment(number)
        descriptor = file.fileno()
        handles = descriptor, weakref.ref(file)
        if self._number + 1 == number and self._file is not _CLOSED:
            self._in_use[number] = handles
            self._starts[number] = self._written
            self._number = number
            self._file = file
            self._is_torn = False
        else:
            os.close(descriptor)

    def _end_idle(self, *, restore: bool) -> None:
        """A segment that has been removed is still whole behind its descriptor."""
        for number, (descriptor, file) in list(self._in_use.items()):
            if file() is not None:
                continue
            path = self._segment_path(number)
            if not path.exists():
                if not restore or number not in self._in_use:
                    continue
                write_private(path, os.pread(descriptor, os.fstat(descriptor).st_size, 0))
            if self._in_use.pop(number, None):
                os.close(descriptor)

    def _open_segment(self, number: int) -> io.FileIO:
        descriptor = os.open(self._segment_path(number), os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        return io.FileIO(descriptor, "w", closefd=False)

    def _make_missing_files(self) -> bool:
        """Make whichever of the files beside the segments are missing, and return whether any were."""
        lacks_status = not self.status_path.exists()
        lacks_header = not (self.path / "header").exists()
        lacks_secrets = bool(self._secrets.token or self._secrets.keys) and not self._secrets_path.exists()
        if not (lacks_status or lacks_header or lacks_secrets):
            return False
        self.home.prepare()
        self.path.mkdir(mode=0o700, exist_ok=True)
        if lacks_status:  # first: a spool with a header and no locked status is an orphan
            self._make_status()
        if lacks_secrets:
            write_private(self._secrets_path, msgspec.json.encode(self._secrets))
        if lacks_header:
            write_private(self.path / "header", frame(msgspec.msgpack.encode(self._header)))
        return True

    def _make_status(self) -> None:
        draft = self.path / ".status"
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT, 0o600)
        if self._status < 0:
            self._status = descriptor
        else:  # in place, since another thread may be saving the status
            os.dup2(descriptor, self._status, inheritable=False)
            os.close(descriptor)
        # lockf and not flock, which forked workers would go on holding after the rank's death.
        fcntl.lockf(self._status, fcntl.LOCK_EX)
        os.pwrite(self._status, bytes(_STATUS_BYTES), 0)  # reserved, so a full disk can still be reported
        draft.rename(self.status_path)

    def _close_files(self) -> None:
        self._file = _CLOSED
        in_use = self._in_use
        self._in_use = {}
        status = self._status
        self._status = -1
        for descriptor in (status, *(descriptor for descriptor, _ in in_use.values())):
            if descriptor >= 0:
                os.close(descriptor)


def _depth() -> int:
    """How many appends are under way on this thread."""
    return sum(frame.f_code is OwnSpool.append.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))
