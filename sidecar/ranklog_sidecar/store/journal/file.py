"""A journal as a file: opening, upgrading, transactions and copies."""

import contextlib
import functools
import hashlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ranklog._base import drafting, suppress, try_lock, until

from . import checksums, schema, verifying
from .changes import ChangeLog
from .errors import DamageError, JournalError, explaining
from .shelves import Shelf
from .state import RunState
from .table import Table

_LOCK_WAIT = 30


class JournalFile:
    """One connection to a journal or a snapshot.

    Points, rows and entries begin *loose*, one to a row of their table. Numbers are later sealed into blocks.
    """

    def __init__(self, path: Path, *, writable: bool = False, immutable: bool = False) -> None:
        """An `immutable` file does not change while it is open, so it is read with no lock, which suits NFS."""
        self.path = path
        self.changes = ChangeLog(path)
        self._begin = "BEGIN IMMEDIATE" if writable else "BEGIN"
        self._unlocked_at: tuple[int, int] | None = None
        with explaining(path), contextlib.ExitStack() as stack:
            self._hold = stack.enter_context(contextlib.ExitStack())  # released after the connection has closed
            if writable:
                self._db = _connect(path, "mode=rw")
            elif immutable:
                self._db = _connect(path, "mode=ro&immutable=1")
            else:
                self._db = self._connect_to_read()
            stack.callback(self._db.close)
            with _transaction(self._db, "BEGIN"):  # another process may be upgrading it
                version = _check_format(self._db, path)
            self._db.execute("PRAGMA trusted_schema = OFF")  # a snapshot may come from anywhere
            self._db.execute("PRAGMA temp_store = MEMORY")  # for a sort, and for the undo log of a long statement
            if writable:
                self.changes.distrust_present_log()
                self._db.execute("PRAGMA synchronous = FULL")
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute(f"PRAGMA journal_size_limit = {2**24}")
                self._db.execute("PRAGMA cache_size = -8000")  # KiB: a large commit spills no page twice
                _upgrade(self._db, path)
                _keep_totals(self._db)
                version = schema.FORMAT
            else:
                if version < schema.FORMAT:
                    self._db.executescript(";".join(schema.READ_AS_CURRENT[version]))
                self._db.execute("PRAGMA query_only = ON")
            status = _status(path)
            self._open = stack.pop_all()
        self._format = version
        self._inode = status.st_ino
        stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns) if version == schema.FORMAT else None
        self._tables = {layout.name: Table(self._db, layout, stamp) for layout in schema.LAYOUTS}
        self.point_blocks = Shelf(self._tables, "point")
        self.row_blocks = Shelf(self._tables, "row")
        self.entry_blocks = Shelf(self._tables, "entry")

    @staticmethod
    def create(path: Path, state: RunState) -> None:
        with (
            explaining(path),
            _drafting(path) as draft,
            contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db,
        ):
            db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema.FIRST}")
            db.execute("INSERT INTO run VALUES (?)", (state.encode(),))
            _upgrade(db, path)
            db.executescript("PRAGMA incremental_vacuum; PRAGMA journal_mode = WAL")

    def is_in_place(self) -> bool:
        try:
            return self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def close(self) -> None:
        self._open.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """For a writer, one commit; for a reader, one consistent view."""
        with self._using(), self.changes.lock:
            with _transaction(self._db, self._begin):
                if self._format < schema.FORMAT and _format_of(self._db) != self._format:
                    raise JournalError(f"{self.path} was upgraded while it was read; try again", may_pass=True)
                yield
            self.changes.follow()

    def hold(self) -> None:
        """Keep every other process out until this is closed. Unlike SQLite's write lock, it needs no disk space.

        Each connection to a file in WAL mode keeps a shared lock on it, so this waits for the last to close.
        """
        file = self._hold.enter_context(self.path.open("r+b"))
        if not (until(lambda: try_lock(file), _LOCK_WAIT) and self.is_in_place()):
            raise JournalError(f"another process is using {self.path}; try again", may_pass=True)

    def copy_to(
        self, path: Path, blobs: Callable[[], Iterable[Path]], advance: Callable[[int], None] = lambda size: None
    ) -> None:
        """Write a consistent snapshot as one file, while the run goes on. It appears only if it is sound."""
        with explaining(path), _drafting(path) as draft, contextlib.closing(sqlite3.connect(draft)) as copy:
            with self.transaction():
                self._verify()  # a backup copies bad pages as they are
                try:
                    self._db.backup(copy)
                except sqlite3.OperationalError as error:  # the journal has just been read whole
                    raise JournalError(f"cannot write {path}: {error}; name another place", may_pass=True) from error
            copy.execute("PRAGMA journal_mode = DELETE")
            for blob in blobs():  # listed after the backup, so that it has all that the rows name
                with copy:
                    for chunk in _chunks(blob):
                        copy.execute("INSERT INTO blobs VALUES (?, ?)", (blob.name, chunk))
                        advance(len(chunk))

    def seal_to(self, path: Path) -> None:
        """Write a consistent copy with no lock, journal or write-ahead log beside it."""
        with explaining(self.path), _drafting(path) as draft:
            self._db.execute("PRAGMA query_only = OFF")
            try:
                self._db.execute("VACUUM INTO ?", (f"{draft.absolute().as_uri()}?nolock=1",))
            except sqlite3.OperationalError as error:
                raise JournalError(f"cannot write {path}: {error}", may_pass=True) from error

    def clone_to(self, path: Path) -> None:
        """As `seal_to`, with every page in its place, so that later `changes` can be written over it."""
        with explaining(self.path), _drafting(path) as draft:
            try:
                with contextlib.closing(sqlite3.connect(f"{draft.absolute().as_uri()}?nolock=1", uri=True)) as clone:
                    clone.executescript("PRAGMA journal_mode = OFF; PRAGMA locking_mode = EXCLUSIVE")
                    self._db.backup(clone)
            except sqlite3.OperationalError as error:
                raise JournalError(f"cannot write {path}: {error}", may_pass=True) from error

    def overwrite(self, other: "JournalFile") -> None:
        """Give another journal this content, in one commit, so that its readers can go on."""
        with explaining(other.path):
            self._db.backup(other._db)  # noqa: SLF001

    def packed_blobs(self) -> Iterator[tuple[str, int, bytes]]:
        """A snapshot's file content: each chunk, with the hash and size of its whole."""
        sizes = dict(self._db.execute("SELECT sha256, sum(length(data)) FROM blobs GROUP BY sha256"))
        for sha256, data in self._db.execute("SELECT sha256, data FROM blobs ORDER BY rowid"):
            if not (isinstance(sha256, str) and re.fullmatch("[0-9a-f]{64}", sha256) and isinstance(data, bytes)):
                raise sqlite3.DatabaseError(f"it holds no sound file under {str(sha256)[:80]!r}")
            yield sha256, sizes[sha256], data

    def drop_packed_blobs(self) -> None:
        with self._using():
            if self._db.execute("DELETE FROM blobs").rowcount:
                self._db.execute("VACUUM")

    def give_back_space(self, pages: int) -> bool:
        """Shrink the file by so many unused pages, and return whether it has more. One from before format 3 cannot."""
        if not self._db.execute("PRAGMA auto_vacuum").fetchone()[0]:
            return False
        unused = int(self._db.execute("PRAGMA freelist_count").fetchone()[0])
        for _ in range(min(unused, pages)):  # Python stops a statement with no columns after its first page
            self._db.execute("PRAGMA incremental_vacuum(1)").close()
        return unused > pages

    def verify(self) -> None:
        """Read the whole file, and raise if any of it is damaged."""
        with self._using(), _transaction(self._db, "BEGIN"):
            self._verify()

    def _verify(self) -> None:
        verifying.verify(self._db, self._tables, has_checksums=self._format == schema.FORMAT)

    def _connect_to_read(self) -> sqlite3.Connection:
        """SQLite makes two files beside a journal even to read it: the WAL and its index. A full disk forbids that."""
        try:
            return _connect(self.path, "mode=rw")
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise
        _, wal_bytes = stamp = self._stamp()
        if wal_bytes or all(Path(f"{self.path}-{part}").exists() for part in ("wal", "shm")):
            return _connect(self.path, "mode=ro&readonly_shm=1")  # with the usual locks, and the index in memory
        self._unlocked_at = stamp  # not even an empty file can be made, so there is none to lock
        return _connect(self.path, "mode=ro&immutable=1")

    def _stamp(self) -> tuple[int, int]:
        """Every commit changes the journal's time or its WAL's size."""
        wal_bytes = 0
        with suppress(FileNotFoundError):
            wal_bytes = os.stat(f"{self.path}-wal").st_size
        return _status(self.path).st_mtime_ns, wal_bytes

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with explaining(self.path):
                yield
        finally:
            if self._unlocked_at and self._unlocked_at != self._stamp():
                raise JournalError(f"{self.path} changed while it was read; try again", may_pass=True)


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    db = sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT, isolation_level=None, cached_statements=256)
    try:
        _format_of(db)  # the first read opens the WAL
    except BaseException:
        db.close()
        raise
    return db


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:  # `ranklog gc` may have taken it
        raise JournalError(f"cannot use {path}: {error.strerror}", may_pass=True) from error


def _format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _check_format(db: sqlite3.Connection, path: Path) -> int:
    version = _format_of(db)
    (application,) = db.execute("PRAGMA application_id").fetchone()
    query = "SELECT group_concat(sql, ';') FROM sqlite_master WHERE name NOT LIKE 'sqlite_stat_'"
    (statements,) = db.execute(query).fetchone()
    if application != schema.APPLICATION_ID or version < 1:
        raise sqlite3.DatabaseError("it lacks ranklog's mark")
    if version > schema.FORMAT:
        raise JournalError(f"{path} has format {version}, and this ranklog reads up to {schema.FORMAT}; upgrade it")
    if schema.fingerprint(statements or "") != schema.FINGERPRINTS[version]:
        raise sqlite3.DatabaseError(f"its tables are not those of format {version}")
    return version


def _upgrade(db: sqlite3.Connection, path: Path) -> None:
    if _format_of(db) == schema.FORMAT:
        return
    db.create_function("checksum", -1, checksums.of_row)
    with _transaction(db, "BEGIN IMMEDIATE"):  # another process may have upgraded it before the lock was ours
        checksums.check_structure(db)  # what is damaged must not be copied, nor given a checksum
        for version in range(_check_format(db, path), schema.FORMAT):
            for statement in schema.UPGRADES[version]:
                db.execute(statement)


def _keep_totals(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA recursive_triggers = ON")  # else a row that is replaced does not count as deleted
    for layout in schema.LAYOUTS:
        if layout.has_total:
            checksums.keep_total(db, layout)


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection, begin: str) -> Iterator[None]:
    db.execute(begin)
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def _chunks(blob: Path) -> Iterator[bytes]:
    """At least one, so that an empty file is kept too."""
    with blob.open("rb") as file:
        first = file.read(2**20)
        yield first
        digest = hashlib.sha256(first)
        for chunk in iter(functools.partial(file.read, 2**20), b""):
            digest.update(chunk)
            yield chunk
    if digest.hexdigest() != blob.name:
        raise DamageError(f"{blob} is damaged: it does not match its hash. Move it away to save the rest of the run")


@contextlib.contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A file appears whole and durable, or not at all."""
    with drafting(path) as draft:
        yield draft
        sync_to_disk(draft)
    with suppress(OSError):  # not every file system syncs directories
        sync_to_disk(path.parent)
        sync_to_disk(path.parent.parent)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
