"""Reads and writes a journal's tables."""

import contextlib
import itertools
import math
import operator
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from ranklog._contract.records import (
    Aggregate,
    Attachments,
    Console,
    Files,
    Media,
    Part,
    RowValue,
    Stepped,
    System,
    Value,
)

from ...model.detect.alerts import RaisedAlert
from ...model.downsample import ChartRow
from ...model.reduce import Column, Point, Reduced
from ...model.roster import Setting
from ...model.writer import Writer
from .contents import FIRST_STEP, LAST_STEP, Entry, Note, OpenStep, RunState, Series, StoredFiles
from .file import JournalFile

_EACH = "(SELECT value FROM json_each(?))"
_ROWS_A_STATEMENT = 160, 16, 1  # older SQLite builds take 999 values

_encode = msgspec.msgpack.encode
_decode_data = msgspec.msgpack.Decoder(dict[str, RowValue]).decode
_decode_point = msgspec.msgpack.Decoder(dict[str, RowValue | Part]).decode
_decode_cells = msgspec.msgpack.Decoder(list[tuple[tuple[str, ...], str]]).decode
_decode_media = msgspec.msgpack.Decoder(list[Media]).decode
_decode_stepped = msgspec.msgpack.Decoder(Stepped).decode
_decode_writer = msgspec.msgpack.Decoder(Writer).decode
_decode_chart_rows = msgspec.msgpack.Decoder(list[ChartRow]).decode
_decode_raised = msgspec.msgpack.Decoder(RaisedAlert).decode


class Journal(JournalFile):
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

    # What each writer logged.

    def add_points(self, points: Sequence[Point]) -> None:
        rows = [(p.step, p.writer, p.serial, p.time, p.weight, bytearray(_encode(p.data))) for p in points]
        # In the table's own order, most are appends.
        self._insert("points (step, writer, serial, time, weight, data) {}", 6, sorted(rows))
        anchored = [(_encode(p.axes), p.step, p.writer, p.serial) for p in points if p.axes]
        self._db.executemany("UPDATE points SET axes = ? WHERE step = ? AND writer = ? AND serial = ?", anchored)

    def delete_points(self, points: Iterable[Point]) -> None:
        keys = ((point.step, point.writer, point.serial) for point in points)
        self._db.executemany("DELETE FROM points WHERE step = ? AND writer = ? AND serial = ?", keys)

    def points_at(
        self, steps: Iterable[int], writers: Iterable[int] | None = None
    ) -> Iterator[tuple[int, list[Point]]]:
        """Each step's are in the order of their writers, and then of their calls."""
        whose = "" if writers is None else f"AND writer IN {_EACH}"
        query = f"SELECT * FROM points WHERE step IN {_EACH} {whose} ORDER BY step, writer, serial"
        return _by_step(self._db.execute(query, [_json(each) for each in (steps, writers) if each is not None]))

    def points_after(self, step: int, writers: Iterable[int] | None = None) -> Iterator[tuple[int, list[Point]]]:
        query = """SELECT * FROM points WHERE step > ?1
                   AND (?2 IS NULL OR +writer IN (SELECT value FROM json_each(?2))) ORDER BY step"""
        return _by_step(self._db.execute(query, (step, None if writers is None else _json(writers))))

    def last_step(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(step), ?) FROM points", (FIRST_STEP,)).fetchone()[0])

    def nth_step_after(self, step: int, n: int) -> int:
        query = "SELECT DISTINCT step FROM points WHERE step > ? ORDER BY step LIMIT 1 OFFSET ?"
        return int((self._db.execute(query, (step, n - 1)).fetchone() or [LAST_STEP])[0])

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
        return self._open_steps(f"step IN {_EACH}", _json(steps))

    def open_after(self, step: int, most: int) -> list[OpenStep]:
        return self._open_steps("step > ? ORDER BY step LIMIT ?", step, most)

    def open_before(self, opened: float, most: int) -> list[OpenStep]:
        return self._open_steps("opened <= ? ORDER BY opened, step LIMIT ?", opened, most)

    def save_open(self, steps: Iterable[OpenStep]) -> None:
        rows = ((s.step, s.opened, s.attempt, _encode([(k, f"{b:x}") for k, b in s.cells.items()])) for s in steps)
        self._insert("open_steps {}", 4, rows)

    def delete_open(self, steps: Iterable[int]) -> None:
        self._db.execute(f"DELETE FROM open_steps WHERE step IN {_EACH}", (_json(steps),))

    # Reduced history.

    def series(self) -> dict[str, Series]:
        return {row[1]: Series(*row) for row in self._db.execute("SELECT * FROM series")}

    def save_series(self, series: Iterable[Series]) -> None:
        self._db.executemany("REPLACE INTO series VALUES (?, ?, ?, ?, ?)", map(msgspec.structs.astuple, series))

    def row(self, series: int, step: int) -> Reduced | None:
        return next((row for _, row in self.rows(series, step - 1, step)), None)

    def last_row(self, series: int, upto: int) -> Reduced | None:
        return self.row(series, self.last_row_step(series, upto))

    def last_row_step(self, series: int, upto: int) -> int:
        query = "SELECT max(step) FROM rows WHERE series = ? AND step <= ?"
        (step,) = self._db.execute(query, (series, upto)).fetchone()
        return FIRST_STEP if step is None else int(step)

    def rows(self, series: int, after: int, upto: int, most: int = -1) -> list[tuple[int, Reduced]]:
        query = """SELECT step, value, n, attempt, time, low, high FROM rows
                   WHERE series = ? AND step > ? AND step <= ? ORDER BY step LIMIT ?"""
        found = self._db.execute(query, (series, after, upto, most))
        return [(step, Reduced(_row_value(value), *rest)) for step, value, *rest in found]

    def save_rows(self, columns: Iterable[tuple[int, Column]]) -> None:
        """Each column comes with its series."""
        for series, column in columns:
            values = [_encode(column.values[0])] if type(column.values[0]) is list else column.values
            band = () if column.lows[0] is None else (column.lows, column.highs)
            fields = f"column1, column2, ?, ?, column3, {'column4, column5' if band else 'NULL, NULL'}"
            rows = zip(column.steps, values, column.times, *band, strict=True)
            self._insert(
                f"rows SELECT ?, {fields} FROM ({{}})", 3 + len(band), rows, (series, column.n, column.attempt)
            )

    def rewinds(self) -> list[tuple[int, int, int]]:
        return self._db.execute("SELECT * FROM rewinds").fetchall()

    def rewind(self, series: int, attempt: int, step: int) -> bool:
        """Delete earlier attempts' rows from this step on, and return whether there were any. Their points stay."""
        query = """DELETE FROM rows WHERE series = ?1 AND attempt < ?2 AND step >= ?3
                   AND step < coalesce((SELECT step FROM rewinds WHERE series = ?1 AND attempt = ?2), ?4)"""
        deleted = self._db.execute(query, (series, attempt, step, LAST_STEP)).rowcount
        self._db.execute("REPLACE INTO rewinds VALUES (?, ?, ?)", (series, attempt, step))
        return deleted > 0

    def delete_rewinds(self, series: int) -> None:
        self._db.execute("DELETE FROM rewinds WHERE series = ?", (series,))

    def add_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Each is a series and a step. Return how many are new."""
        return self._db.executemany("INSERT OR IGNORE INTO incomplete VALUES (?, ?)", cells).rowcount

    def delete_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Return how many were there."""
        return self._db.executemany("DELETE FROM incomplete WHERE series = ? AND step = ?", cells).rowcount

    def last_media(self, series: int, upto: int) -> tuple[int, RowValue] | None:
        query = """SELECT step, value FROM rows WHERE series = ? AND step <= ? AND typeof(value) = 'blob'
                   ORDER BY step DESC LIMIT 1"""
        return next(((step, _row_value(value)) for step, value in self._db.execute(query, (series, upto))), None)

    def tally(self, series: int, upto: int, how: Aggregate) -> tuple[Value | None, int]:
        """The least, the greatest or the sum of a series' numbers, and their count. NaN wins only a sum."""
        function = {"min": "min", "max": "max", "mean": "total"}[how]
        query = f"""SELECT {function}(value), count(*), count(value) FROM rows
                    WHERE series = ? AND step <= ? AND (value < '' OR value IS NULL)"""  # numbers sort before text
        result, count, known = self._db.execute(query, (series, upto)).fetchone()
        non_finite = result is None or (how == "mean" and known < count)
        return (None if not count else math.nan if non_finite else result), count

    # The outline of each series, for charts.

    def chart_rows(self, series: int, after: int, upto: int, most: int = -1) -> list[ChartRow]:
        query = (
            "SELECT step, value, low, high FROM rows WHERE series = ? AND step > ? AND step <= ? ORDER BY step LIMIT ?"
        )
        return self._db.execute(query, (series, after, upto, most)).fetchall()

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

    # The export log.

    def add_entries(self, entries: Sequence[Entry], *, may_have_media: bool) -> None:
        rows = [
            (*e[:4], bytearray(_encode(e.data)), int(may_have_media and list in map(type, e.data.values())))
            for e in entries
        ]
        self._insert("entries (number, step, time, queued, data, has_media) {}", 6, rows)
        anchored = [(_encode(entry.axes), entry.number) for entry in entries if entry.axes]
        self._db.executemany("UPDATE entries SET axes = ? WHERE number = ?", anchored)

    def entries_after(self, number: int, *, with_media: bool = False) -> Generator[Entry]:
        query = f"SELECT * FROM entries WHERE number > ? {'AND has_media' * with_media} ORDER BY number"
        with contextlib.closing(self._db.execute(query, (number,))) as cursor:
            for entry, step, time, queued, data, _, *axes in cursor:
                yield Entry(entry, step, time, queued, _decode_data(data), _added_in_3(axes))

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

    def _insert(self, into: str, width: int, rows: Iterable[Sequence[Any]], shared: Sequence[Any] = ()) -> None:
        """Many rows a statement, which takes half the time of `executemany`. They take the place of `{}` in `into`.

        sqlite3 binds bytes and None by a slow way round, so the busy callers pass bytearrays and leave NULLs out.
        """
        values, row, start = list(itertools.chain.from_iterable(rows)), f"({','.join('?' * width)})", 0
        for count in _ROWS_A_STATEMENT:
            size = count * width
            if starts := range(start, len(values) - size + 1, size):
                statement = f"REPLACE INTO {into.format('VALUES ' + ','.join([row] * count))}"
                self._db.executemany(statement, ([*shared, *values[first : first + size]] for first in starts))
                start = starts[-1] + size


def _row_value(stored: Any) -> Any:
    """SQLite stores NaN as NULL, and media is a blob."""
    return math.nan if stored is None else _decode_media(stored) if type(stored) is bytes else stored


def _added_in_3(column: Sequence[bytes | None]) -> Any:
    """An older file, which a reader leaves as it is, lacks the column."""
    return msgspec.msgpack.decode(column[0]) if column and column[0] else None


def _by_step(cursor: Iterable[Any]) -> Iterator[tuple[int, list[Point]]]:
    points = (
        Point(step, writer, serial, time, weight, data := _decode_point(encoded), tuple(data), axes=_added_in_3(axes))
        for step, writer, serial, time, weight, encoded, *axes in cursor
    )
    return ((step, list(group)) for step, group in itertools.groupby(points, operator.attrgetter("step")))


def _json(numbers: Iterable[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()
