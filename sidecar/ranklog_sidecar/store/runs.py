"""The directories of runs, one per account and run id, and how a reference finds one."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ranklog._base import Home, RefusedError, write_private

from .accounts import LOCAL, User, VendorKey
from .blobs import Blobs
from .journal import Journal, JournalError, RunState


@dataclass(frozen=True)
class RunDir:
    """One run's directory: its journal, its blobs, its keys and its exporters' files."""

    path: Path

    @property
    def user(self) -> str:
        return self.path.parent.name

    @property
    def id(self) -> str:
        """Kept outside the journal, so that a damaged run can still be named."""
        try:
            return (self.path / "id").read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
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

    @contextlib.contextmanager
    def reading(self) -> Iterator[Journal]:
        with contextlib.closing(Journal(self.journal)) as journal, journal.transaction():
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


class Store:
    """All runs of a home."""

    def __init__(self, home: Home) -> None:
        self._root = home.runs

    def place(self, user: str, id: str) -> RunDir:
        """The hash keeps ids apart; the readable part cannot leave the directory."""
        slug = re.sub("[^A-Za-z0-9_-]", "_", id)[:48]
        return RunDir(self._root / user / f"{slug}-{hashlib.sha256(id.encode()).hexdigest()[:16]}")

    def visible_to(self, user: User = LOCAL) -> list[RunDir]:
        pattern = f"{'*' if user.admin else user.name}/[!.]*/journal.db"
        return [RunDir(path.parent) for path in sorted(self._root.glob(pattern))]

    def find(self, user: User, reference: str) -> RunDir:
        """By id, by USER/ID, by name, or by the start of an id."""
        if (own := self.place(user.name, reference)).exists():
            return own
        runs = [] if user.only_run else self.visible_to(user)
        found = (
            [run for run in runs if reference in (run.id, f"{run.user}/{run.id}")]
            or [run for run in runs if _name_of(run) == reference]
            or [run for run in runs if reference and run.id.startswith(reference)]
        )
        if not found:
            raise RefusedError(f"there is no run {reference!r}; `ranklog runs` lists them", "not_found")
        if len(found) > 1:
            choices = ", ".join(run.id if run.user == user.name else f"{run.user}/{run.id}" for run in found[:8])
            raise RefusedError(f"{reference!r} could be any of {len(found)} runs: {choices}", "conflict")
        return found[0]


def disk_bytes(directory: Path) -> int:
    """A file with several hard links counts once."""
    size = 0
    for path in (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names):
        with contextlib.suppress(FileNotFoundError):  # the daemon goes on meanwhile
            status = os.lstat(path)
            size += status.st_size // (status.st_nlink or 1)
    return size


def _name_of(run: RunDir) -> str | None:
    try:
        return run.state().spec.name
    except JournalError:
        return None
