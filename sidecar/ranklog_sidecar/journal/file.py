"""A journal as a file: opening, upgrading, transactions and copies."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from ranklog._errors import RanklogError

from . import schema
from .contents import RunState


class JournalError(RanklogError):
    """The file cannot be read or written. It affects its own run only."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class JournalFile:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        with _explaining(self.path):
            uri = f"{path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)
            try:
                version = self._check_format()
                self._db.execute("PRAGMA trusted_schema = OFF")  # an export file may come from anywhere
                if not writable and version < schema.FORMAT:
                    self._db.executescript(";".join(("PRAGMA temp_store = MEMORY", *schema.DISGUISES[version])))
                self._db.execute("PRAGMA synchronous = FULL" if writable else "PRAGMA query_only = ON")
                if writable:
                    self._db.execute("PRAGMA journal_mode = WAL")
                    self._db.execute(f"PRAGMA journal_size_limit = {2**24}")
                    self._db.execute("PRAGMA temp_store = MEMORY")  # a statement of many rows keeps an undo log
                    self._db.execute("PRAGMA cache_size = -8000")  # KiB: a large commit spills no page twice
                    _upgrade(self._db)
            except BaseException:
                self._db.close()
                raise
        self._inode = path.stat().st_ino
        self._begin = "BEGIN IMMEDIATE" if writable else "BEGIN"

    @staticmethod
    def create(path: Path, state: RunState) -> None:
        with (
            _explaining(path),
            _drafting(path) as draft,
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db,
        ):
            db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema.FIRST}")
            _upgrade(db)
            db.execute("INSERT INTO run VALUES (?)", (msgspec.msgpack.encode(state),))
            db.execute("PRAGMA journal_mode = WAL")

    def is_in_place(self) -> bool:
        try:
            return self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """For a writer, one commit; for a reader, one consistent view."""
        with _explaining(self.path):
            self._db.execute(self._begin)
            try:
                yield
                self._db.execute("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")

    def copy_to(self, path: Path, blobs: Callable[[], Iterable[Path]]) -> None:
        """Write a consistent snapshot as one file, while the run goes on."""
        with _explaining(self.path), _drafting(path) as draft, contextlib.closing(sqlite3.connect(draft)) as copy:
            self._db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            for blob in blobs():  # listed after the backup, so that it has all that the rows name
                with blob.open("rb") as file, copy:
                    chunks = itertools.chain([file.read(2**20)], iter(functools.partial(file.read, 2**20), b""))
                    copy.executemany("INSERT INTO blobs VALUES (?, ?)", zip(itertools.repeat(blob.name), chunks))

    def packed_blobs(self) -> Iterator[tuple[str, int, bytes]]:
        """An export's file content: each chunk, with the hash and size of its whole."""
        sizes = dict(self._db.execute("SELECT sha256, sum(length(data)) FROM blobs GROUP BY sha256"))
        for sha256, data in self._db.execute("SELECT sha256, data FROM blobs ORDER BY rowid"):
            yield sha256, sizes[sha256], data

    def drop_packed_blobs(self) -> None:
        with _explaining(self.path):
            if self._db.execute("DELETE FROM blobs").rowcount:
                self._db.execute("VACUUM")

    def verify(self) -> None:
        with _explaining(self.path):
            if (found := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(found)

    def _check_format(self) -> int:
        version = _format_of(self._db)
        if self._db.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID or version < 1:
            raise sqlite3.DatabaseError("it lacks ranklog's mark")
        if version > schema.FORMAT:
            message = f"{self.path} has format {version}, and this ranklog reads up to {schema.FORMAT}; upgrade it"
            raise JournalError(message)
        return version


def _format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection) -> None:
    for version in range(_format_of(db), schema.FORMAT):
        db.executescript(";".join(("BEGIN IMMEDIATE", *schema.UPGRADES[version], "COMMIT")))


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise JournalError(f"cannot use {path}: {error}", may_pass=True) from error
    except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JournalError(f"{path} is damaged, or is not a ranklog journal: {error}") from error


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A file appears whole and durable, or not at all."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(mode=0o600)
        yield draft
        sync_to_disk(draft)
        draft.replace(path)
        with contextlib.suppress(OSError):  # not every file system syncs directories
            sync_to_disk(path.parent)
            sync_to_disk(path.parent.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
