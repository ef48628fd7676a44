"""One run's SQLite file. All SQL lives here; docs/formats.md describes the tables."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ranklog._errors import RanklogError
from ranklog._protocol import Ending, RunSpec
from ranklog._records import Attachments, Console, Files, Media, RowValue, System
from ranklog._views import Alert, Failure

from .reduce import Point, Reduced
from .roster import Setting, Writer

FORMAT = 1
FIRST_STEP, LAST_STEP = -(2**62), 2**62
_APPLICATION_ID = int.from_bytes(b"RLOG", "big")

_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE run (state BLOB NOT NULL);
CREATE TABLE writers (number INTEGER PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE settings (kind TEXT, key TEXT, writer INTEGER, time REAL, value BLOB,
                       PRIMARY KEY (kind, writer, key));
CREATE TABLE points (step INTEGER, writer INTEGER, serial INTEGER, time REAL, weight REAL, data BLOB,
                     PRIMARY KEY (step, writer, serial)) WITHOUT ROWID;
CREATE TABLE open_steps (step INTEGER PRIMARY KEY, opened REAL, attempt INTEGER, cells BLOB);
CREATE INDEX open_steps_by_age ON open_steps (opened);
CREATE TABLE series (id INTEGER PRIMARY KEY, key TEXT UNIQUE, closed_to INTEGER, attempt INTEGER, step INTEGER);
CREATE TABLE rows (series INTEGER, step INTEGER, value, n INTEGER, attempt INTEGER, time REAL,
                   PRIMARY KEY (series, step)) WITHOUT ROWID;
CREATE TABLE entries (number INTEGER PRIMARY KEY, step INTEGER, time REAL, queued REAL, data BLOB, has_media INTEGER);
CREATE INDEX entries_with_media ON entries (number) WHERE has_media;
CREATE TABLE waiting (writer INTEGER, serial INTEGER, record BLOB, PRIMARY KEY (writer, serial));
CREATE TABLE files (number INTEGER PRIMARY KEY, name TEXT, rank INTEGER, contested INTEGER, record BLOB);
CREATE INDEX files_by_name ON files (name);
CREATE TABLE notes (number INTEGER PRIMARY KEY, rank INTEGER, host TEXT, record BLOB);
CREATE TABLE blobs (sha256 TEXT, data BLOB);
"""

_encode = msgspec.msgpack.encode
_decode_data = msgspec.msgpack.Decoder(dict[str, RowValue]).decode
_decode_cells = msgspec.msgpack.Decoder(list[tuple[tuple[str, ...], str]]).decode
_decode_media = msgspec.msgpack.Decoder(list[Media]).decode
_decode_writer = msgspec.msgpack.Decoder(Writer).decode


class JournalError(RanklogError):
    """The file cannot be read or written. It affects its own run only."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class RunState(Struct):
    uid: str
    """Tells this journal, and snapshots of it, from any other with the same run id."""
    spec: RunSpec
    started: float
    state: str = "running"
    failure: Failure | None = None
    attempts: int = 1
    world_size: int = 1
    alerts: list[Alert] = []
    stop_attempt: int = 0
    job_exit: tuple[int, Ending] | None = None
    """An attempt, and the failure that `ranklog run` saw it end with."""
    entries: int = 0
    files: int = 0
    notes: int = 0
    revision: int = 0
    """Grows with each change that a vendor should see."""
    changed: float = 0.0
    settled: bool = False
    """The run has ended, every cell is closed, and the verdict can go to the vendors."""
    snapshot: bool = False


class Series(Struct):
    id: int
    key: str
    closed_to: int = FIRST_STEP
    """No row lies beyond this step."""
    attempt: int = 0
    step: int = FIRST_STEP
    """The highest step in the newest attempt that logged the key."""


class OpenStep(Struct):
    step: int
    opened: float
    attempt: int
    cells: dict[tuple[str, ...], int]
    """Disjoint sets of keys, each with a bit for every rank that has contributed to them."""


class Entry(NamedTuple):
    """One item of the export log: the values that closed together at one step. Numbers start at 1."""

    number: int
    step: int
    time: float
    queued: float
    data: dict[str, RowValue]


class StoredFiles(NamedTuple):
    number: int
    rank: int
    contested: bool
    """Another rank logged other content under this name first."""
    record: Files


class Note(NamedTuple):
    """A line of a rank's console, or a sample of a node's load."""

    number: int
    rank: int
    host: str
    record: Console | System


class Journal:
    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self.path = path
        with _explaining(self.path):
            uri = f"{path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)
            try:
                self._check_format()
                self._db.execute("PRAGMA trusted_schema = OFF")  # an export file may come from anywhere
                self._db.execute("PRAGMA synchronous = FULL" if writable else "PRAGMA query_only = ON")
                if writable:
                    self._db.execute("PRAGMA journal_mode = WAL")
                    self._db.execute(f"PRAGMA journal_size_limit = {2**24}")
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
            db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
            db.execute("INSERT INTO run VALUES (?)", (_encode(state),))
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

    # The run and its writers.

    def state(self) -> RunState:
        return msgspec.msgpack.decode(
            self._db.execute("SELECT max(state) FROM run").fetchone()[0] or b"", type=RunState
        )

    def save_state(self, state: RunState) -> None:
        self._db.execute("UPDATE run SET state = ?", (_encode(state),))

    def writers(self) -> list[Writer]:
        return [_decode_writer(state) for (state,) in self._db.execute("SELECT state FROM writers")]

    def save_writers(self, writers: Iterable[Writer]) -> None:
        self._db.executemany("REPLACE INTO writers VALUES (?, ?)", ((w.number, _encode(w)) for w in writers))

    def settings(self, kind: str) -> list[Setting]:
        query = "SELECT key, writer, time, value FROM settings WHERE kind = ?"
        return list(map(Setting._make, self._db.execute(query, (kind,))))

    def setting_sizes(self, kind: str, writer: int) -> dict[str, int]:
        query = "SELECT key, length(key) + length(value) FROM settings WHERE kind = ? AND writer = ?"
        return dict(self._db.execute(query, (kind, writer)))

    def save_settings(self, kind: str, settings: Iterable[Setting]) -> None:
        self._db.executemany("REPLACE INTO settings VALUES (?, ?, ?, ?, ?)", ((kind, *setting) for setting in settings))

    # What each writer logged.

    def add_points(self, points: Iterable[Point]) -> None:
        self._db.executemany(
            "REPLACE INTO points VALUES (?, ?, ?, ?, ?, ?)", ((*p[:5], _encode(p.data)) for p in points)
        )

    def delete_points(self, points: Iterable[Point]) -> None:
        self._db.executemany("DELETE FROM points WHERE step = ? AND writer = ? AND serial = ?", (p[:3] for p in points))

    def points_at(self, steps: Iterable[int]) -> Iterator[tuple[int, list[Point]]]:
        query = "SELECT * FROM points WHERE step IN (SELECT value FROM json_each(?)) ORDER BY step"
        return _by_step(self._db.execute(query, (_json(steps),)))

    def points_after(self, step: int, writers: Iterable[int] | None = None) -> Iterator[tuple[int, list[Point]]]:
        query = """SELECT * FROM points WHERE step > ?1
                   AND (?2 IS NULL OR +writer IN (SELECT value FROM json_each(?2))) ORDER BY step"""
        return _by_step(self._db.execute(query, (step, None if writers is None else _json(writers))))

    def nth_step_after(self, step: int, n: int) -> int:
        query = "SELECT DISTINCT step FROM points WHERE step > ? ORDER BY step LIMIT 1 OFFSET ?"
        return int((self._db.execute(query, (step, n - 1)).fetchone() or [LAST_STEP])[0])

    # Cells that still wait for ranks.

    def open_at(self, steps: Iterable[int]) -> list[OpenStep]:
        return self._open_steps("step IN (SELECT value FROM json_each(?))", _json(steps))

    def open_after(self, step: int, most: int) -> list[OpenStep]:
        return self._open_steps("step > ? ORDER BY step LIMIT ?", step, most)

    def open_before(self, opened: float, most: int) -> list[OpenStep]:
        return self._open_steps("opened <= ? ORDER BY opened, step LIMIT ?", opened, most)

    def save_open(self, steps: Iterable[OpenStep]) -> None:
        rows = ((s.step, s.opened, s.attempt, _encode([(k, f"{b:x}") for k, b in s.cells.items()])) for s in steps)
        self._db.executemany("REPLACE INTO open_steps VALUES (?, ?, ?, ?)", rows)

    def delete_open(self, steps: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM open_steps WHERE step = ?", zip(steps))

    # Reduced history.

    def series(self) -> dict[str, Series]:
        return {row[1]: Series(*row) for row in self._db.execute("SELECT * FROM series")}

    def save_series(self, series: Iterable[Series]) -> None:
        self._db.executemany("REPLACE INTO series VALUES (?, ?, ?, ?, ?)", map(msgspec.structs.astuple, series))

    def row(self, series: int, step: int) -> Reduced | None:
        return next((row for _, row in self.rows(series, step - 1, step)), None)

    def rows(self, series: int, after: int, upto: int, most: int = -1) -> list[tuple[int, Reduced]]:
        query = """SELECT step, value, n, attempt, time FROM rows
                   WHERE series = ? AND step > ? AND step <= ? ORDER BY step LIMIT ?"""
        found = self._db.execute(query, (series, after, upto, most))
        return [(step, Reduced(_row_value(value), *rest)) for step, value, *rest in found]

    def save_rows(self, rows: Sequence[tuple[int, int, RowValue, int, int, float]]) -> None:
        rows = [row if type(row[2]) is not list else (*row[:2], _encode(row[2]), *row[3:]) for row in rows]  # type: ignore[misc]
        self._db.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", rows)

    # The export log.

    def add_entries(self, entries: Iterable[Entry]) -> None:
        rows = ((*entry[:4], _encode(entry.data), list in map(type, entry.data.values())) for entry in entries)
        self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", rows)

    def entries_after(self, number: int, *, with_media: bool = False) -> Generator[Entry]:
        query = f"SELECT * FROM entries WHERE number > ? {'AND has_media' * with_media} ORDER BY number"
        with contextlib.closing(self._db.execute(query, (number,))) as cursor:
            for entry, step, time, queued, data, _ in cursor:
                yield Entry(entry, step, time, queued, _decode_data(data))

    # Files, and what the ranks recorded unasked.

    def waiting(self) -> list[tuple[int, Attachments | Files]]:
        rows = self._db.execute("SELECT writer, record FROM waiting ORDER BY writer, serial")
        return [(writer, msgspec.msgpack.decode(record, type=Attachments | Files)) for writer, record in rows]

    def add_waiting(self, writer: int, record: Attachments | Files) -> None:
        self._db.execute("REPLACE INTO waiting VALUES (?, ?, ?)", (writer, record.serial, _encode(record)))

    def delete_waiting(self, writer: int, serial: int) -> None:
        self._db.execute("DELETE FROM waiting WHERE writer = ? AND serial = ?", (writer, serial))

    def add_file(self, item: StoredFiles) -> None:
        row = item.number, item.record.name, item.rank, item.contested, _encode(item.record)
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", row)

    def files_after(self, number: int, most: int = -1) -> list[StoredFiles]:
        return self._files("number > ? ORDER BY number LIMIT ?", number, most)

    def files_named(self, name: str) -> list[StoredFiles]:
        return self._files("name = ? ORDER BY number", name)

    def add_notes(self, notes: Iterable[Note]) -> None:
        self._db.executemany("INSERT INTO notes VALUES (?, ?, ?, ?)", ((*n[:3], _encode(n.record)) for n in notes))

    def notes_after(self, number: int, most: int) -> list[Note]:
        rows = self._db.execute("SELECT * FROM notes WHERE number > ? ORDER BY number LIMIT ?", (number, most))
        return [
            Note(n, rank, host, msgspec.msgpack.decode(record, type=Console | System)) for n, rank, host, record in rows
        ]

    def _files(self, condition: str, *values: object) -> list[StoredFiles]:
        rows = self._db.execute(f"SELECT number, rank, contested, record FROM files WHERE {condition}", values)
        return [
            StoredFiles(n, rank, bool(c), msgspec.msgpack.decode(record, type=Files)) for n, rank, c, record in rows
        ]

    def _open_steps(self, condition: str, *values: object) -> list[OpenStep]:
        return [
            OpenStep(step, opened, attempt, {keys: int(bits, 16) for keys, bits in _decode_cells(cells)})
            for step, opened, attempt, cells in self._db.execute(f"SELECT * FROM open_steps WHERE {condition}", values)
        ]

    def _check_format(self) -> None:
        if self._db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it lacks ranklog's mark")
        if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise JournalError(f"{self.path} has format {version}, and this ranklog reads up to {FORMAT}; upgrade it")


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise JournalError(f"cannot use {path}: {error}", may_pass=True) from error
    except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JournalError(f"{path} is damaged, or is not a ranklog journal: {error}") from error


def _row_value(stored: Any) -> Any:
    """SQLite stores NaN as NULL, and media is a blob."""
    return math.nan if stored is None else _decode_media(stored) if type(stored) is bytes else stored


def _by_step(cursor: Iterable[Any]) -> Iterator[tuple[int, list[Point]]]:
    for step, rows in itertools.groupby(cursor, key=lambda row: row[0]):
        yield (
            step,
            [
                Point(step, writer, serial, time, weight, _decode_data(data))
                for _, writer, serial, time, weight, data in rows
            ],
        )


def _json(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()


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
