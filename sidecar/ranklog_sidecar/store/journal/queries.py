"""Reads and writes a journal's tables."""

import contextlib
from collections.abc import Generator, Iterable

import msgspec

from ranklog._contract.records import (
    Attachments,
    Console,
    Files,
    Stepped,
    System,
)

from ...model.detect.alerts import RaisedAlert
from ...model.downsample import ChartRow
from ...model.roster import Setting
from ...model.writer import Writer
from .contents import FIRST_STEP, LAST_STEP, Note, OpenStep, RunState, Series, StoredFiles
from .entries import Entries
from .points import Points
from .rows import Rows
from .tables import EACH, as_json

_encode = msgspec.msgpack.encode
_decode_cells = msgspec.msgpack.Decoder(list[tuple[tuple[str, ...], str]]).decode
_decode_stepped = msgspec.msgpack.Decoder(Stepped).decode
_decode_writer = msgspec.msgpack.Decoder(Writer).decode
_decode_chart_rows = msgspec.msgpack.Decoder(list[ChartRow]).decode
_decode_raised = msgspec.msgpack.Decoder(RaisedAlert).decode


class Journal(Points, Rows, Entries):
    """Call its methods inside `transaction()`."""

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

    # Records that wait to learn their row.

    def add_unplaced(self, writer: int, arrived: float, record: Stepped) -> None:
        self._db.execute("REPLACE INTO unplaced VALUES (?, ?, ?, ?)", (writer, record.serial, arrived, _encode(record)))

    def unplaced(self, writer: int) -> Generator[tuple[float, Stepped]]:
        query = "SELECT arrived, record FROM unplaced WHERE writer = ? ORDER BY serial"
        with contextlib.closing(self._db.execute(query, (writer,))) as cursor:
            yield from ((arrived, _decode_stepped(record)) for arrived, record in cursor)

    def unplaced_writers(self) -> set[int]:
        return {writer for (writer,) in self._db.execute("SELECT DISTINCT writer FROM unplaced")}

    def delete_unplaced(self, writer: int, upto: int) -> None:
        self._db.execute("DELETE FROM unplaced WHERE writer = ? AND serial <= ?", (writer, upto))

    # Cells that still wait for ranks.

    def open_at(self, steps: Iterable[int]) -> list[OpenStep]:
        return self._open_steps(f"step IN {EACH}", as_json(steps))

    def any_open(self, first: int = FIRST_STEP, last: int = LAST_STEP) -> bool:
        return bool(self._db.execute("SELECT 1 FROM open_steps WHERE step BETWEEN ? AND ?", (first, last)).fetchone())

    def open_after(self, step: int, most: int) -> list[OpenStep]:
        return self._open_steps("step > ? ORDER BY step LIMIT ?", step, most)

    def open_before(self, opened: float, most: int) -> list[OpenStep]:
        return self._open_steps("opened <= ? ORDER BY opened, step LIMIT ?", opened, most)

    def save_open(self, steps: Iterable[OpenStep]) -> None:
        rows = ((s.step, s.opened, s.attempt, _encode([(k, f"{b:x}") for k, b in s.cells.items()])) for s in steps)
        self._insert("open_steps {}", 4, rows)

    def delete_open(self, steps: Iterable[int]) -> None:
        self._db.execute(f"DELETE FROM open_steps WHERE step IN {EACH}", (as_json(steps),))

    # Reduced history.

    def series(self) -> dict[str, Series]:
        return {row[1]: Series(*row) for row in self._db.execute("SELECT * FROM series")}

    def save_series(self, series: Iterable[Series]) -> None:
        self._db.executemany("REPLACE INTO series VALUES (?, ?, ?, ?, ?)", map(msgspec.structs.astuple, series))

    def add_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Each is a series and a step. Return how many are new."""
        return self._db.executemany("INSERT OR IGNORE INTO incomplete VALUES (?, ?)", cells).rowcount

    def delete_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Return how many were there."""
        return self._db.executemany("DELETE FROM incomplete WHERE series = ? AND step = ?", cells).rowcount

    # The outline of each series, for charts.

    def spans(self, series: int, after: int, upto: int) -> list[tuple[int, list[ChartRow]]]:
        query = "SELECT last, marks FROM outline WHERE series = ? AND last > ? AND last <= ? ORDER BY last"
        return [(last, _decode_chart_rows(marks)) for last, marks in self._db.execute(query, (series, after, upto))]

    def span_before(self, series: int, step: int) -> int:
        query = "SELECT coalesce(max(last), ?) FROM outline WHERE series = ? AND last < ?"
        return int(self._db.execute(query, (FIRST_STEP, series, step)).fetchone()[0])

    def span_holding(self, series: int, step: int) -> int | None:
        query = "SELECT min(last) FROM outline WHERE series = ? AND last >= ?"
        last: int | None = self._db.execute(query, (series, step)).fetchone()[0]
        return last

    def save_spans(self, series: int, spans: Iterable[tuple[int, list[ChartRow]]]) -> None:
        self._insert("outline {}", 3, ((series, last, _encode(marks)) for last, marks in spans))

    def delete_spans(self, series: int, first: int) -> None:
        self._db.execute("DELETE FROM outline WHERE series = ? AND last >= ?", (series, first))

    # Alerts.

    def alerts_after(self, number: int) -> list[RaisedAlert]:
        rows = self._db.execute("SELECT record FROM alerts WHERE number > ? ORDER BY number", (number,))
        return [_decode_raised(record) for (record,) in rows]

    def save_alerts(self, alerts: Iterable[RaisedAlert]) -> None:
        self._insert("alerts {}", 2, ((raised.number, _encode(raised)) for raised in alerts))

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
        self._db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)

    def files_after(self, number: int, most: int = -1) -> list[StoredFiles]:
        return self._files("number > ? ORDER BY number LIMIT ?", number, most)

    def files_named(self, name: str) -> list[StoredFiles]:
        return self._files("name = ? ORDER BY number", name)

    def add_notes(self, notes: Iterable[Note]) -> None:
        self._db.executemany("INSERT INTO notes VALUES (?, ?, ?, ?)", ((*n[:3], _encode(n.record)) for n in notes))

    def notes_after(self, number: int, most: int) -> list[Note]:
        return self._notes("number > ? ORDER BY number LIMIT ?", number, most)

    def notes_before(
        self, number: int, span: int, most: int, rank: int | None = None, host: str | None = None
    ) -> list[Note]:
        """The newest is first. No index has a rank or a host, so only `span` notes are looked at."""
        whose = "rank = coalesce(?, rank) AND host = coalesce(?, host)"
        condition = f"number < ? AND number >= ? AND {whose} ORDER BY number DESC LIMIT ?"
        return self._notes(condition, number, number - span, rank, host, most)

    def _notes(self, condition: str, *values: object) -> list[Note]:
        rows = self._db.execute(f"SELECT * FROM notes WHERE {condition}", values)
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
