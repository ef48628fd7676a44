"""The spool: a directory in which one writer's records wait for the daemon.

    header         the writer's hello and address, so that anyone can deliver what it leaves
    status         its losses and its ending; the owner's lock on this file is its sign of life
    00000000.seg   frames, in segments that are deleted whole once acknowledged
    crash          empty, unless a fatal signal has left its stacks there
    blobs/         the content of media and files, each deleted once the daemon has it

A position is a segment's number in the high 32 bits and a byte offset in the low.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from .._base import Home, RanklogError, is_locked, suppress
from .._contract.fields import BackendName
from .._contract.protocol import UNDECODABLE, Hello, Status
from .._contract.records import payload_at
from . import contents

FORMAT = 2
SEGMENT_SPAN = 2**32

T = TypeVar("T")

owned: set[Path] = set()
"""The spools that this process writes."""


class Header(msgspec.Struct):
    """All that it takes to deliver a spool, but for its secrets."""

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
    """Bytes of one segment, and whether they end it, and the spool."""

    data: bytes
    ends_segment: bool
    drained: bool


class Spool:
    """The reading side, which serves the owner's sender and whoever adopts an orphan."""

    def __init__(self, home: Home, path: Path) -> None:
        self.home = home
        self.path = path

    @classmethod
    def all_in(cls, home: Home) -> list[Spool]:
        try:
            return [cls(home, home.spools / name) for name in sorted(os.listdir(home.spools)) if name[0] != "."]
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # whoever writes there says so
            return []

    @property
    def status_path(self) -> Path:
        return self.path / "status"

    @property
    def crash_path(self) -> Path:
        return self.path / "crash"

    @property
    def is_own(self) -> bool:
        return self.path in owned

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
        return contents.waiting_in(self.path / "blobs")

    def read(self, position: int, most: int) -> Chunk:
        data, left = self._read(position, most)
        segment = position // SEGMENT_SPAN
        last = max(self.segments(), default=-1)
        return Chunk(data, ends_segment=left <= 0 and segment <= last, drained=left <= 0 and segment >= last)

    def release(self, segment: int) -> None:
        """Delete an acknowledged segment."""
        self._segment_path(segment).unlink(missing_ok=True)

    def remove(self) -> None:
        (self.home.secrets / self.path.name).unlink(missing_ok=True)
        # Renamed first, so that nobody adopts half a spool.
        trash = self.path.with_name(f".{self.path.name}")
        with suppress(FileNotFoundError):
            self.path.rename(trash)
        shutil.rmtree(trash, ignore_errors=True)

    def _read(self, position: int, most: int) -> tuple[bytes, int]:
        """Also return how many bytes follow: less than none in a segment that was cut short or removed."""
        segment, offset = divmod(position, SEGMENT_SPAN)
        try:
            with open(self._segment_path(segment), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                data = os.pread(file.fileno(), max(0, min(most, size - offset)), offset)
        except FileNotFoundError:
            return b"", -1
        return data, size - offset - len(data)

    def _segment_path(self, segment: int) -> Path:
        return self.path / f"{segment:08d}.seg"


def _unframe(data: bytes, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(payload_at(data) or b"", type=kind)
    except UNDECODABLE:
        return None
