"""Reads and writes a journal's tables."""

import contextlib
import itertools
from collections.abc import Generator, Iterable

import msgspec

from ranklog._contract import integers
from ranklog._contract.records import (
    Attachments,
    Console,
    Files,
    Stepped,
    System,
)

from ...model.detect.alerts import RaisedAlert
from ...model.downsample import ChartRow, OutlineSpan
from ...model.roster import StoredSetting
from ...model.writer import Writer
from .contents import FIRST_STEP, LAST_STEP, Observation, OpenStep, Series, StoredFiles, WaitingCalls
from .entries import Entries
from .points import Points
from .rows import RowStore
from .state import RunState
from .table import EACH, as_json

_encode = integers.encode
_decode_cells = msgspec.msgpack.Decoder(list[tuple[tuple[str, ...], str]]).decode
_decode_stepped = integers.decoder(Stepped | WaitingCalls)
_decode_writer = msgspec.msgpack.Decoder(Writer).decode
_decode_chart_rows = integers.decoder(list[ChartRow])
_decode_observation = msgspec.msgpack.Decoder(Console | System).decode
_decode_raised = msgspec.msgpack.Decoder(RaisedAlert).decode


class Journal(Points, RowStore, Entries):
    """Call its methods inside `transaction()`."""

    # The run and its writers.

    def state(self) -> RunState:
        stored = b"".join(state for (state,) in self._tables["run"].select())
        return RunState.decode(stored)

    def save_state(self, state: RunState) -> None:
        self._tables["run"].delete("1")
        self._tables["run"].put([(state.encode(),)])

    def writers(self) -> list[Writer]:
        return [_decode_writer(state) for _, state in self._tables["writers"].select()]

    def save_writers(self, writers: Iterable[Writer]) -> None:
        self._tables["writers"].put((writer.number, _encode(writer)) for writer in writers)

    def settings(self, kind: str) -> list[StoredSetting]:
        return [StoredSetting._make(row[1:]) for row in self._tables["settings"].select("kind = ?", kind)]

    def has_settings(self, kind: str) -> bool:
        return bool(self._tables["settings"].ask("SELECT 1 FROM settings WHERE kind = ?", kind).fetchone())

    def setting_sizes(self, kind: str, writer: int) -> dict[str, int]:
        query = "SELECT key, length(key) + length(value) FROM settings WHERE kind = ? AND writer = ?"
        return dict(self._tables["settings"].ask(query, kind, writer))

    def save_settings(self, kind: str, settings: Iterable[StoredSetting]) -> None:
        self._tables["settings"].put((kind, *setting) for setting in settings)

    # Records that wait to learn their row.

    def add_unplaced(self, writer: int, arrived: float, record: Stepped | WaitingCalls) -> None:
        self._tables["unplaced"].put([(writer, record.serial, arrived, _encode(record))])

    def unplaced(self, writer: int) -> Generator[tuple[float, Stepped | WaitingCalls]]:
        with contextlib.closing(self._tables["unplaced"].select("writer = ? ORDER BY serial", writer)) as rows:
            yield from ((arrived, _decode_stepped(record)) for _, _, arrived, record in rows)

    def unplaced_writers(self) -> set[int]:
        return {writer for (writer,) in self._tables["unplaced"].ask("SELECT DISTINCT writer FROM unplaced")}

    def delete_unplaced(self, writer: int, upto: int) -> None:
        self._tables["unplaced"].delete("writer = ? AND serial <= ?", writer, upto)

    # Cells that still wait for ranks.

    def open_at(self, steps: Iterable[int]) -> list[OpenStep]:
        return self._open_steps(f"step IN {EACH}", as_json(steps))

    def any_open(self, first: int = FIRST_STEP, last: int = LAST_STEP) -> bool:
        query = "SELECT 1 FROM open_steps WHERE step BETWEEN ? AND ?"
        return bool(self._tables["open_steps"].ask(query, first, last).fetchone())

    def open_after(self, step: int, most: int) -> list[OpenStep]:
        return self._open_steps("step > ? ORDER BY step LIMIT ?", step, most)

    def open_before(self, opened: float, most: int) -> list[OpenStep]:
        return self._open_steps("opened <= ? ORDER BY opened, step LIMIT ?", opened, most)

    def save_open(self, steps: Iterable[OpenStep]) -> None:
        rows = ((s.step, s.opened, s.attempt, _encode([(k, f"{b:x}") for k, b in s.cells.items()])) for s in steps)
        self._tables["open_steps"].put(rows)

    def delete_open(self, steps: Iterable[int]) -> None:
        self._tables["open_steps"].delete(f"step IN {EACH}", as_json(steps))

    # Reduced history.

    def series(self) -> dict[str, Series]:
        stored = itertools.starmap(Series, self._tables["series"].select())
        return {series.key: series for series in stored}

    def save_series(self, series: Iterable[Series]) -> None:
        self._tables["series"].put(map(msgspec.structs.astuple, series))

    def add_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Each is a series and a step. Return how many are new."""
        return self._tables["incomplete"].put(cells, replace=False)

    def delete_incomplete(self, cells: Iterable[tuple[int, int]]) -> int:
        """Return how many were there."""
        return self._tables["incomplete"].delete_each("series = ? AND step = ?", cells)

    # The outline of each series, for charts.

    def spans(self, series: int, after: int, upto: int) -> list[OutlineSpan]:
        rows = self._tables["outline"].select(
            "series = ? AND last > ? AND last <= ? ORDER BY last", series, after, upto
        )
        return [OutlineSpan(last, _decode_chart_rows(marks)) for _, last, marks in rows]

    def span_before(self, series: int, step: int) -> int:
        query = "SELECT coalesce(max(last), ?) FROM outline WHERE series = ? AND last < ?"
        return int(self._tables["outline"].ask(query, FIRST_STEP, series, step).fetchone()[0])

    def span_holding(self, series: int, step: int) -> int | None:
        query = "SELECT min(last) FROM outline WHERE series = ? AND last >= ?"
        last: int | None = self._tables["outline"].ask(query, series, step).fetchone()[0]
        return last

    def save_spans(self, series: int, spans: Iterable[OutlineSpan]) -> None:
        self._tables["outline"].put((series, last, _encode(marks)) for last, marks in spans)

    def delete_spans(self, series: int, first: int) -> None:
        self._tables["outline"].delete("series = ? AND last >= ?", series, first)

    # Alerts.

    def alerts_after(self, number: int) -> list[RaisedAlert]:
        rows = self._tables["alerts"].select("number > ? ORDER BY number", number)
        return [_decode_raised(record) for _, record in rows]

    def save_alerts(self, alerts: Iterable[RaisedAlert]) -> None:
        self._tables["alerts"].put((raised.number, _encode(raised)) for raised in alerts)

    # Files, and what the ranks recorded unasked.

    def waiting(self) -> list[tuple[int, Attachments | Files]]:
        rows = self._tables["waiting"].select("1 ORDER BY writer, serial")
        return [(writer, msgspec.msgpack.decode(record, type=Attachments | Files)) for writer, _, record in rows]

    def add_waiting(self, writer: int, record: Attachments | Files) -> None:
        self._tables["waiting"].put([(writer, record.serial, _encode(record))])

    def delete_waiting(self, writer: int, serial: int) -> None:
        self._tables["waiting"].delete("writer = ? AND serial = ?", writer, serial)

    def add_file(self, item: StoredFiles) -> None:
        """It replaces any with the same number."""
        self._tables["files"].put([(item.number, item.record.name, item.rank, item.contested, _encode(item.record))])

    def files_after(self, number: int, most: int = -1) -> list[StoredFiles]:
        return self._files("number > ? ORDER BY number LIMIT ?", number, most)

    def files_named(self, name: str) -> list[StoredFiles]:
        return self._files("name = ? ORDER BY number", name)

    def add_observations(self, observations: Iterable[Observation]) -> None:
        self._tables["notes"].put(
            (observation.number, observation.rank, observation.host, _encode(observation.record))
            for observation in observations
        )

    def observations_after(self, number: int, most: int) -> list[Observation]:
        return _observations(self._tables["notes"].select("number > ? ORDER BY number LIMIT ?", number, most))

    def observations_before(
        self, number: int, span: int, most: int, rank: int | None = None, host: str | None = None
    ) -> list[Observation]:
        """The newest is first. No index has a rank or a host, so only `span` observations are looked at."""
        condition = "number < ? AND number >= ? ORDER BY number DESC"
        with contextlib.closing(self._tables["notes"].select(condition, number, number - span)) as rows:
            wanted = (row for row in rows if _is_from(row, rank, host))
            return _observations(itertools.islice(wanted, None if most < 0 else most))

    def system_numbers(self, after: int, upto: int, most: int = -1) -> list[tuple[int, int]]:
        """The number and the rank of each sample of system figures. A record's second byte is its kind."""
        query = "SELECT number, rank FROM notes WHERE number > ? AND number <= ? AND substr(record, 2, 1) = x'08'"
        return self._tables["notes"].ask(f"{query} ORDER BY number LIMIT ?", after, upto, most).fetchall()

    def observations_at(self, numbers: Iterable[int]) -> list[Observation]:
        return _observations(self._tables["notes"].select(f"number IN {EACH} ORDER BY number", as_json(numbers)))

    def _files(self, condition: str, *values: object) -> list[StoredFiles]:
        return [
            StoredFiles(number, rank, bool(contested), msgspec.msgpack.decode(record, type=Files))
            for number, _, rank, contested, record in self._tables["files"].select(condition, *values)
        ]

    def _open_steps(self, condition: str, *values: object) -> list[OpenStep]:
        return [
            OpenStep(step, opened, attempt, {keys: int(bits, 16) for keys, bits in _decode_cells(cells)})
            for step, opened, attempt, cells in self._tables["open_steps"].select(condition, *values)
        ]


def _observations(rows: Iterable[tuple[int, int, str, bytes]]) -> list[Observation]:
    return [Observation(number, rank, host, _decode_observation(record)) for number, rank, host, record in rows]


def _is_from(observation_row: tuple[object, ...], rank: int | None, host: str | None) -> bool:
    _, own_rank, own_host, *_ = observation_row
    return rank in (None, own_rank) and host in (None, own_host)
