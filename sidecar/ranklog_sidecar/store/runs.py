"""A run's directory."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ranklog._base import suppress, write_private
from ranklog._contract.protocol import Request

from .accounts import VendorKey
from .blobs import Blobs
from .journal import Journal, RunState

T = TypeVar("T")


@dataclass(frozen=True)
class RunDir:
    """One run's directory: its journal, its blobs, its keys and its exporters' files."""

    path: Path

    @property
    def home_path(self) -> Path:
        """The home that holds the run, as HOME/runs/USER/NAME. For a published copy, that is the shared home."""
        return self.path.parents[2]

    @property
    def user(self) -> str:
        return self.path.parent.name

    @property
    def id(self) -> str:
        """Kept outside the journal, so that a damaged run can still be named."""
        try:
            return (self.path / "id").read_text(encoding="utf-8", errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return self.path.name

    @property
    def journal(self) -> Path:
        return self.path / "journal.db"

    @property
    def incoming(self) -> Path:
        """Where `ranklog sync FILE` leaves a snapshot for the daemon."""
        return self.path / "incoming.db"

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.path / "blobs")

    def exists(self) -> bool:
        return self.journal.exists()

    def make(self, id: str) -> None:
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self.path.mkdir(mode=0o700, exist_ok=True)
        write_private(self.path / "id", id.encode())

    def take_incoming(self) -> None:
        """Make the incoming snapshot the run's journal. Nothing may have the journal open."""
        for suffix in ("-wal", "-shm"):
            Path(f"{self.journal}{suffix}").unlink(missing_ok=True)
        self.incoming.replace(self.journal)

    def open(self) -> Journal:
        return Journal(self.journal)

    def ask_live(self, request: Request, kind: type[T]) -> T | None:
        """The answer of the daemon that has the run now, if that is another machine's and can be reached."""
        return None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Journal]:
        with contextlib.closing(self.open()) as journal, journal.transaction():
            yield journal

    def state(self) -> RunState:
        with self.reading() as journal:
            return journal.state()

    def backend(self, name: str) -> Path:
        """An exporter's own directory. A client chose the name, so it must not be one of the run's own files."""
        return self.path / (f"{name}.backend" if name in ("id", "blobs") else name)

    def key(self, backend: str, url: str | None) -> str | None:
        """A key goes only to the URL that it came with."""
        try:
            stored = msgspec.json.decode(self._key_path(backend).read_bytes(), type=VendorKey)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return stored.key if stored.url == url else None

    def holds_keys(self) -> bool:
        return any(self.path.glob("*.key"))

    def save_key(self, backend: str, url: str | None, key: str) -> None:
        write_private(self._key_path(backend), msgspec.json.encode(VendorKey(key, url)), durable=True)

    def delete_key(self, backend: str) -> None:
        self._key_path(backend).unlink(missing_ok=True)

    def _key_path(self, backend: str) -> Path:
        return self.path / f"{backend}.key"


def disk_bytes(directory: Path) -> int:
    """A file with several hard links counts once."""
    size = 0
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names)
    for path in paths:
        with suppress(FileNotFoundError):  # the daemon goes on meanwhile
            status = os.lstat(path)
            size += status.st_size // (status.st_nlink or 1)
    return size
