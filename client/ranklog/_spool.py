"""The spool: a directory in which one writer's records wait for the daemon.

    header         the writer's hello and address, so that anyone can deliver what it leaves
    status         its losses and its ending; the owner's lock on this file is its sign of life
    00000000.seg   frames, in segments that are deleted whole once acknowledged
    blobs/         the content of media and files, each deleted once the daemon has it

A position is a segment's number in the high 32 bits and a byte offset in the low.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import os
import shutil
import threading
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar
from zlib import crc32

import msgspec

from ._errors import RanklogError, UnloggableError
from ._home import Home, is_locked, write_private
from ._protocol import UNDECODABLE, BackendName, Hello, Status
from ._records import FRAME_HEAD, MARKER, Blob, frame, payload_at, salt_of
from ._settings import KIB, MIB

FORMAT = 1
SEGMENT_SPAN = 2**32
_SEGMENT_BYTES = MIB
_STATUS_BYTES = 32 * KIB

T = TypeVar("T")

_pack_head = FRAME_HEAD.pack
_owned: set[Path] = set()
os.register_at_fork(after_in_child=_owned.clear)  # record locks are not inherited


class Header(msgspec.Struct):
    format: int
    hello: Hello
    address: str | None = None
    process: str = ""


class Secrets(msgspec.Struct):
    """Kept in a file of its own, outside the spool."""

    token: str | None = None
    keys: dict[BackendName, str] = {}

    @property
    def texts(self) -> list[str]:
        """What to mask. A shorter text is a placeholder, and would match by chance."""
        return [text for text in (self.token, *self.keys.values()) if text and len(text) >= 8]


class Chunk(NamedTuple):
    data: bytes
    sealed: bool
    drained: bool


class SpoolFullError(OSError):
    pass


class Spool:
    """The reading side, which serves the owner's sender and whoever adopts an orphan."""

    def __init__(self, home: Home, path: Path) -> None:
        self.home = home
        self.path = path
        self.growing: int | None = None
        """The segment that may still grow."""

    @classmethod
    def all_in(cls, home: Home) -> list[Spool]:
        try:
            return [cls(home, home.spools / name) for name in sorted(os.listdir(home.spools)) if name[0] != "."]
        except FileNotFoundError:
            return []

    @property
    def status_path(self) -> Path:
        return self.path / "status"

    @property
    def is_own(self) -> bool:
        return self.path in _owned

    def is_orphan(self) -> bool:
        return not self.is_own and not is_locked(self.status_path)

    def header(self) -> Header:
        header = _unframe((self.path / "header").read_bytes(), Header)
        if header is None:
            raise RanklogError(
                f"the spool {self.path} has a damaged header, so its run is unknown; it is left as it is"
            )
        if header.format > FORMAT:
            raise RanklogError(f"the spool {self.path} has format {header.format}; upgrade ranklog to deliver it")
        return header

    def secrets(self) -> Secrets:
        try:
            return msgspec.json.decode((self.home.secrets / self.path.name).read_bytes(), type=Secrets)
        except (FileNotFoundError, msgspec.DecodeError):
            return Secrets()

    def last_status(self) -> Status:
        return _unframe(self.status_path.read_bytes(), Status) or Status()

    def last_sign_of_life(self) -> float:
        return max(entry.stat().st_mtime for entry in os.scandir(self.path))

    def segments(self) -> list[int]:
        names = [name.removesuffix(".seg") for name in os.listdir(self.path) if name.endswith(".seg")]
        return sorted(int(name) for name in names if name.isdecimal())

    def blobs(self) -> list[Path]:
        """In the order of their logging. Each is named NUMBER-SHA256."""
        return sorted(self.path.glob("blobs/[0-9]*"))

    def read(self, position: int, most: int) -> Chunk:
        growing = self.growing  # before the read: a segment that was complete then is whole in it
        segment, offset = divmod(position, SEGMENT_SPAN)
        try:
            with open(self._segment_path(segment), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                data = os.pread(file.fileno(), max(0, min(most, size - offset)), offset)
        except FileNotFoundError:
            data, size = b"", 0
        at_end = offset + len(data) >= size
        if growing is not None:
            return Chunk(data, sealed=at_end and segment < growing, drained=at_end and segment >= growing)
        last = max(self.segments(), default=-1)
        return Chunk(data, sealed=at_end and segment <= last, drained=at_end and segment >= last)

    def release(self, segment: int) -> None:
        """Delete an acknowledged segment."""
        self._segment_path(segment).unlink(missing_ok=True)

    def release_blob(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def remove(self) -> None:
        (self.home.secrets / self.path.name).unlink(missing_ok=True)
        # Renamed first, so that nobody adopts half a spool.
        grave = self.path.with_name(f".{self.path.name}")
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(grave)
        shutil.rmtree(grave, ignore_errors=True)

    def _segment_path(self, segment: int) -> Path:
        return self.path / f"{segment:08d}.seg"


class OwnSpool(Spool):
    """The writing side. Every method may be re-entered from a signal handler or a finalizer."""

    def __init__(self, home: Home, header: Header, secrets: Secrets, cap: int, first_segment: int = 0) -> None:
        # Never a name used before: an adopter that saw that spool's lock freed would take this one.
        name = f"{os.getpid()}-{header.hello.writer}-{first_segment}"
        super().__init__(home, home.spools / f".{name}")
        self.growing = first_segment
        self._salt = salt_of(header.hello.writer)
        self._cap = cap
        self._segment_bytes = min(_SEGMENT_BYTES, cap // 4)
        self._written = self._released = self._segment_start = 0
        self._free_until = 0
        """Up to this many written bytes, an append needs no check."""
        self._blobs_written = self._blobs_released = 0
        self._blob_numbers = itertools.count()
        self._lock = threading.RLock()
        self._rotating = False
        self._status = self._segment = -1
        try:
            self._create(name, header, secrets, first_segment)
        except OSError:
            (home.secrets / name).unlink(missing_ok=True)
            shutil.rmtree(self.path, ignore_errors=True)
            self._close_files()
            raise

    def _create(self, name: str, header: Header, secrets: Secrets, first_segment: int) -> None:
        self.path.mkdir(mode=0o700)
        self._status = os.open(self.status_path, os.O_RDWR | os.O_CREAT, 0o600)
        # lockf and not flock, which forked workers would go on holding after the rank's death.
        fcntl.lockf(self._status, fcntl.LOCK_EX)
        os.write(self._status, bytes(_STATUS_BYTES))  # reserved, so a full disk can still be reported
        write_private(self.path / "header", frame(msgspec.msgpack.encode(header)))
        if secrets.token or secrets.keys:
            write_private(self.home.secrets / name, msgspec.json.encode(secrets))
        self._segment = self._open_segment(first_segment)
        _owned.add(self.home.spools / name)
        self.path = self.path.rename(self.home.spools / name)

    def append(self, payload: bytes) -> None:
        """`log()` ends here, so this spells out `frame` and `with`, which would add a fifth to its time."""
        data = _pack_head(MARKER, len(payload), crc32(payload, self._salt)) + payload
        size = len(data)
        try:
            self._lock.acquire()
            if self._written + size > self._free_until:
                self._make_room(size)
            if (written := os.write(self._segment, data)) < size:
                os.ftruncate(self._segment, os.fstat(self._segment).st_size - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._written += size
        finally:
            self._lock.release()

    def _make_room(self, size: int) -> None:
        if self.growing is None:
            raise OSError(errno.EBADF, "the run has finished")
        if self._written - self._released + size > self._cap:
            raise SpoolFullError(errno.EFBIG, f"it holds its limit of {self._cap} bytes (RANKLOG_MAX_SPOOL_BYTES)")
        held = self._written - self._segment_start
        if held + size > self._segment_bytes and held and not self._rotating:
            self._rotate(self.growing + 1)
        self._free_until = min(self._released + self._cap, self._segment_start + self._segment_bytes)

    def add_blob(self, source: BinaryIO, name: str, size: int, limit: int) -> Blob:
        """Copy, since a checkpoint may be overwritten or deleted as soon as the call returns."""
        import hashlib  # far faster on files than `_digest`, and only those who log files pay for loading it

        if size > limit:
            raise UnloggableError(f"{name} is over {limit} bytes (RANKLOG_MAX_FILE_BYTES)", "too_large")
        if self._blobs_written - self._blobs_released + size > 2 * limit:
            raise SpoolFullError(errno.EFBIG, f"{2 * limit} bytes of files wait already (twice RANKLOG_MAX_FILE_BYTES)")
        number, digest, copied = next(self._blob_numbers), hashlib.sha256(), 0
        draft = self.path / f"blobs/.{number}"
        draft.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            with draft.open("wb") as copy:
                while chunk := source.read(min(MIB, size - copied)):  # a file that still grows is cut at the call
                    digest.update(chunk)
                    copied += copy.write(chunk)
            self._blobs_written += copied
            draft.rename(draft.with_name(f"{number:012d}-{digest.hexdigest()}"))
        finally:
            draft.unlink(missing_ok=True)
        return Blob(digest.hexdigest(), copied, name)

    def release_blob(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._blobs_released += path.stat().st_size
        super().release_blob(path)

    @property
    def is_half_full(self) -> bool:
        return self._written - self._released > self._cap // 2

    def save_status(self, status: Status) -> None:
        with contextlib.suppress(OSError):  # the sender still carries it
            os.pwrite(self._status, frame(msgspec.msgpack.encode(status)), 0)

    def pulse(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._status)

    def seal(self) -> None:
        with self._lock:
            self.growing, self._free_until = None, 0

    def release(self, segment: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._released += self._segment_path(segment).stat().st_size
        super().release(segment)

    def remove(self) -> None:
        super().remove()
        self._close_files()
        _owned.discard(self.path)

    def _rotate(self, segment: int) -> None:
        self._rotating = True
        try:
            fresh = self._open_segment(segment)
            # In place, so a re-entered append never meets a closed descriptor.
            os.dup2(fresh, self._segment, inheritable=False)
            self.growing, self._segment_start = segment, self._written
            os.close(fresh)
        finally:
            self._rotating = False

    def _open_segment(self, segment: int) -> int:
        return os.open(self._segment_path(segment), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _close_files(self) -> None:
        descriptors, self._status, self._segment = (self._status, self._segment), -1, -1
        for descriptor in descriptors:
            if descriptor >= 0:
                os.close(descriptor)


def _unframe(data: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(payload_at(data) or b"", type=kind)
    except UNDECODABLE:
        return None
